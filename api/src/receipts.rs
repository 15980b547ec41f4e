//! The first answer to each operation id, kept in a journal's rows so that a repeat gets it too.
//!
//! Few groups let a round reach its receipts in few CQL requests, but a group must stay small. So
//! there are tiers of more and more groups. Receipts go to the first with room, and are looked for
//! in all that hold any. A tier whose receipts have all expired is empty again.

use std::{collections::BTreeMap, mem, time::Duration};

use prost::{Message, bytes::Bytes};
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
        let mut keys: Vec<_> = tiers.live(rows.now).flat_map(in_tier).collect();
        // In order, each search retraces most of the one before, which the cache still holds.
        keys.sort_unstable();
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
        let row =
            |key, value: Vec<u8>, expires_at| Row { key, value: Some(value.into()), expires_at };
        draft.rows.push(row(TIERS, tiers.encode_to_vec(), None));
        let first = draft.rows.len();
        for (id, receipt) in mem::take(&mut self.unsealed) {
            draft.rows.push(row(row_key(tier, id), receipt.encode_to_vec(), Some(expires_at)));
        }
        draft.rows[first..].sort_unstable_by(|a, b| a.key.cmp(&b.key));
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
    let [_, a, b, c] = ((xxh3_64(&id) % TIER_GROUPS[tier]) as u32).to_be_bytes();
    RowKey { group: vec![b'r', tier as u8, a, b, c].into(), key: id }
}

#[cfg(test)]
mod tests;
