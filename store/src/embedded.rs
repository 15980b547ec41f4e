//! The store that lives in a folder.
//!
//! One thread writes: it merges each group of waiting posts into one batch, syncs that to the log,
//! shows readers a new view and only then answers. Between groups it sweeps away what is dead.
//!
//! A scan steps over every old version of what it passes, so cells, which are overwritten, are never
//! scanned. The `records` keyspace holds each cell and is only looked up by name. The `index`
//! keyspace lists those names, values apart from markers, and changes only when a cell appears, dies
//! or is purged.

mod backup;
mod buffer;
mod edit;
mod engine;
mod folder;
mod journal;
mod log;
mod memtable;
mod name;
mod read;
mod reclaim;
mod record;
mod session;
mod stamps;
mod sweep;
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
use tidings_proto::{
    Clock, Micros,
    link::{Post, Query, Slice},
    micros,
};
use tokio::sync::{Semaphore, oneshot};

pub use self::folder::OpenError;
use self::{
    engine::Fault,
    folder::Folder,
    view::View,
    writer::{Job, Work, Writer},
};
use crate::{Store, StoreError};

/// The weight of the posts that wait for the writer. Past it, `write` waits its turn.
const QUEUE_BYTES: usize = 64 << 20;

/// The posts that wait for the writer. Past it, `write` waits its turn.
const QUEUE_POSTS: usize = 8192;

/// The reads under way, each on a blocking thread. Past it, `read` waits its turn.
const READERS: usize = 32;

/// Dropping it finishes the posts that are queued, and blocks until its threads have ended.
pub struct EmbeddedStore {
    dir: Arc<Path>,
    shared: Arc<Shared>,
    queue_room: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    /// Taken only by `drop`.
    writer: Option<(mpsc::SyncSender<Job>, JoinHandle<()>)>,
}

struct Shared {
    clock: Arc<dyn Clock>,
    marker_retention: Micros,
    /// The state after the last batch.
    view: RwLock<Option<Arc<View>>>,
    /// Why posts are refused for now.
    fault: Mutex<Option<String>>,
    /// The last lookups of journal rows seem to have waited for the disk.
    are_lookups_slow: AtomicBool,
}

impl EmbeddedStore {
    /// Opens the store in `dir`, creating both if need be. This blocks.
    pub fn open(
        dir: &Path,
        marker_retention: Duration,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, OpenError> {
        Self::start(Folder::claim(dir)?, marker_retention, clock)
    }

    /// An empty store to restore into. It refuses a folder that holds a store.
    pub fn open_for_restore(
        dir: &Path,
        marker_retention: Duration,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, OpenError> {
        Self::start(Folder::claim_for_restore(dir)?, marker_retention, clock)
    }

    fn start(
        folder: Folder,
        marker_retention: Duration,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, OpenError> {
        let dir = Arc::<Path>::from(folder.path());
        let shared = Arc::new(Shared {
            clock,
            marker_retention: micros(marker_retention),
            view: RwLock::default(),
            fault: Mutex::default(),
            are_lookups_slow: AtomicBool::default(),
        });
        let writer = Writer::open(folder, shared.clone())?;
        let (jobs, queue) = mpsc::sync_channel(QUEUE_POSTS);
        let thread = thread::Builder::new()
            .name("tidings-store".into())
            .spawn(move || writer.run(&queue))
            .map_err(|error| OpenError::io(&dir, error))?;
        Ok(Self {
            dir,
            shared,
            queue_room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            readers: Arc::new(Semaphore::new(READERS)),
            writer: Some((jobs, thread)),
        })
    }

    /// Returns once the work is durable, with whether it was taken.
    async fn submit(&self, weight: usize, work: Work) -> Result<bool, StoreError> {
        self.shared.check_health()?;
        // The least share keeps the channel from ever being full.
        let share = usize::clamp(weight, QUEUE_BYTES / QUEUE_POSTS, QUEUE_BYTES) as u32;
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
        let turn = self.readers.clone().acquire_owned().await.expect("never closed");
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
        let query = query.clone();
        self.on_reader(move |shared| {
            shared.with_view(|view| read::read(view, &query, shared.clock.now()))
        })
        .await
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
    fn check_health(&self) -> Result<(), StoreError> {
        self.fault.lock().clone().map_or(Ok(()), |fault| Err(StoreError::Failed(fault)))
    }

    fn with_view<T>(&self, read: impl FnOnce(&View) -> Result<T, Fault>) -> Result<T, StoreError> {
        let Some(view) = self.view.read().clone() else {
            self.check_health()?;
            return Err(StoreError::Failed("the store is closed".into()));
        };
        read(&view).map_err(|fault| StoreError::Failed(format!("the store cannot read: {fault}")))
    }
}

/// For the fuzzer.
pub(crate) fn decode_anything(name: &[u8], stored: &[u8]) {
    log::batch_at(stored, 0);
    let _ = record::Record::decode(stored.into()).and_then(|record| record.to_cell(name));
    let _ = (name::topic_of(name), journal::to_item(name, stored, 1), writes::decode(stored));
}
