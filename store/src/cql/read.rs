//! Scanning a topic's partition for a query, and jumping over long runs of dead rows.

use std::ops::ControlFlow;

use tidings_proto::{
    Cell, Micros, Scope,
    limits::{CELL_OVERHEAD_BYTES, SLICE_MARKERS},
    link::{Position, Query, Slice},
};

use super::{
    CqlStore,
    layout::{self, FIRST, LAST, Row, successor},
    pages::{PAGE_ROWS, Pages},
    retry::unreadable,
    skip::LiveRanges,
};
use crate::{StoreError, slice::SliceBuilder};

/// The most rows to ask for before their size is known.
const FIRST_PAGE_ROWS: usize = 256;

/// A guess, by which most windows take one request.
const ROWS_PER_KEY: usize = 4;

/// Later pages are sized to hold about this much.
const PAGE_BYTES: usize = 2 << 20;

pub async fn read(store: &CqlStore, query: &Query) -> Result<Slice, StoreError> {
    let now = store.clock.now();
    let mut scan = Scan {
        store,
        query,
        now,
        slice: SliceBuilder::new(query, now),
        deletions: Deletions::default(),
        page_rows: first_page_rows(query),
        live_ranges: None,
    };
    if let Some(after) = &query.after {
        scan.take_markers_above(after).await?;
    }
    let mut start = Some(start_of(query));
    while let Some(from) = start {
        start = scan.run_from(from).await?;
    }
    Ok(scan.slice.finish())
}

/// The gap just before a key and field.
type Gap = (Vec<u8>, Vec<u8>);

struct Scan<'a> {
    store: &'a CqlStore,
    query: &'a Query,
    now: Micros,
    slice: SliceBuilder,
    deletions: Deletions,
    page_rows: usize,
    live_ranges: Option<LiveRanges>,
}

/// The topic's marker and the current key's. Tombstones have removed nearly all that they cover,
/// but not a late write that came after the database had purged its tombstone.
#[derive(Default)]
struct Deletions {
    topic_ts: u64,
    key: String,
    key_ts: u64,
}

impl Scan<'_> {
    /// A read that begins inside the topic, or inside a key, does not pass their markers first.
    async fn take_markers_above(&mut self, after: &Position) -> Result<(), StoreError> {
        let key = if after.field.is_some() { after.key.as_bytes() } else { FIRST };
        let values = (&self.query.topic, key);
        let rows =
            Pages::new(self.store, &self.store.statements.markers_above, values).all().await?;
        self.take(rows).map(drop)
    }

    /// Reads on until the slice is complete, or returns where to go on past dead rows.
    async fn run_from(&mut self, from: Gap) -> Result<Option<Gap>, StoreError> {
        let cql = &self.store.statements;
        let (statement, low, high) = if self.query.descending {
            (&cql.descending, before(FIRST), from)
        } else {
            (&cql.ascending, from, past(LAST))
        };
        let values = (&self.query.topic, low.0, low.1, high.0, high.1);
        let mut pages = Pages::scan(self.store, statement, values);
        loop {
            let rows: Vec<Row> = pages.next(self.page_rows).await?;
            let Some(key) = rows.last().map(|(key, ..)| key.clone()) else { return Ok(None) };
            self.page_rows = next_page_rows(self.page_rows, &rows);
            if self.take(rows)?.is_break() || pages.is_done() {
                return Ok(None);
            }
            // Up to here a slice could hold every marker, and a floor would be a loss.
            if self.slice.dead_run() > SLICE_MARKERS
                && let ControlFlow::Break(next) = self.jump_from(&key).await?
            {
                return Ok(next);
            }
        }
    }

    /// Breaks, with the place to go on from, unless `key` may have live cells beside it.
    async fn jump_from(&mut self, key: &[u8]) -> Result<ControlFlow<Option<Gap>>, StoreError> {
        let live = match &mut self.live_ranges {
            Some(live) => live,
            none => none.insert(LiveRanges::fetch(self.store, &self.query.topic, self.now).await?),
        };
        if live.contains(key) {
            return Ok(ControlFlow::Continue(()));
        }
        self.slice.raise_floor(live.floor);
        let start = live.next_start(key, self.query.descending);
        Ok(ControlFlow::Break(start.map(if self.query.descending { past } else { before })))
    }

    fn take(&mut self, rows: Vec<Row>) -> Result<ControlFlow<()>, StoreError> {
        for row in rows {
            let cell = layout::decode(row).ok_or_else(|| unreadable("it is not a cell"))?;
            if self.deletions.admit(&cell) && self.slice.push(cell).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Deletions {
    /// Whether the cell is news: neither covered, nor the second copy of a marker.
    fn admit(&mut self, cell: &Cell) -> bool {
        if cell.ts <= self.topic_ts || (cell.ts <= self.key_ts && cell.key == self.key) {
            return false;
        }
        match cell.scope() {
            Scope::Topic => self.topic_ts = cell.ts,
            Scope::Key => (self.key, self.key_ts) = (cell.key.clone(), cell.ts),
            Scope::Field => {}
        }
        true
    }
}

fn start_of(query: &Query) -> Gap {
    let Some(Position { key, field }) = &query.after else {
        return if query.descending { past(LAST) } else { before(FIRST) };
    };
    match (field, query.descending) {
        (None, true) => before(key.as_bytes()),
        (None, false) => past(key.as_bytes()),
        (Some(field), true) => (key.clone().into(), field.clone().into()),
        (Some(field), false) => (key.clone().into(), successor(field.as_bytes())),
    }
}

fn before(key: &[u8]) -> Gap {
    (key.into(), FIRST.into())
}

fn past(key: &[u8]) -> Gap {
    (successor(key), FIRST.into())
}

fn first_page_rows(query: &Query) -> usize {
    let by_keys = if query.max_keys == 0 { PAGE_ROWS } else { query.max_keys as usize + 1 };
    let by_bytes = query.max_bytes as usize / CELL_OVERHEAD_BYTES + 2;
    by_keys.saturating_mul(ROWS_PER_KEY).min(by_bytes).min(FIRST_PAGE_ROWS)
}

fn next_page_rows(asked: usize, rows: &[Row]) -> usize {
    let bytes: usize = rows.iter().map(|row| row.0.len() + row.1.len() + row.2.len()).sum();
    (PAGE_BYTES / (bytes / rows.len()).max(1)).min(4 * asked).clamp(1, PAGE_ROWS)
}
