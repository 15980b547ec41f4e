//! A batch's way to the tables: the log, the memtable, a flush, and the compaction after that.

use std::{
    mem,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use fjall::SeqNo;

use super::{
    engine::{Engine, Fault, POLL, Space},
    log::Log,
    memtable::Memtable,
    view::View,
    writes::Writes,
};

/// Past either, the memtable is flushed. Writes wait if the one before is still being flushed.
const MEMTABLE_BYTES: usize = 64 << 20;
const LOG_BYTES: u64 = 128 << 20;

pub(super) struct Buffer {
    pub engine: Arc<Engine>,
    log: Log,
    memtable: Arc<Memtable>,
    /// The number of the last batch since the store was opened.
    batch: u64,
    /// Kept after a flush fails, since it is still to be read.
    flushing: Option<Arc<Memtable>>,
    flush: Task<()>,
    compaction: Task<()>,
    is_closing: Arc<AtomicBool>,
}

/// A thread, if one is running. Dropping it waits for the thread.
pub(super) struct Task<T>(Option<JoinHandle<Result<T, Fault>>>);

impl Buffer {
    pub fn open(engine: Engine, log_folder: &Path) -> Result<Self, Fault> {
        let memtable = Arc::<Memtable>::default();
        let log = Log::open(log_folder, |writes| memtable.apply(0, writes, None))?;
        let (engine, is_closing) = (Arc::new(engine), Arc::default());
        let (flush, compaction) = (Task(None), Task(None));
        Ok(Self { engine, log, memtable, batch: 0, flushing: None, flush, compaction, is_closing })
    }

    pub fn view(&self) -> View {
        let memtables = [&self.memtable].into_iter().chain(&self.flushing).cloned().collect();
        View::new(self.engine.clone(), memtables, self.batch)
    }

    /// Makes the writes durable. [`Buffer::show`] must follow.
    pub fn store(&mut self, writes: &Writes, oldest_view: SeqNo) -> Result<(), Fault> {
        if self.memtable.bytes() > MEMTABLE_BYTES || self.log.bytes() > LOG_BYTES {
            self.begin_flush(oldest_view)?;
        }
        self.log.append(writes.bytes())
    }

    /// `last_read` is the latest batch as of which a view is in use, if any is.
    pub fn show(&mut self, writes: &Writes, last_read: Option<u64>) {
        self.batch += 1;
        self.memtable.apply(self.batch, writes.bytes(), last_read).expect("they were encoded here");
    }

    /// Waits for the flush before, and for compaction to catch up if it is far behind.
    pub fn begin_flush(&mut self, oldest_view: SeqNo) -> Result<(), Fault> {
        while self.is_flushing() || self.engine.is_backlogged() {
            self.compact(oldest_view)?;
            thread::sleep(POLL);
            self.poll(oldest_view)?;
        }
        let (files, next) = (self.log.rotate()?, Memtable::sized_like(&self.memtable));
        let full = self.flushing.insert(mem::replace(&mut self.memtable, next.into())).clone();
        let engine = self.engine.clone();
        self.flush = Task::spawn("tidings-flush", move || {
            for space in Space::ALL {
                full.in_order(space, u64::MAX, |changes| engine.add_table(space, changes))?;
            }
            files.remove()
        })?;
        Ok(())
    }

    pub fn is_flushing(&self) -> bool {
        self.flushing.is_some()
    }

    /// Takes note of what has ended in the background.
    pub fn poll(&mut self, oldest_view: SeqNo) -> Result<(), Fault> {
        // It takes a lock that a flush holds through its syncs.
        if !self.is_flushing() {
            self.engine.check_health()?;
        }
        self.compaction.poll()?;
        if self.flush.poll()?.is_some() {
            self.flushing = None;
            self.compact(oldest_view)?;
        }
        Ok(())
    }

    /// A keyspace's entries and bytes, in tables and in memory, old versions included.
    pub fn size(&self, space: Space) -> (u64, u64) {
        let (tables, (keys, bytes)) = (self.engine.keyspace(space), self.memtable.size(space));
        ((tables.approximate_len() + keys) as u64, tables.disk_space() + bytes as u64)
    }

    pub fn unflushed_bytes(&self) -> u64 {
        self.memtable.bytes() as u64
    }

    fn compact(&mut self, oldest_view: SeqNo) -> Result<(), Fault> {
        if self.compaction.0.is_none() {
            let (engine, is_closing) = (self.engine.clone(), self.is_closing.clone());
            self.compaction = Task::spawn("tidings-compact", move || {
                while !is_closing.load(Relaxed) && engine.compact(oldest_view)? {}
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.is_closing.store(true, Relaxed);
    }
}

impl<T: Send + 'static> Task<T> {
    pub fn spawn(
        name: &str,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<Self, Fault> {
        Ok(Self(Some(thread::Builder::new().name(name.into()).spawn(work)?)))
    }

    /// Gives its result once, after it has ended.
    pub fn poll(&mut self) -> Result<Option<T>, Fault> {
        let ended = self.0.take_if(|thread| thread.is_finished());
        ended.map(|thread| thread.join().unwrap_or(Err(Fault::Poisoned))).transpose()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
