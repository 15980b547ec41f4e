//! All of a proxy's topics, and their tie to the routers.

mod keeper;

use std::{cmp::Reverse, sync::Arc, time::Duration};

use dashmap::{DashMap, Entry};
use futures_util::future::join;
use parking_lot::Mutex;
use prost::Message;
use tidings_link::{LinkId, Routers, Sink};
use tidings_metrics::METRICS;
use tidings_proto::{
    Clock, Error,
    link::{Delivery, Post},
};
use tokio::sync::{Notify, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Settings,
    memory::{CLOSED, CROWDED, Memory},
    topic::{Slot, State, Topic},
};

/// Reads under way that a client is waiting for. More wait their turn.
const URGENT_READS: usize = 256;

/// The same for refreshes after a fault, which come by the hundred thousand.
const BACKGROUND_READS: usize = 64;

/// Failed refreshes that are retried in one interval, for as long as no read succeeds.
const RETRIES: usize = 64;

/// A topic that takes less than this for each subscriber is not ended to make room.
const MODEST_BYTES: usize = 64 << 10;

/// The least time between two searches for such topics.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Topics {
    pub routers: Arc<Routers>,
    by_name: DashMap<Arc<str>, Arc<Topic>>,
    settings: Settings,
    replica_bytes: u32,
    clock: Arc<dyn Clock>,
    memory: Arc<Memory>,
    urgent_reads: Semaphore,
    background_reads: Semaphore,
    retries: Semaphore,
    /// Some read has succeeded, so those that failed are worth trying again.
    store_answered: Notify,
    jitter: Mutex<fastrand::Rng>,
    keepers: TaskTracker,
    stopped: CancellationToken,
}

impl Topics {
    pub fn new(
        settings: Settings,
        replica_bytes: u32,
        routers: Arc<Routers>,
        clock: Arc<dyn Clock>,
        seed: u64,
    ) -> Arc<Self> {
        let topics = Arc::new(Self {
            routers,
            by_name: DashMap::new(),
            memory: Memory::new(settings.replicas_bytes),
            settings,
            replica_bytes,
            clock,
            urgent_reads: Semaphore::new(URGENT_READS),
            background_reads: Semaphore::new(BACKGROUND_READS),
            retries: Semaphore::new(RETRIES),
            store_answered: Notify::new(),
            jitter: Mutex::new(fastrand::Rng::with_seed(seed)),
            keepers: TaskTracker::new(),
            stopped: CancellationToken::new(),
        });
        topics.routers.deliver_to(Arc::<Self>::downgrade(&topics));
        topics
    }

    pub async fn run(&self) {
        self.stopped.run_until_cancelled(join(self.follow_routers(), self.make_room())).await;
        self.keepers.close();
        self.keepers.wait().await;
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub fn measure(&self) {
        METRICS.replicas.set(self.by_name.len() as i64);
        self.memory.measure();
    }

    /// Opens the topic if need be, and takes a place in it.
    pub fn join(
        self: &Arc<Self>,
        name: &str,
        window: Option<usize>,
        take_place: impl FnOnce(&mut State) -> Result<Slot, Error>,
    ) -> Result<(Arc<Topic>, Slot), Error> {
        loop {
            let topic = self.get(name).map_or_else(|| self.open(name, window), Ok)?;
            let mut state = topic.lock();
            if !state.is_evicted {
                let slot = take_place(&mut state)?;
                drop(state);
                return Ok((topic, slot));
            }
        }
    }

    fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.by_name.get(name).map(|topic| topic.clone())
    }

    fn open(self: &Arc<Self>, name: &str, window: Option<usize>) -> Result<Arc<Topic>, Error> {
        // The rest is left for the topics already here to grow into.
        if self.memory.is_past(CLOSED) {
            return Err(Memory::full());
        }
        Ok(match self.by_name.entry(name.into()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let (name, history_bytes) = (entry.key().clone(), self.settings.history_bytes);
                let topic =
                    Topic::new(name, window, self.replica_bytes, history_bytes, &self.memory);
                self.keepers.spawn(self.clone().keep(topic.clone()));
                entry.insert(topic).clone()
            }
        })
    }

    fn all(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.by_name.iter().map(|topic| topic.clone()).collect();
        // The map's order differs from run to run, which a seeded simulation cannot have.
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    /// Those who fill the memory are the ones who lose by it.
    async fn make_room(&self) {
        loop {
            self.memory.crowded.notified().await;
            let weighed = self
                .all()
                .into_iter()
                .map(|topic| (topic.lock().bytes_per_subscriber(), topic.clone()));
            let mut large: Vec<_> = weighed.filter(|(bytes, _)| *bytes > MODEST_BYTES).collect();
            large.sort_by_key(|(bytes, _)| Reverse(*bytes));
            for (_, topic) in large.iter().take_while(|_| self.memory.is_past(CROWDED)) {
                topic.lock().refuse(Memory::full());
            }
            tokio::time::sleep(SEARCH_INTERVAL).await;
        }
    }

    async fn follow_routers(&self) {
        let mut views = self.routers.watch();
        let mut version = views.borrow().version();
        while views.changed().await.is_ok() {
            let last = std::mem::replace(&mut version, views.borrow_and_update().version());
            // In a list that was never seen here, any topic may have had another owner.
            let missed_a_list = version != last && version != last + 1;
            for topic in self.all() {
                {
                    let mut state = topic.lock();
                    if missed_a_list {
                        state.disturb();
                    }
                    state.reroute(&self.routers.view());
                }
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

impl Sink for Topics {
    fn deliver(&self, from: LinkId, delivery: Delivery) {
        // The router decoded the same bytes before it stored them.
        let Ok(post) = Post::decode(delivery.post) else { return };
        if let Some(topic) = self.get(&post.topic) {
            let mut state = topic.lock();
            if delivery.reread {
                state.disturb();
            }
            state.deliver(from, delivery.seq, post.cells, self.clock.now());
        }
    }
}
