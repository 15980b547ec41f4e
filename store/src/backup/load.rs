//! Putting a backup's blocks into a new store.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Block, Patience, block::Rows};
use crate::{Entry, JournalStore, Row, Store, StoreError};

/// The writes under way at once.
const WRITES: usize = 128;

/// A store that began empty, and that no server will open until it is finished.
#[async_trait]
pub trait Target: Store + JournalStore {
    /// Stores the rows whatever the head, and makes the number the head unless it is zero.
    async fn put(&self, journal: &str, entry: &Entry) -> Result<(), StoreError>;

    async fn finish(&self) -> Result<(), StoreError>;
}

/// Blocks must be loaded one after another.
pub async fn load(target: &dyn Target, block: Block) -> Result<(), StoreError> {
    let posts = block.posts.into_iter().map(Arc::new);
    all(posts.map(|post| Patience::run(move || target.write(post.clone())))).await?;
    all(block.journals.into_iter().map(|rows| put(target, rows))).await?;
    let runs = block.entries.chunk_by(|a, b| a.journal == b.journal);
    all(runs.map(|entries| replay(target, entries))).await
}

async fn put(target: &dyn Target, Rows { journal, number, rows }: Rows) -> Result<(), StoreError> {
    let entry = Entry { number, rows: rows.into_iter().map(Row::from).collect() };
    Patience::run(|| target.put(&journal, &entry)).await
}

/// Stores one journal's entries as one, since a busy journal has very many.
async fn replay(target: &dyn Target, entries: &[Rows]) -> Result<(), StoreError> {
    let journal = &entries[0].journal;
    let head = Patience::run(|| target.head(journal, None)).await?;
    let (mut number, mut rows) = (head, BTreeMap::new());
    for entry in entries.iter().filter(|entry| entry.number > head) {
        number += 1;
        if entry.number != number {
            return Err(StoreError::Failed(format!("entry {number} of {journal:?} is missing")));
        }
        rows.extend(entry.rows.iter().cloned().map(Row::from).map(|row| (row.key.clone(), row)));
    }
    let entry = Entry { number, rows: rows.into_values().collect() };
    Patience::run(|| target.put(journal, &entry)).await
}

async fn all(
    writes: impl Iterator<Item = impl Future<Output = Result<(), StoreError>>>,
) -> Result<(), StoreError> {
    stream::iter(writes).buffer_unordered(WRITES).try_collect().await
}
