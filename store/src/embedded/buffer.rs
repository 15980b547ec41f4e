//! A batch's way to the tables: the log, the memtable, a flush, and the compaction after that.
//!
//! Other threads only write new runs and remove unused files. This one alone changes the manifest.

use std::{mem, path::PathBuf, sync::Arc, thread, time::Duration};

use super::{
    compaction::Compaction,
    engine::{Engine, Size, Space},
    fault::Fault,
    folder::Folder,
    giving_way::giving_way,
    log::{self, Log},
    manifest::RunName,
    memory::Memory,
    memtable::Memtable,
    run::{Draft, Written},
    sure_clock::SureClock,
    tables::Tables,
    task::Task,
    view::View,
    writes::Writes,
};

pub(super) const POLL: Duration = Duration::from_millis(2);

/// How many times its own CPU a flush may leave to other threads. Posts soon wait for a late one.
const FLUSH_GIVES: u32 = 2;

pub(super) struct Buffer {
    pub tables: Tables,
    pub compaction: Compaction,
    folder: Arc<Folder>,
    memory: Memory,
    clock: Arc<SureClock>,
    log: Log,
    memtable: Arc<Memtable>,
    /// The number of the last batch since the store was opened.
    batch: u64,
    /// Kept after it fails, since its memtable is still to be read.
    flush: Option<Flush>,
    /// The files of the log that are flushed and not yet being removed.
    flushed_files: Vec<PathBuf>,
    removal: Task<()>,
    /// Kept until no view needs it, since freeing it would hold up the writer.
    flushed_memtable: Option<Arc<Memtable>>,
    freeing: Task<()>,
}

struct Flush {
    memtable: Arc<Memtable>,
    /// The last record of the log that the memtable holds.
    through: u64,
    task: Task<Vec<Written>>,
}

impl Buffer {
    /// It changes no file unless all that the store should hold is there.
    pub fn open(folder: Arc<Folder>, memory: Memory, clock: Arc<SureClock>) -> Result<Self, Fault> {
        let engine = Engine::new(folder.tables(), memory, clock.clone());
        let tables = Tables::open(folder.clone(), engine)?;
        let memtable = Arc::<Memtable>::default();
        let apply = |writes: &[u8]| memtable.apply(0, writes, None);
        let replayed = log::replay(&folder, tables.manifest(), apply)?;
        if let Some(saved) = replayed.sure_time {
            clock.resume(saved);
        }

        // The manifest may have been left by a process that died before it synced the name.
        folder.disk.sync_folder(folder.path())?;
        folder.leave_old_formats()?;
        tables.remove_unlisted()?;
        for file in log::files_through(&folder, tables.manifest().flushed)? {
            folder.disk.remove(&file)?;
        }
        Ok(Self {
            log: Log::resume(folder.clone(), replayed, clock.time())?,
            tables,
            compaction: Compaction::default(),
            folder,
            memory,
            clock,
            memtable,
            batch: 0,
            flush: None,
            flushed_files: Vec::new(),
            removal: Task::idle(),
            flushed_memtable: None,
            freeing: Task::idle(),
        })
    }

    pub fn view(&self) -> View {
        let flushing = self.flush.as_ref().map(|flush| &flush.memtable);
        let memtables = [&self.memtable].into_iter().chain(flushing).cloned().collect();
        View::new(memtables, self.tables.runs().clone(), self.batch)
    }

    /// Makes the writes durable. [`Buffer::show`] must follow.
    pub fn store(&mut self, writes: &Writes) -> Result<(), Fault> {
        if self.memtable.bytes() > self.memory.memtable || self.log.bytes() > self.memory.log() {
            self.begin_flush()?;
        }
        thread::sleep(self.compaction.delay(&self.tables, writes.bytes().len()));
        Ok(self.log.append(writes.bytes())?)
    }

    /// `last_read` is the latest batch as of which a view is in use, if any is.
    pub fn show(&mut self, writes: &Writes, last_read: Option<u64>) {
        self.batch += 1;
        self.memtable.apply(self.batch, writes.bytes(), last_read).expect("they were encoded here");
    }

