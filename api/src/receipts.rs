//! The first answer to each operation id, kept in a journal's rows so that a repeat gets it too.

use std::{collections::BTreeMap, time::Duration};

use prost::{Message, bytes::Bytes};
use tidings_proto::micros;
use tidings_router::{Draft, Rows};
use tidings_store::{Row, RowKey, StoreError};
use xxhash_rust::xxh3::xxh3_64;

use crate::journals::decode;

/// More make each smaller; fewer let a round reach its receipts in fewer CQL requests.
const GROUPS: u64 = 16;

/// In each round: [`Receipts::load`] the ids, [`Receipts::find`] or [`Receipts::record`] each,
/// and [`Receipts::seal`].
#[derive(Default)]
pub(crate) struct Receipts {
    stored: BTreeMap<Bytes, Receipt>,
    unsealed: BTreeMap<Bytes, Receipt>,
}

pub(crate) enum Found<'a> {
    Nothing,
    Repeat(&'a Bytes),
    /// The id was used for another operation.
    OtherContent,
}

#[derive(Clone, prost::Message)]
struct Receipt {
    /// A digest of what the caller asked for.
    #[prost(fixed64, tag = "1")]
    content: u64,
    #[prost(bytes = "bytes", tag = "2")]
    answer: Bytes,
}

impl Receipts {
    pub async fn load(
        &mut self,
        ids: impl IntoIterator<Item = Bytes>,
        rows: &Rows<'_>,
    ) -> Result<(), StoreError> {
        let keys: Vec<_> = ids.into_iter().map(row_key).collect();
        self.stored.clear();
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
        let expires_at = Some(draft.now + micros(keep));
        self.stored.clear();
        draft.rows.extend(std::mem::take(&mut self.unsealed).into_iter().map(|(id, receipt)| {
            Row { key: row_key(id), value: Some(receipt.encode_to_vec().into()), expires_at }
        }));
    }
}

fn row_key(id: Bytes) -> RowKey {
    RowKey { group: vec![b'r', (xxh3_64(&id) % GROUPS) as u8].into(), key: id }
}
