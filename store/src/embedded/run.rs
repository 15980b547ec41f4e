//! A run: sorted changes to one keyspace, in a tree that is written once and never changed.
//!
//! lsm-tree's own compaction would replace and delete files behind the manifest's back. This way
//! the manifest knows every file, and a run is checked before lsm-tree is let near it.

use std::{
    fs::{self, File},
    io, iter,
    ops::RangeBounds,
    path::{Path, PathBuf},
    sync::Arc,
};

use lsm_tree::{AbstractTree, AnyTree, Guard, SeqNo, Slice, Table};
use tidings_proto::Micros;

use super::{
    caches::OwnCache,
    disk::{names_in, numbers_in},
    engine::{Engine, Size, Space, TABLES_FOLDER},
    fault::Fault,
    layers::Layer,
    manifest::{FileEntry, RunEntry, RunName},
    memtable::Change,
};
use crate::journal::value;

/// A tree hides its own tombstones, so a removal is stored as an empty value. This stands for the
/// value of an entry of the index, which is the only empty one that differs from none.
const LISTED: &[u8] = &[1];

/// A table is synced each time this much has been added. The log's syncs wait for the same disk, and
/// a whole table at once would hold them up.
const SYNCED_BYTES: usize = 2 << 20;

pub(super) struct Run {
    pub entry: RunEntry,
    pub folder: PathBuf,
    pub size: Size,
    tree: AnyTree,
    _cache: Option<OwnCache>,
    _engine: Arc<Engine>,
}

/// A run that is yet to be written.
pub(super) struct Draft {
    pub name: RunName,
    /// At most.
    pub size: Size,
    /// No run lies below it, so it needs no removals.
    pub is_oldest: bool,
}

pub(super) struct Written {
    /// `None` if nothing was left to store.
    pub run: Option<Run>,
    /// The bytes of the expired rows that were left out.
    pub expired_bytes: u64,
}

impl Run {
    /// It changes no file.
    pub fn open(engine: &Arc<Engine>, entry: RunEntry) -> Result<Self, Fault> {
        let folder = engine.folder.join(entry.name.folder());
        entry.files.iter().try_for_each(|file| file.check(&folder))?;
        let bytes = entry.files.iter().map(|file| file.bytes).sum();
        Self::open_tree(engine, entry, bytes)
    }

    /// `None` if it has no word of the key.
    pub fn get(&self, key: &[u8]) -> Result<Option<Option<Slice>>, Fault> {
        let stored = self.tree.get(key, SeqNo::MAX);
        Ok(stored.map_err(|error| Fault::reading_tree(&self.folder, error))?.map(from_stored))
    }

    /// Its files are kept for as long as the layer lives.
    pub fn layer(self: &Arc<Self>, range: impl RangeBounds<Slice>, descending: bool) -> Layer {
        let run = self.clone();
        let changes = self.tree.range(range, SeqNo::MAX, None).map(move |entry| {
            let entry = entry.into_inner();
            let (key, stored) = entry.map_err(|error| Fault::reading_tree(&run.folder, error))?;
            Ok((key, from_stored(stored)))
        });
        if descending { Box::new(changes.rev()) } else { Box::new(changes) }
    }

    /// All of it, read in large pieces that no cache keeps.
    pub fn whole(self: &Arc<Self>) -> Layer {
        let mut tables = Vec::from_iter(self.tree.current_version().iter_tables().cloned());
        tables.sort_unstable_by_key(Table::id);
        let entries = tables.into_iter().flat_map(|table| {
            let (mut entries, mut error) = match table.scan() {
                Ok(entries) => (Some(entries), None),
                Err(error) => (None, Some(error)),
            };
            iter::from_fn(move || {
                entries.as_mut().map_or_else(|| error.take().map(Err), Iterator::next)
            })
        });
        let run = self.clone();
        Box::new(entries.map(move |entry| {
            let entry = entry.map_err(|error| Fault::reading_tree(&run.folder, error))?;
            Ok((entry.key.user_key, from_stored(entry.value)))
        }))
    }

