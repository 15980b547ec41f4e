//! What the API sends to a wallet's journal, what comes back and what is stored.

use std::collections::BTreeMap;

use prost::{Message, bytes::Bytes};
use tidings_proto::wallet_result::Status;

use super::Decimal;

#[derive(Message)]
pub(super) struct Request {
    #[prost(oneof = "Call", tags = "1, 2, 3, 4, 5")]
    pub call: Option<Call>,
}

#[derive(prost::Oneof)]
pub(super) enum Call {
    /// An [`Order`], answered by an [`Outcome`].
    #[prost(bytes = "bytes", tag = "1")]
    Apply(Bytes),
    /// The same, but an order that is not a repeat is left alone, and its outcome has no status.
    #[prost(bytes = "bytes", tag = "2")]
    Recall(Bytes),
    /// Answered by a [`Snapshot`].
    #[prost(message, tag = "3")]
    Get(()),
    /// Answered by an [`Excerpt`].
    #[prost(message, tag = "4")]
    History(Span),
    /// Empties the wallet and deletes some of its history. Answered by a [`Snapshot`].
    #[prost(message, tag = "5")]
    Erase(()),
}

/// A checked operation.
#[derive(Message)]
pub(super) struct Order {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, repeated, tag = "2")]
    pub changes: Vec<Change>,
    #[prost(string, tag = "3")]
    pub reason: String,
    #[prost(bool, tag = "4")]
    pub allow_overdraft: bool,
}

#[derive(Message)]
pub(super) struct Change {
    #[prost(string, tag = "1")]
    pub currency: String,
    #[prost(message, required, tag = "2")]
    pub amount: Decimal,
    /// The currency's, as the API server was configured.
    #[prost(uint32, tag = "3")]
    pub places: u32,
}

#[derive(Message)]
pub(super) struct Outcome {
    #[prost(enumeration = "Status", tag = "1")]
    pub status: i32,
    /// Just after the order, one for each of its changes.
    #[prost(message, repeated, tag = "2")]
    pub balances: Vec<Decimal>,
    #[prost(uint64, tag = "3")]
    pub seq: u64,
    #[prost(uint32, tag = "4")]
    pub erasures: u32,
}

/// All that a wallet holds. It is stored with every change, so loading replays nothing.
#[derive(Message)]
pub(super) struct Snapshot {
    #[prost(uint64, tag = "1")]
    pub seq: u64,
    #[prost(btree_map = "string, message", tag = "2")]
    pub balances: BTreeMap<String, Balance>,
    /// Each starts `seq` and the history afresh.
    #[prost(uint32, tag = "3")]
    pub erasures: u32,
    /// The history from before the last erasure is still stored up to this `seq`.
    #[prost(uint64, tag = "4")]
    pub unswept: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Balance {
    #[prost(message, required, tag = "1")]
    pub amount: Decimal,
    /// The entry that last changed it. Zero until that entry is sealed.
    #[prost(uint64, tag = "2")]
    pub ts: u64,
}

/// A page to read from the history.
#[derive(Clone, Copy, Message)]
pub(super) struct Span {
    /// Begin just past this `seq`. Zero begins at the end that reading starts from.
    #[prost(uint64, tag = "1")]
    pub after: u64,
    #[prost(bool, tag = "2")]
    pub descending: bool,
    #[prost(uint32, tag = "3")]
    pub max_records: u32,
    #[prost(uint32, tag = "4")]
    pub max_bytes: u32,
}

/// Consecutive records: a page, or a stored row.
#[derive(Message)]
pub(super) struct Excerpt {
    #[prost(message, repeated, tag = "1")]
    pub records: Vec<Record>,
    /// The `after` of the next page.
    #[prost(uint64, optional, tag = "2")]
    pub next: Option<u64>,
}

/// An applied order and its outcome, as they were encoded.
#[derive(Clone, Message)]
pub(super) struct Record {
    #[prost(uint64, tag = "1")]
    pub seq: u64,
    #[prost(uint64, tag = "2")]
    pub at: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub order: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub outcome: Bytes,
}

impl Order {
    pub fn name_balances(&self, outcome: &Outcome) -> BTreeMap<String, String> {
        let mut named = BTreeMap::new();
        for (change, balance) in self.changes.iter().zip(&outcome.balances) {
            named.insert(change.currency.clone(), balance.to_string());
        }
        named
    }
}