    /// Waits for the flush before, and for compaction to catch up if it is far behind. Returns
    /// the last record of the log that the tables will then hold.
    pub fn begin_flush(&mut self) -> Result<u64, Fault> {
        self.poll()?;
        while self.is_flushing() || self.compaction.is_backlogged(&self.tables) {
            thread::sleep(POLL);
            self.poll()?;
        }
        let through = self.log.rotate()?;
        if through == self.tables.manifest().flushed {
            return Ok(through);
        }
        // There is no room for a third.
        self.flushed_memtable = None;
        let next = Memtable::sized_like(&self.memtable);
        let memtable = mem::replace(&mut self.memtable, next.into());
        let drafts = Space::ALL.map(|space| Draft {
            name: RunName::new(space, through),
            size: memtable.size(space),
            is_oldest: self.tables.of(space).is_empty(),
        });
        let engine = self.tables.engine.clone();
        let full = memtable.clone();
        let write = move |draft: Draft| {
            let space = draft.name.space();
            full.in_order(space, u64::MAX, |changes| {
                draft.write(&engine, giving_way(changes, FLUSH_GIVES).map(Ok))
            })
        };
        let flush = self.flush.insert(Flush { memtable, through, task: Task::idle() });
        flush.task = Task::spawn("tidings-flush", || drafts.into_iter().map(write).collect())?;
        Ok(through)
    }

    pub fn is_flushing(&self) -> bool {
        self.flush.is_some()
    }

    /// Takes note of what has ended in the background.
    pub fn poll(&mut self) -> Result<(), Fault> {
        if self.flush.as_ref().is_some_and(|flush| !flush.task.is_running()) {
            self.finish_flush()?;
        }
        self.compaction.poll(&mut self.tables, &self.folder)
    }

    /// Removes, in the background, what the manifest has dropped and no view needs.
    pub fn remove_unused(&mut self) -> Result<(), Fault> {
        if let Some(memtable) = self.flushed_memtable.take() {
            self.freeing = Task::spawn("tidings-free", move || {
                drop(memtable);
                Ok(())
            })?;
        }
        if self.removal.is_running() {
            return Ok(());
        }
        self.removal.poll()?;
        let unused = [mem::take(&mut self.flushed_files), self.tables.take_unused()].concat();
        if !unused.is_empty() {
            let disk = self.folder.disk.clone();
            let remove = move |path: &PathBuf| disk.shrink(path).and_then(|()| disk.remove(path));
            let remove_all = move || Ok(unused.iter().try_for_each(remove)?);
            self.removal = Task::spawn("tidings-remove", remove_all)?;
        }
        Ok(())
    }

    pub fn save_time(&mut self) -> Result<(), Fault> {
        Ok(self.log.note_time(self.clock.time())?)
    }

    /// Leaves the mark of a clean stop. Nothing may be stored after it.
    pub fn stop(&mut self) -> Result<(), Fault> {
        self.finish_flush()?;
        self.removal.wait()?;
        self.remove_unused()?;
        self.removal.wait()?;
        self.save_time()?;
        Ok(self.log.stop()?)
    }

    /// Of a keyspace, in tables and in memory.
    pub fn size(&self, space: Space) -> Size {
        let runs = self.tables.of(space).iter().map(|run| run.size);
        runs.chain([self.memtable.size(space)]).sum()
    }

    pub fn unflushed_bytes(&self) -> u64 {
        self.memtable.bytes() as u64
    }

    #[cfg(test)]
    pub fn is_working(&self) -> bool {
        let is_writing = self.flush.as_ref().is_some_and(|flush| flush.task.is_running());
        is_writing || self.compaction.is_running() || self.removal.is_running()
    }

    fn finish_flush(&mut self) -> Result<(), Fault> {
        let Some(flush) = &mut self.flush else { return Ok(()) };
        let written = flush.task.wait()?.ok_or(Fault::Interrupted)?;
        self.compaction.add_expired_bytes(written.iter().map(|each| each.expired_bytes).sum());
        self.tables.add(written.into_iter().filter_map(|each| each.run), flush.through)?;
        self.flushed_files = log::files_through(&self.folder, flush.through)?;
        self.flushed_memtable = self.flush.take().map(|flush| flush.memtable);
        Ok(())
    }
}
