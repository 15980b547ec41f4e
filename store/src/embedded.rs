//! The store that lives in a folder.
//!
//! One thread writes: it merges each group of waiting posts into one batch, syncs that to the log,
//! shows readers a new view and only then answers. Between groups it sweeps away what is dead.
//!
//! A scan steps over every old version of what it passes, so cells, which are overwritten, are never
//! scanned. The `records` keyspace holds each cell and is only looked up by name. The `index`
//! keyspace lists those names, values apart from markers, and changes only when a cell appears, dies
//! or is purged.
//!
//! The store knows what it should hold: the manifest lists every file of the tables and says where
//! the log begins, and the log says where it ends. Opening checks all that before it changes a file.

mod backup;
mod buffer;
mod caches;
mod checked;
mod compaction;
mod disk;
mod edit;
mod engine;
mod fault;
mod folder;
mod format_1;
mod giving_way;
mod journal;
mod layers;
mod listing;
mod log;
mod manifest;
mod memory;
mod memtable;
mod name;
mod opening;
mod read;
mod reclaim;
mod record;
mod run;
mod salvage;
mod session;
#[cfg(test)]
mod simulation;
mod stamps;
mod sure_clock;
mod sweep;
mod tables;
mod task;
mod view;
mod writer;
mod writes;

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicBool, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use tidings_metrics::{Trouble, at_low_priority};
use tidings_proto::{
    Clock, Micros,
    link::{NameQuery, Names, Post, Query, Slice},
    micros,
};
use tokio::sync::{Semaphore, oneshot};

use self::{
    disk::SystemDisk,
    fault::Fault,
    folder::{Contents, Folder},
    memory::Memory,
    sure_clock::SureClock,
    view::View,
    writer::{Job, Work, Writer},
};
pub use self::{
    folder::OpenError,
    salvage::{SalvageError, Salvaged, salvage},
};
use crate::{Store, StoreError};

/// The posts that wait for the writer. Past it, `write` waits its turn.
const QUEUE_POSTS: usize = 8192;

/// The reads under way for each core, each on a blocking thread. Past it, `read` waits its turn.
/// More threads would take the CPU from those that serve sockets.
const READERS_PER_CORE: usize = 2;

/// Reads that may weigh more than this have turns of their own, one for each core, and a low priority.
const LARGE_READ_BYTES: u32 = 64 << 10;

static UNREADABLE: Trouble = Trouble::new("the store cannot read");

/// Dropping it finishes the posts that are queued, and blocks until its threads have ended.
pub struct EmbeddedStore {
    shared: Arc<Shared>,
    queue_room: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    large_readers: Arc<Semaphore>,
    /// Taken only by `drop`.
    writer: Option<(mpsc::SyncSender<Job>, JoinHandle<()>)>,
}

struct Shared {
    folder: Arc<Folder>,
    memory: Memory,
    clock: Arc<dyn Clock>,
    sure_clock: Arc<SureClock>,
    marker_retention: Micros,
    /// The state after the last batch.
    view: RwLock<Option<Arc<View>>>,
    /// Why posts are refused for now.
    fault: Mutex<Option<String>>,
    /// The last lookups of journal rows seem to have waited for the disk.
    are_lookups_slow: AtomicBool,
}

impl EmbeddedStore {
    /// A share of memory that suits a busy server.
    pub const DEFAULT_MEMORY_BYTES: usize = 320 << 20;

    /// Opens the store in `dir`, creating both if need be. This blocks. The files of format 1 are
    /// converted, and its rows are left for [`crate::Migration`].
    ///
    /// Its caches, memtables and queue together take about `memory_bytes`.
    pub fn open(
        dir: &Path,
        marker_retention: Duration,
        clock: Arc<dyn Clock>,
        memory_bytes: usize,
    ) -> Result<Self, OpenError> {
        let memory = Memory::new(memory_bytes);
        let folder = opening::claim(dir, Arc::new(SystemDisk), memory, clock.clone())?;
        Self::start(Shared::new(folder, micros(marker_retention), clock, memory))
    }

    /// Whether [`Self::open`] would find nothing in `dir`, and so make an empty store there.
    pub fn is_absent(dir: &Path) -> bool {
        let folder = Folder::lock_to_read(dir, Arc::new(SystemDisk));
        folder.is_ok_and(|folder| matches!(folder.contents(), Ok(Contents::Nothing)))
    }

    /// An empty store to restore into. It refuses a folder that holds a store.
    pub fn open_for_restore(
        dir: &Path,
        marker_retention: Duration,
        clock: Arc<dyn Clock>,
        memory_bytes: usize,
    ) -> Result<Self, OpenError> {
        let folder = opening::claim_for_restore(dir, Arc::new(SystemDisk))?;
        Self::start(Shared::new(folder, micros(marker_retention), clock, Memory::new(memory_bytes)))
    }

