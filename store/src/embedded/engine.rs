//! The open fjall database, and snapshots of it.
//!
//! Flushing, compacting and letting go of old files on demand use parts of fjall that it leaves
//! out of its documentation. Those calls are all here.

use std::{io, ops::RangeBounds, path::Path, sync::Arc, thread, time::Duration};

use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, SeqNo,
    Snapshot, UserKey, UserValue,
    config::{FilterPolicy, PartitioningPolicy},
};
use prost::Message;
use tidings_proto::Clock;

use super::{
    journal::ExpiryFilter,
    name::{self, List},
    record::Record,
};

/// The cache of blocks read from disk. Past it, blocks are dropped.
const CACHE_BYTES: u64 = 64 << 20;

/// Recent records held in memory. Past it, they are flushed to a table.
const RECORDS_MEMTABLE_BYTES: u64 = 16 << 20;

/// The same for the index. It also bounds the old versions that a scan can meet in memory.
const INDEX_MEMTABLE_BYTES: u64 = 8 << 20;

/// The same for journals' rows, and likewise. Under the second, they are too few to slow a scan.
const ROWS_MEMTABLE_BYTES: u64 = 16 << 20;
const FEW_ROWS_BYTES: u64 = 256 << 10;

/// Full journals on disk. Past it, memtables are flushed early. fjall allows no less.
const JOURNAL_BYTES: u64 = 64 << 20;

const TABLE_BYTES: u64 = 64 << 20;

/// fjall's first worker only flushes, and spins while a compaction waits for another.
const WORKERS: usize = 3;

/// The memtables waiting for a flush, and the tables for a compaction, at which writes wait.
const FLUSH_BACKLOG: usize = 2;
const COMPACTION_BACKLOG: usize = 25;

pub(super) const POLL: Duration = Duration::from_millis(2);

pub(super) struct Engine {
    pub records: Keyspace,
    pub index: Keyspace,
    pub rows: Keyspace,
    pub expiry: Arc<ExpiryFilter>,
    pub database: Database,
}

/// The store as of one moment.
pub(super) struct View {
    snapshot: Snapshot,
    engine: Arc<Engine>,
}

/// A keyspace as of one moment.
pub(super) struct Whole {
    entries: fjall::Iter,
    _open: Arc<Engine>,
}

/// An entry of one of the index's lists.
pub(super) struct Entry(UserKey);

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("a write in the background failed, as it does when the disk is full")]
    Poisoned,
    #[error("its files are damaged")]
    Damaged,
    #[error("{0}")]
    Other(fjall::Error),
}

impl Engine {
    pub fn open(path: &Path, clock: Arc<dyn Clock>) -> Result<Self, Fault> {
        let expiry = Arc::new(ExpiryFilter::new(clock));
        let filter = expiry.clone();
        let database = Database::builder(path)
            .cache_size(CACHE_BYTES)
            .max_journaling_size(JOURNAL_BYTES)
            .worker_threads(WORKERS)
            .with_compaction_filter_factories(Arc::new(move |keyspace| {
                (keyspace == "rows").then(|| filter.clone() as _)
            }))
            .open()?;
        let options = |bytes| KeyspaceCreateOptions::default().max_memtable_size(bytes);
        let records = database.keyspace("records", || options(RECORDS_MEMTABLE_BYTES))?;
        let index = database.keyspace("index", || {
            options(INDEX_MEMTABLE_BYTES).filter_policy(FilterPolicy::disabled())
        })?;
        // Most lookups here miss, so they read only filters. In parts, those fit in the cache.
        let rows = database.keyspace("rows", || {
            options(ROWS_MEMTABLE_BYTES)
                .filter_block_partitioning_policy(PartitioningPolicy::new([false, true]))
        })?;
        Ok(Self { records, index, rows, expiry, database })
    }

    pub fn view(self: &Arc<Self>) -> View {
        View { snapshot: self.database.snapshot(), engine: self.clone() }
    }

    pub fn check_health(&self) -> Result<(), Fault> {
        Ok(self.database.persist(PersistMode::Buffer)?)
    }

    /// Waits before fjall would, as its own wait never ends if a full disk has stopped its workers.
    pub fn wait_for_room(&self) -> Result<(), Fault> {
        self.wait_while(|keyspace| {
            keyspace.sealed_memtable_count() >= FLUSH_BACKLOG
                || keyspace.tree.l0_run_count() >= COMPACTION_BACKLOG
        })
    }

