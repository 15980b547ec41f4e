//! The tables on disk, which fjall keeps.
//!
//! Its own journal and memtables are left unused: tables come whole from `buffer`. Compacting and
//! letting go of old files on demand use parts of fjall that it leaves out of its documentation.
//! Those calls are all here.

use std::{io, path::Path, sync::Arc, time::Duration};

use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode, SeqNo,
    config::{
        BlockSizePolicy, FilterPolicy, HashRatioPolicy, PartitioningPolicy, RestartIntervalPolicy,
    },
};
use tidings_proto::Clock;

use super::{journal::ExpiryFilter, memtable::Change};

/// The cache of blocks read from disk. Past it, blocks are dropped.
const CACHE_BYTES: u64 = 64 << 20;

const RECORD_BLOCK_BYTES: u32 = 2 << 10;

const TABLE_BYTES: u64 = 64 << 20;

/// The tables waiting for a compaction, at which a flush waits.
const COMPACTION_BACKLOG: usize = 20;

pub(super) const POLL: Duration = Duration::from_millis(2);

pub(super) struct Engine {
    keyspaces: [Keyspace; 3],
    pub expiry: Arc<ExpiryFilter>,
    pub database: Database,
}

/// The numbers are stored in the log.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Space {
    Records = 0,
    Index = 1,
    Rows = 2,
}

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
            .worker_threads(1)
            .with_compaction_filter_factories(Arc::new(move |keyspace| {
                (keyspace == "rows").then(|| filter.clone() as _)
            }))
            .open()?;
        let options = KeyspaceCreateOptions::default;
        // Every post looks its cell up, so small blocks are read, and searched by hash.
        let records = database.keyspace("records", || {
            options()
                .data_block_size_policy(BlockSizePolicy::all(RECORD_BLOCK_BYTES))
                .data_block_hash_ratio_policy(HashRatioPolicy::all(2.0))
                .data_block_restart_interval_policy(RestartIntervalPolicy::all(2))
        })?;
        let index =
            database.keyspace("index", || options().filter_policy(FilterPolicy::disabled()))?;
        // Most lookups here miss, so they read only filters. In parts, large ones fit in the cache.
        let rows = database.keyspace("rows", || {
            options()
                .filter_block_partitioning_policy(PartitioningPolicy::new([false, false, true]))
        })?;
        let keyspaces = [records, index, rows];
        // Without its empty journal, fjall makes one but forgets its tables' numbers, and hides them.
        let next = Some(database.snapshot().seqno());
        if keyspaces.iter().any(|keyspace| keyspace.tree.get_highest_seqno() >= next) {
            return Err(io::Error::other(
                "fjall's journal was missing and has been made anew; start again",
            )
            .into());
        }
        Ok(Self { keyspaces, expiry, database })
    }

    pub fn keyspace(&self, space: Space) -> &Keyspace {
        &self.keyspaces[space as usize]
    }

    pub fn check_health(&self) -> Result<(), Fault> {
        Ok(self.database.persist(PersistMode::Buffer)?)
    }

    /// Returns once the changes, which are in order, are durable.
    pub fn add_table(
        &self,
        space: Space,
        changes: &mut dyn Iterator<Item = Change>,
    ) -> Result<(), Fault> {
        let mut changes = changes.peekable();
        if changes.peek().is_none() {
            return Ok(());
        }
        let mut table = self.keyspace(space).start_ingestion()?;
        for (key, value) in changes {
            match value {
                Some(value) => table.write(key, value)?,
                None => table.write_tombstone(key)?,
            }
        }
        Ok(table.finish()?)
    }

    pub fn is_backlogged(&self) -> bool {
        self.keyspaces.iter().any(|keyspace| keyspace.tree.l0_run_count() >= COMPACTION_BACKLOG)
    }

    /// Takes one step in each keyspace that needs it, and says whether any did. By itself, fjall
    /// takes one for each new table, which is too few once there are several levels.
    pub fn compact(&self, oldest_view: SeqNo) -> Result<bool, Fault> {
        let mut has_changed = false;
        for keyspace in &self.keyspaces {
            let (tree, strategy) = (&keyspace.tree, keyspace.config.compaction_strategy.clone());
            let before = tree.current_version().id();
            tree.compact(strategy, oldest_view)?;
            has_changed |= tree.current_version().id() != before;
        }
        Ok(has_changed)
    }

    /// Rewrites a keyspace's tables without what was overwritten or removed before `oldest_view`.
    pub fn rewrite(&self, space: Space, oldest_view: SeqNo) -> Result<(), Fault> {
        Ok(self.keyspace(space).tree.major_compact(TABLE_BYTES, oldest_view)?)
    }

    /// Frees the files that no view needs. fjall does so only as more is written.
    pub fn release(&self, oldest_view: SeqNo) -> Result<(), Fault> {
        for keyspace in &self.keyspaces {
            keyspace.tree.get_version_history_lock().maintenance(keyspace.path(), oldest_view)?;
        }
        Ok(())
    }
}

impl Space {
    pub const ALL: [Self; 3] = [Self::Records, Self::Index, Self::Rows];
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

impl From<fjall::LsmError> for Fault {
    fn from(error: fjall::LsmError) -> Self {
        fjall::Error::from(error).into()
    }
}

impl From<prost::DecodeError> for Fault {
    fn from(_: prost::DecodeError) -> Self {
        Self::Damaged
    }
}

#[cfg(test)]
mod tests {
    use fjall::{Readable, Slice};
    use tidings_proto::ManualClock;

    use super::*;

    #[test]
    fn tables_are_never_hidden_for_want_of_fjalls_journal() {
        let dir = tempfile::TempDir::new().unwrap();
        let open = || Engine::open(dir.path(), Arc::new(ManualClock::new(1)));
        let engine = open().unwrap();
        for value in 0..20 {
            let change = (Slice::from("k"), Some(Slice::from([value])));
            engine.add_table(Space::Records, &mut [change].into_iter()).unwrap();
        }
        drop(engine);
        std::fs::remove_file(dir.path().join("0.jnl")).unwrap();

        let engine = open().or_else(|_| open()).unwrap();
        let stored = engine.database.snapshot().get(engine.keyspace(Space::Records), "k").unwrap();
        assert_eq!(stored.as_deref(), Some(&[19][..]));
    }
}
