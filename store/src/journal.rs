//! Storage for journals: rows that change only by numbered, conditional appends.

pub(crate) mod value;

use std::sync::Arc;

use async_trait::async_trait;
use prost::bytes::Bytes;
use tidings_proto::Micros;

use crate::StoreError;

/// A journal's head is the number of its last entry, zero before the first. It is never deleted.
///
/// `get` and `scan` see every entry up to a head that this process has been given or has appended.
/// They may also see parts of later entries; the caller finds that out from the head afterwards.
#[async_trait]
pub trait JournalStore: Send + Sync + 'static {
    /// Linearizable. `known` is a head that the caller has had before, which may spare work.
    async fn head(&self, journal: &str, known: Option<u64>) -> Result<u64, StoreError>;

    /// Stores the entry, whole and durably, if the head is one less than its number. `false` means
    /// that this entry is not stored and never will be. After [`StoreError::Unknown`] it may land
    /// until some entry with its number has. The caller must have been given the head before the
    /// entry, by `head` or by an append that returned `true`.
    async fn append(&self, journal: &str, entry: Arc<Entry>) -> Result<bool, StoreError>;

    /// One result for each key. Expired rows are absent.
    async fn get(&self, journal: &str, keys: &[RowKey]) -> Result<Vec<Option<Bytes>>, StoreError>;

    /// Keys and values of one group, in byte order or its reverse. Fewer than `limit` is the end.
    async fn scan(&self, journal: &str, scan: &Scan) -> Result<Vec<(Bytes, Bytes)>, StoreError>;
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Entry {
    pub number: u64,
    /// Each key at most once.
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub key: RowKey,
    /// `None` deletes the row.
    pub value: Option<Bytes>,
    /// The row is readable until at least then, and its space is reclaimed some time after. A
    /// group that is scanned has no such rows.
    pub expires_at: Option<Micros>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    /// Rows of one group are kept together: one CQL partition. Keep it under 100,000 rows.
    pub group: Bytes,
    /// Not empty.
    pub key: Bytes,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scan {
    pub group: Bytes,
    /// Begin just past this key, in the direction of reading.
    pub after: Option<Bytes>,
    pub descending: bool,
    pub limit: usize,
}