    fn open_tree(engine: &Arc<Engine>, entry: RunEntry, bytes: u64) -> Result<Self, Fault> {
        let folder = engine.folder.join(entry.name.folder());
        let cache = engine.caches.own(bytes);
        let tree = engine.for_reading(&folder, cache.as_ref()).open();
        let tree = tree.map_err(|error| Fault::reading_tree(&folder, error))?;
        let size = Size { keys: tree.approximate_len() as u64, bytes: tree.disk_space() };
        Ok(Self { entry, folder, size, tree, _cache: cache, _engine: engine.clone() })
    }
}

impl Draft {
    /// The changes are in order. The run's files are synced, but not the name of its folder.
    pub fn write(
        self,
        engine: &Arc<Engine>,
        changes: impl Iterator<Item = Result<Change, Fault>>,
    ) -> Result<Written, Fault> {
        let now = engine.clock.now();
        let has_rows = self.name.space() == Space::Rows;
        let mut expired_bytes = 0;
        let changes = changes.map(|change| match change? {
            (key, Some(row)) if has_rows && value::has_expired(&row, now) => {
                expired_bytes += (key.len() + row.len()) as u64;
                Ok((key, None))
            }
            change => Ok(change),
        });
        let is_needless = |change: &_| self.is_oldest && matches!(change, Ok((_, None)));
        let mut changes = changes.filter(|change| !is_needless(change)).peekable();
        if changes.peek().is_none() {
            return Ok(Written { run: None, expired_bytes });
        }
        let folder = engine.folder.join(self.name.folder());
        let written = self.fill(engine, &folder, changes).and_then(|(stale_at, bytes)| {
            // Opening it again deletes what only the writing needed, so the list comes after.
            let entry = RunEntry { name: self.name, files: Vec::new(), stale_at };
            let mut run = Run::open_tree(engine, entry, bytes)?;
            list_files(&folder, "", &mut run.entry.files)?;
            Ok(run)
        });
        if written.is_err() {
            // It may be what filled the disk. If this fails too, the next opening removes it.
            let _ = fs::remove_dir_all(&folder);
        }
        Ok(Written { run: Some(written?), expired_bytes })
    }

    /// Returns from when the run is stale, and its bytes.
    fn fill(
        &self,
        engine: &Engine,
        folder: &Path,
        changes: impl Iterator<Item = Result<Change, Fault>>,
    ) -> Result<(Option<Micros>, u64), Fault> {
        let space = self.name.space();
        let tree = engine.for_writing(folder, space, self.size).open()?;
        let mut tables = tree.ingestion()?;
        let mut stale_at = None;
        let mut unsynced = 0;
        for change in changes {
            let (key, value) = change?;
            let (stored, dead_at) = match (value, space) {
                (None, _) => (Slice::from(&[]), Some(0)),
                (Some(_), Space::Index) => (LISTED.into(), None),
                (Some(record), Space::Records) => (record, None),
                (Some(row), Space::Rows) => {
                    let expiry = value::expiry(&row);
                    (row, expiry)
                }
            };
            stale_at = stale_at.into_iter().chain(dead_at).min();
            unsynced += key.len() + stored.len();
            tables.write(key, stored)?;
            if unsynced >= SYNCED_BYTES {
                sync_last_table(&folder.join(TABLES_FOLDER))?;
                unsynced = 0;
            }
        }
        tables.finish()?;
        Ok((stale_at, tree.disk_space()))
    }
}

pub(super) fn from_stored(stored: Slice) -> Option<Slice> {
    (!stored.is_empty()).then_some(stored)
}

fn sync_last_table(tables: &Path) -> io::Result<()> {
    let Some(last) = numbers_in(tables)?.pop() else { return Ok(()) };
    File::open(tables.join(last.to_string()))?.sync_data()
}

fn list_files(run: &Path, within: &str, files: &mut Vec<FileEntry>) -> Result<(), Fault> {
    for name in names_in(&run.join(within))? {
        let path = format!("{within}{name}");
        if run.join(&path).is_dir() {
            list_files(run, &format!("{path}/"), files)?;
        } else {
            files.push(FileEntry::of(run, path)?);
        }
    }
    Ok(())
}