    fn start(shared: Arc<Shared>) -> Result<Self, OpenError> {
        let writer = Writer::open(shared.clone())?;
        let (jobs, queue) = mpsc::sync_channel(QUEUE_POSTS);
        let thread = thread::Builder::new()
            .name("tidings-store".into())
            .spawn(move || writer.run(&queue))
            .map_err(|error| OpenError::new(shared.folder.path(), error))?;
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            queue_room: Arc::new(Semaphore::new(shared.memory.queue)),
            shared,
            readers: Arc::new(Semaphore::new(READERS_PER_CORE * cores)),
            large_readers: Arc::new(Semaphore::new(cores)),
            writer: Some((jobs, thread)),
        })
    }

    /// Returns once the work is durable, with whether it was taken.
    async fn submit(&self, weight: usize, work: Work) -> Result<bool, StoreError> {
        self.shared.check_health()?;
        // The least share keeps the channel from ever being full.
        let queue_bytes = self.shared.memory.queue;
        let share = weight.clamp(queue_bytes.div_ceil(QUEUE_POSTS), queue_bytes) as u32;
        let room = self.queue_room.clone().acquire_many_owned(share).await.expect("never closed");
        let (reply, answer) = oneshot::channel();
        let (jobs, _) = self.writer.as_ref().expect("not dropped yet");
        let stopped = || "the store's writer has stopped".to_owned();
        jobs.try_send(Job { work, weight, queued_at: Instant::now(), reply, _room: room })
            .map_err(|_| StoreError::Failed(stopped()))?;
        answer.await.map_err(|_| StoreError::Unknown(stopped()))?
    }

    async fn on_reader<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shared) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.in_turn(&self.readers, read).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        read: impl FnOnce(&Shared) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let turn = turns.clone().acquire_owned().await.expect("never closed");
        let shared = self.shared.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read(&shared)
        });
        reading.await.map_err(|error| StoreError::Failed(format!("the read stopped: {error}")))?
    }
}

#[async_trait]
impl Store for EmbeddedStore {
    async fn write(&self, post: Arc<Post>) -> Result<(), StoreError> {
        self.write_together(&[post]).await
    }

    fn shares_writes(&self) -> bool {
        true
    }

    async fn write_together(&self, posts: &[Arc<Post>]) -> Result<(), StoreError> {
        let mut weight = 0;
        for Post { topic, cells } in posts.iter().map(Arc::as_ref) {
            for cell in cells {
                name::check(topic, &cell.key, &cell.field)?;
                weight += cell.weight() + topic.len();
            }
        }
        self.submit(weight, Work::Posts(posts.into())).await.map(drop)
    }

    async fn read(&self, query: &Query) -> Result<Slice, StoreError> {
        let (key, field) = query.after.as_ref().map_or(("", ""), |at| (&at.key, at.field()));
        name::check(&query.topic, key, field)?;
        let is_large = query.max_bytes > LARGE_READ_BYTES;
        let query = query.clone();
        let read = move |shared: &Shared| {
            shared.with_view(|view| read::read(view, &query, shared.clock.now()))
        };
        if is_large {
            self.in_turn(&self.large_readers, move |shared| at_low_priority(|| read(shared))).await
        } else {
            self.on_reader(read).await
        }
    }

    async fn list(&self, query: &NameQuery) -> Result<Names, StoreError> {
        let query = query.clone();
        let list = move |shared: &Shared| shared.with_view(|view| listing::list(view, &query));
        self.in_turn(&self.large_readers, move |shared| at_low_priority(|| list(shared))).await
    }

    fn settle_time(&self) -> Duration {
        Duration::ZERO
    }
}

impl Drop for EmbeddedStore {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.writer.take() {
            drop(jobs);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn new(
        folder: Folder,
        marker_retention: Micros,
        clock: Arc<dyn Clock>,
        memory: Memory,
    ) -> Arc<Self> {
        Arc::new(Self {
            folder: folder.into(),
            memory,
            sure_clock: Arc::new(SureClock::new(clock.clone())),
            clock,
            marker_retention,
            view: RwLock::default(),
            fault: Mutex::default(),
            are_lookups_slow: AtomicBool::default(),
        })
    }

    fn check_health(&self) -> Result<(), StoreError> {
        self.fault.lock().clone().map_or(Ok(()), |fault| Err(StoreError::Failed(fault)))
    }

    fn with_view<T>(&self, read: impl FnOnce(&View) -> Result<T, Fault>) -> Result<T, StoreError> {
        let Some(view) = self.view.read().clone() else {
            self.check_health()?;
            return Err(StoreError::Failed("the store is closed".into()));
        };
        read(&view).map_err(|fault| {
            UNREADABLE.report(&fault);
            StoreError::Failed(format!("the store cannot read: {fault}"))
        })
    }
}

/// For the fuzzer.
pub(crate) fn decode_anything(name: &[u8], stored: &[u8]) {
    log::format::record_at(stored, 0, 0);
    format_1::next_batch(stored, 0);
    checked::decode::<manifest::Manifest>(stored);
    let _ = record::Record::decode(stored.into()).and_then(|record| record.to_cell(name));
    let _ = (name::topic_of(name), writes::decode(stored));
    let _ = (journal::layout::to_item(name, stored, 1), journal::old::to_item(name, stored, 1));
}