    /// Writes the memtables to tables, which also lets fjall delete its full journals.
    pub fn flush(&self) -> Result<(), Fault> {
        for keyspace in self.keyspaces() {
            keyspace.rotate_memtable()?;
        }
        self.wait_while(|keyspace| keyspace.sealed_memtable_count() > 0)
    }

    /// Starts a flush of the rows, which keeps only the last version of each.
    pub fn shed_old_rows(&self) -> Result<(), Fault> {
        if self.rows.tree.active_memtable().size() > FEW_ROWS_BYTES {
            self.rows.rotate_memtable()?;
        }
        Ok(())
    }

    /// Rewrites a keyspace's tables without what was overwritten or removed before `oldest_view`.
    pub fn compact(keyspace: &Keyspace, oldest_view: SeqNo) -> Result<(), Fault> {
        Ok(keyspace.tree.major_compact(TABLE_BYTES, oldest_view).map_err(fjall::Error::from)?)
    }

    /// Frees the files and memtables that no view needs. fjall does so only as more is written.
    pub fn release(&self, oldest_view: SeqNo) -> Result<(), Fault> {
        for keyspace in self.keyspaces() {
            let mut versions = keyspace.tree.get_version_history_lock();
            versions.maintenance(keyspace.path(), oldest_view).map_err(fjall::Error::from)?;
        }
        Ok(())
    }

    /// In tables and in memory, old versions included.
    pub fn bytes(keyspace: &Keyspace) -> u64 {
        keyspace.disk_space() + keyspace.tree.active_memtable().size()
    }

    fn wait_while(&self, is_busy: impl Fn(&Keyspace) -> bool) -> Result<(), Fault> {
        while self.keyspaces().into_iter().any(&is_busy) {
            self.check_health()?;
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn keyspaces(&self) -> [&Keyspace; 3] {
        [&self.records, &self.index, &self.rows]
    }
}

impl View {
    pub fn seqno(&self) -> SeqNo {
        self.snapshot.seqno()
    }

    pub fn record(&self, name: &[u8]) -> Result<Option<Record<'static>>, Fault> {
        self.snapshot.get(&self.engine.records, name)?.map(Record::decode).transpose()
    }

    pub fn row(&self, name: &[u8]) -> Result<Option<UserValue>, Fault> {
        Ok(self.snapshot.get(&self.engine.rows, name)?)
    }

    pub fn rows(&self, names: impl RangeBounds<Vec<u8>>) -> fjall::Iter {
        self.snapshot.range(&self.engine.rows, names)
    }

    /// Every record and every row. Unlike the view, these keep no later memtable in memory.
    pub fn everything(&self) -> (Whole, Whole) {
        let whole =
            |keyspace| Whole { entries: self.snapshot.iter(keyspace), _open: self.engine.clone() };
        (whole(&self.engine.records), whole(&self.engine.rows))
    }

    /// A summary or the ledger, which is all zeros until it is first written.
    pub fn figures<M: Message + Default>(&self, name: &[u8]) -> Result<M, Fault> {
        let bytes = self.snapshot.get(&self.engine.records, name)?;
        Ok(M::decode(bytes.as_deref().unwrap_or_default())?)
    }

    /// The entries of a list from `start` up to but without `end`.
    pub fn scan(
        &self,
        list: List,
        start: &[u8],
        end: &[u8],
        descending: bool,
    ) -> impl Iterator<Item = Result<Entry, Fault>> + use<> {
        let range = name::listed(list, start)..name::listed(list, end);
        let mut entries = (start < end).then(|| self.snapshot.range(&self.engine.index, range));
        std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            let entry = if descending { entries.next_back() } else { entries.next() }?;
            Some(entry.key().map(Entry).map_err(Fault::from))
        })
    }
}

impl Iterator for Whole {
    type Item = fjall::Guard;

    fn next(&mut self) -> Option<Self::Item> {
        self.entries.next()
    }
}

impl std::ops::Deref for Entry {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[1..]
    }
}

impl From<fjall::Error> for Fault {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
                Self::Io(error)
            }
            fjall::Error::Poisoned => Self::Poisoned,
            other => Self::Other(other),
        }
    }
}

impl From<prost::DecodeError> for Fault {
    fn from(_: prost::DecodeError) -> Self {
        Self::Damaged
    }
}
