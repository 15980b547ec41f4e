//! The first answer to each operation id, kept in a journal's rows so that a repeat gets it too.
//!
//! Few groups let a round reach its receipts in few CQL requests, but a group must stay small. So
//! there are tiers of more and more groups. Receipts go to the first with room, and are looked for
//! in all that hold any. A tier whose receipts have all expired is empty again.

use std::{collections::BTreeMap, mem, sync::OnceLock, time::Duration};

use prost::{Message, bytes::Bytes};
use tidings_link::Encoder;
use tidings_proto::{Micros, micros};
use tidings_router::{Draft, Rows};
use tidings_store::{Row, RowKey, StoreError};
use xxhash_rust::xxh3::xxh3_64;

use crate::journals::decode;

/// Written with every receipt. A machine that keeps its own state here saves a CQL request.
pub(crate) const STATE_GROUP: Bytes = Bytes::from_static(b"s");

const TIERS: RowKey = RowKey { group: STATE_GROUP, key: Bytes::from_static(b"receipts") };

/// The groups of each tier. The last has room for a million receipts a second, for a week.
const TIER_GROUPS: [u64; 3] = [16, 256, 1 << 24];

/// The receipts in a group, on average, at which its tier is full.
const GROUP_RECEIPTS: u64 = 80_000;

/// In each round: [`Receipts::load`] the ids, [`Receipts::find`] or [`Receipts::record`] each,
/// and [`Receipts::seal`].
#[derive(Default)]
pub(crate) struct Receipts {
    /// `None` until they have been read.
    tiers: Option<Tiers>,
    stored: BTreeMap<Bytes, Receipt>,
    unsealed: BTreeMap<Bytes, Receipt>,
}

pub(crate) enum Found<'a> {
    Nothing,
    Repeat(&'a Bytes),
    /// The id was used for another operation.
    OtherContent,
}

#[derive(Clone, Message)]
struct Receipt {
    /// A digest of what the caller asked for.
    #[prost(fixed64, tag = "1")]
    content: u64,
    #[prost(bytes = "bytes", tag = "2")]
    answer: Bytes,
}

#[derive(Message)]
struct Tiers {
    #[prost(message, repeated, tag = "1")]
    used: Vec<Tier>,
}

#[derive(Clone, Message)]
struct Tier {
    #[prost(uint64, tag = "1")]
    receipts: u64,
    /// When the last of them does.
    #[prost(uint64, tag = "2")]
    expires_at: Micros,
}

impl Receipts {
    pub async fn load(
        &mut self,
        ids: impl IntoIterator<Item = Bytes>,
        rows: &Rows<'_>,
    ) -> Result<(), StoreError> {
        self.stored.clear();
        let ids: Vec<_> = ids.into_iter().collect();
        if ids.is_empty() {
            return Ok(());
        }
        let tiers = match &mut self.tiers {
            Some(tiers) => tiers,
            unread => {
                let row = rows.get(&[TIERS]).await?.pop().flatten();
                unread.insert(decode(&row.unwrap_or_default())?)
            }
        };
        let in_tier = |tier| ids.iter().map(move |id| row_key(tier, id.clone()));
        let keys: Vec<_> = tiers.live(rows.now).flat_map(in_tier).collect();
        for (value, key) in rows.get(&keys).await?.into_iter().zip(keys) {
            if let Some(value) = value {
                self.stored.insert(key.key, decode(&value)?);
            }
        }
        Ok(())
    }

    pub fn find(&self, id: &[u8], content: u64) -> Found<'_> {
        match self.unsealed.get(id).or_else(|| self.stored.get(id)) {
            None => Found::Nothing,
            Some(receipt) if receipt.content == content => Found::Repeat(&receipt.answer),
            Some(_) => Found::OtherContent,
        }
    }

    pub fn record(&mut self, id: Bytes, content: u64, answer: Bytes) {
        self.unsealed.insert(id, Receipt { content, answer });
    }

    pub fn seal(&mut self, draft: &mut Draft, keep: Duration) {
        self.stored.clear();
        if self.unsealed.is_empty() {
            return;
        }
        let tiers = self.tiers.as_mut().expect("an id is loaded before it is recorded");
        let expires_at = draft.now + micros(keep);
        let tier = tiers.place(self.unsealed.len() as u64, draft.now, expires_at);
        let mut encoder = Encoder::default();
        let row = |key, value, expires_at| Row { key, value: Some(value), expires_at };
        draft.rows.push(row(TIERS, encoder.encode(tiers), None));
        let receipt =
            |(id, receipt)| row(row_key(tier, id), encoder.encode(&receipt), Some(expires_at));
        draft.rows.extend(mem::take(&mut self.unsealed).into_iter().map(receipt));
    }
}

impl Tiers {
    fn live(&self, now: Micros) -> impl Iterator<Item = usize> {
        let tiers = self.used.iter().take(TIER_GROUPS.len()).enumerate();
        tiers.filter(move |(_, tier)| tier.expires_at >= now).map(|(index, _)| index)
    }

    /// Chooses the tier for some new receipts, and counts them.
    fn place(&mut self, receipts: u64, now: Micros, expires_at: Micros) -> usize {
        self.used.resize(TIER_GROUPS.len(), Tier::default());
        let expired = self.used.iter_mut().filter(|tier| tier.expires_at < now);
        expired.for_each(|tier| *tier = Tier::default());
        let has_room = |(tier, groups): (&Tier, u64)| tier.receipts < groups * GROUP_RECEIPTS;
        let index = self.used.iter().zip(TIER_GROUPS).position(has_room);
        let index = index.unwrap_or(TIER_GROUPS.len() - 1);
        let tier = &mut self.used[index];
        (tier.receipts, tier.expires_at) =
            (tier.receipts + receipts, tier.expires_at.max(expires_at));
        index
    }
}

fn row_key(tier: usize, id: Bytes) -> RowKey {
    let name = |tier: usize, group: u64| {
        let [.., a, b, c] = group.to_be_bytes();
        [b'r', tier as u8, a, b, c]
    };
    // Made once for the tiers that nearly every receipt is in.
    static NAMES: OnceLock<[Vec<[u8; 5]>; 2]> = OnceLock::new();
    let all_of = |tier| (0..TIER_GROUPS[tier]).map(|group| name(tier, group)).collect();
    let group = xxh3_64(&id) % TIER_GROUPS[tier];
    let group = match NAMES.get_or_init(|| [0, 1].map(all_of)).get(tier) {
        Some(names) => Bytes::from_static(&names[group as usize]),
        None => name(tier, group).to_vec().into(),
    };
    RowKey { group, key: id }
}

#[cfg(test)]
mod tests;
