//! Journals in the database. As on CQL, an entry's rows follow its head, and not all at once.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use prost::bytes::Bytes;
use tidings_store::{Entry, JournalStore, RowKey, Scan, StoreError};
use tokio::sync::oneshot;

use super::{Change, Client, Database, Trouble, client::refused};
use crate::{
    Bug, Path,
    trace::{self, note},
    world::{Host, TICK},
};

/// No run is long enough for a row to expire.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    entries: Vec<Arc<Entry>>,
    rows: BTreeMap<RowKey, Bytes>,
    /// How many rows of the last entry have been copied.
    copied: usize,
}

/// One journal with its last entry whole, for checks. It takes no time and no append.
pub(crate) struct Still(Journal);

impl Database {
    pub fn journal_head(&self, name: &str) -> u64 {
        self.journals.get(name).map_or(0, Journal::head)
    }

    pub fn still(&self, name: &str) -> Still {
        let mut journal = self.journals.get(name).cloned().unwrap_or_default();
        journal.copy(journal.head(), usize::MAX);
        Still(journal)
    }

    /// Whether it was stored.
    pub(super) fn append(&mut self, by: Host, name: &str, entry: Arc<Entry>) -> bool {
        let follows = entry.number == self.journal_head(name) + 1;
        note!("entry {} of {name} by {by}, {} rows: {follows}", entry.number, entry.rows.len());
        trace::digest((by, name, entry.number, entry.rows.len()));
        trace::reach_if(!follows, Path::RaceLost);
        if follows {
            let backup = self.ring.owners(name).nth(1).map(|seat| &self.ring.member(seat).name);
            trace::reach_if(backup == Some(&by.to_string()), Path::AppendedByBackup);
            let journal = self.journal(name);
            journal.entries.push(entry);
            journal.copied = 0;
        }
        follows
    }

    fn journal(&mut self, name: &str) -> &mut Journal {
        self.journals.entry(name.into()).or_default()
    }
}

impl Journal {
    fn head(&self) -> u64 {
        self.entries.len() as u64
    }

    /// Whether any was left to copy.
    fn copy(&mut self, number: u64, most: usize) -> bool {
        let Some(entry) = self.entries.last().filter(|last| last.number == number) else {
            return false;
        };
        let before = self.copied;
        for row in entry.rows[before..].iter().take(most) {
            _ = match &row.value {
                Some(value) => self.rows.insert(row.key.clone(), value.clone()),
                None => self.rows.remove(&row.key),
            };
            self.copied += 1;
        }
        self.copied > before
    }

    fn get(&self, keys: &[RowKey]) -> Vec<Option<Bytes>> {
        keys.iter().map(|key| self.rows.get(key).cloned()).collect()
    }

    fn scan(&self, Scan { group, after, descending, limit }: &Scan) -> Vec<(Bytes, Bytes)> {
        let in_group = self.rows.iter().filter(|(key, _)| key.group == group);
        let mut rows: Vec<_> =
            in_group.map(|(at, value)| (at.key.clone(), value.clone())).collect();
        if *descending {
            rows.reverse();
        }
        let is_past =
            |key: &Bytes, after: &Bytes| if *descending { key < after } else { key > after };
        rows.retain(|(key, _)| after.as_ref().is_none_or(|after| is_past(key, after)));
        rows.truncate(*limit);
        rows
    }
}

#[async_trait]
impl JournalStore for Client {
    async fn head(&self, name: &str, known: Option<u64>) -> Result<u64, StoreError> {
        if let (Some(known), Some(Bug::NoHeadCheckOnReads)) = (known, self.world.bug) {
            return Ok(known);
        }
        self.call(|database| {
            let journal = database.journal(name);
            let head = journal.head();
            let finished = known != Some(head) && journal.copy(head, usize::MAX);
            trace::reach_if(finished, Path::EntryFinishedByReader);
            head
        })
        .await
    }

    async fn append(&self, name: &str, entry: Arc<Entry>) -> Result<bool, StoreError> {
        // A router that is frozen here appends long after it decided to.
        self.travel().await;
        let (dice, change) = (&self.world.dice, Change::Entry(name.into(), entry.clone()));
        match self.trouble() {
            Some(Trouble::Refusing) => return Err(refused()),
            Some(trouble) if trouble == Trouble::Silent || dice.one_in(2) => {
                trace::reach(Path::AppendTimedOut);
                return Err(self.time_out(Some(change)).await);
            }
            _ => {}
        }
        let (done, landed) = oneshot::channel();
        self.send(change, dice.pick(&[TICK, TICK, 2 * TICK]), Some(done));
        landed.await.expect("every write under way lands");
        let is_stored = {
            let mut database = self.world.database.lock();
            let journal = database.journal(name);
            let stored = journal.entries.get(entry.number as usize - 1);
            stored.is_some_and(|stored| Arc::ptr_eq(stored, &entry))
        };
        if is_stored {
            for most in [dice.roll(0..=3) as usize, usize::MAX] {
                let copy = self.call(|database| database.journal(name).copy(entry.number, most));
                copy.await.map_err(|error| StoreError::Unknown(error.to_string()))?;
            }
        }
        Ok(is_stored)
    }

    async fn get(&self, name: &str, keys: &[RowKey]) -> Result<Vec<Option<Bytes>>, StoreError> {
        self.call(|database| database.journal(name).get(keys)).await
    }

    async fn scan(&self, name: &str, scan: &Scan) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        self.call(|database| database.journal(name).scan(scan)).await
    }
}

#[async_trait]
impl JournalStore for Still {
    async fn head(&self, _: &str, _: Option<u64>) -> Result<u64, StoreError> {
        Ok(self.0.head())
    }

    async fn append(&self, _: &str, _: Arc<Entry>) -> Result<bool, StoreError> {
        Ok(false)
    }

    async fn get(&self, _: &str, keys: &[RowKey]) -> Result<Vec<Option<Bytes>>, StoreError> {
        Ok(self.0.get(keys))
    }

    async fn scan(&self, _: &str, scan: &Scan) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        Ok(self.0.scan(scan))
    }
}
