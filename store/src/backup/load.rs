//! Putting a backup's blocks into a new store.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Block, Patience, block::SavedEntry};
use crate::{Entry, Migration, Row, Store, StoreError};

/// The writes under way at once.
const WRITES: usize = 128;

/// A store that began empty, and that no server will open until it is finished.
#[async_trait]
pub trait Target: Store + Migration {
    /// They take the place of those that earlier calls have put.
    async fn put_rows(&self, rows: &[Row]) -> Result<(), StoreError>;

    async fn put_head(&self, journal: &str, number: u64, state: &[u8]) -> Result<(), StoreError>;

    /// Stores rows of format 1, and makes the number their journal's head unless it is zero.
    async fn put_old(&self, journal: &str, entry: &Entry) -> Result<(), StoreError>;

    async fn old_head(&self, journal: &str) -> Result<u64, StoreError>;

    async fn finish(&self) -> Result<(), StoreError>;
}

/// Blocks must be loaded one after another.
pub async fn load(target: &dyn Target, block: Block) -> Result<(), StoreError> {
    let posts = block.posts.into_iter().map(Arc::new);
    if !target.shares_writes() {
        all(posts.map(|post| Patience::run(move || target.write(post.clone())))).await?;
    } else if posts.len() > 0 {
        let posts = Vec::from_iter(posts);
        Patience::run(|| target.write_together(&posts)).await?;
    }
    all(block.heads.iter().map(|head| put_head(target, head))).await?;
    if !block.rows.is_empty() {
        let rows = Vec::from_iter(block.rows.into_iter().map(Row::from));
        Patience::run(|| target.put_rows(&rows)).await?;
    }
    // In order, since a row may have passed from one journal to the next.
    for entries in block.entries.chunk_by(|a, b| a.journal == b.journal) {
        replay(target, entries).await?;
    }

    all(block.old_journals.into_iter().map(|saved| put_old(target, saved))).await?;
    let runs = block.old_entries.chunk_by(|a, b| a.journal == b.journal);
    all(runs.map(|entries| replay_old(target, entries))).await
}

async fn put_head(target: &dyn Target, head: &SavedEntry) -> Result<(), StoreError> {
    Patience::run(|| target.put_head(&head.journal, head.number, &head.state)).await
}

async fn replay(target: &dyn Target, entries: &[SavedEntry]) -> Result<(), StoreError> {
    let journal = &entries[0].journal;
    let head = Patience::run(|| target.head(journal, None)).await?;
    let Some(entry) = merge(entries, head.number)? else { return Ok(()) };
    Patience::run(|| target.put_rows(&entry.rows)).await?;
    Patience::run(|| target.put_head(journal, entry.number, &entry.state)).await
}

async fn put_old(target: &dyn Target, saved: SavedEntry) -> Result<(), StoreError> {
    let rows = saved.rows.into_iter().map(Row::from).collect();
    let entry = Entry { number: saved.number, rows, ..Entry::default() };
    Patience::run(|| target.put_old(&saved.journal, &entry)).await
}

async fn replay_old(target: &dyn Target, entries: &[SavedEntry]) -> Result<(), StoreError> {
    let journal = &entries[0].journal;
    let head = Patience::run(|| target.old_head(journal)).await?;
    let Some(entry) = merge(entries, head)? else { return Ok(()) };
    Patience::run(|| target.put_old(journal, &entry)).await
}

/// One journal's entries past its head as one, since a busy journal has very many.
fn merge(entries: &[SavedEntry], head: u64) -> Result<Option<Entry>, StoreError> {
    let mut last = None;
    let mut rows = BTreeMap::new();
    for (number, entry) in (head + 1..).zip(entries.iter().filter(|entry| entry.number > head)) {
        if entry.number != number {
            let journal = &entry.journal;
            return Err(StoreError::Failed(format!("entry {number} of {journal:?} is missing")));
        }
        rows.extend(entry.rows.iter().cloned().map(Row::from).map(|row| (row.key.clone(), row)));
        last = Some(entry);
    }
    Ok(last.map(|last| Entry {
        number: last.number,
        state: last.state.clone(),
        rows: rows.into_values().collect(),
        ..Entry::default()
    }))
}

async fn all(
    writes: impl Iterator<Item = impl Future<Output = Result<(), StoreError>>>,
) -> Result<(), StoreError> {
    stream::iter(writes).buffer_unordered(WRITES).try_collect().await
}
