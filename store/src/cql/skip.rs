//! Reading a topic's bounds, to find the far side of a run of dead rows.

use std::collections::BTreeMap;

use tidings_proto::Micros;

use super::{CqlStore, bounds::Bounds, layout::revert, pages::Pages};
use crate::StoreError;

/// The edges fetched at a time. Of a slot that has more, only the last is fetched as well.
const EDGE_ROWS: usize = 128;

/// Every live cell of the topic is within one of these ranges.
pub struct LiveRanges {
    ranges: Vec<Bounds>,
    /// No marker outside them has a greater `ts`.
    pub floor: u64,
}

type Summary = (Option<Vec<u8>>, Option<Vec<u8>>, Option<BTreeMap<i64, i64>>);
type Edge = (i64, Vec<u8>);

impl LiveRanges {
    pub async fn fetch(store: &CqlStore, topic: &str, now: Micros) -> Result<Self, StoreError> {
        let mut ranges = open_slots(store, topic, now).await?;
        let mut summary: Vec<Summary> =
            Pages::new(store, &store.statements.summary, (topic,)).all().await?;
        let (least, greatest, newest) = summary.pop().unwrap_or_default();
        if let (Some(least), Some(greatest)) = (least, greatest) {
            ranges.push(Bounds { least: revert(&least), greatest });
        }
        let floor = newest.into_iter().flat_map(BTreeMap::into_values).max().unwrap_or(0);
        Ok(Self { ranges, floor: floor.cast_unsigned() })
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.ranges.iter().any(|range| range.contains(key))
    }

    /// Where the nearest range past `key` begins, in the direction of reading.
    pub fn next_start(&self, key: &[u8], descending: bool) -> Option<&[u8]> {
        let ranges = self.ranges.iter();
        if descending {
            ranges.map(|range| &range.greatest[..]).filter(|&start| start < key).max()
        } else {
            ranges.map(|range| &range.least[..]).filter(|&start| start > key).min()
        }
    }
}

async fn open_slots(store: &CqlStore, topic: &str, now: Micros) -> Result<Vec<Bounds>, StoreError> {
    let cql = &store.statements;
    let mut slots = BTreeMap::new();
    let mut after = Some(now.cast_signed());
    while let Some(slot) = after {
        let mut pages = Pages::new(store, &cql.slots_after, (topic, slot));
        let mut edges: Vec<Edge> = pages.next(EDGE_ROWS).await?;
        after = edges.last().map(|(slot, _)| *slot).filter(|_| !pages.is_done());
        if let Some(cut) = after {
            edges.append(&mut Pages::new(store, &cql.slot_end, (topic, cut)).all().await?);
        }
        for (slot, key) in edges {
            slots.entry(slot).or_insert_with(|| Bounds::of(&key)).include(&key);
        }
    }
    Ok(slots.into_values().collect())
}
