//! All of a proxy's topics, and their tie to the routers.

mod keeper;
mod rerouting;
mod room;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use dashmap::{DashMap, Entry};
use futures_util::future::join3;
use parking_lot::Mutex;
use prost::Message;
use tidings_link::{LinkId, Routers, Sink};
use tidings_metrics::METRICS;
use tidings_proto::{
    CLOCK_TOLERANCE, Clock, Error,
    link::{Delivery, Post},
    micros,
};
use tokio::sync::{Notify, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Settings,
    connections::Connections,
    memory::{CLOSED, Memory},
    port::{Turns, run_aside},
    topic::{Agenda, Reader, Slot, State, Topic},
};

/// Reads under way that let players sign in. They wait for no other kind.
const RIGHTS_READS: usize = 256;

/// Those that subscribers are waiting for, and one player's part of them. More wait their turn.
const PLAYERS_READS: usize = 96;
const ONE_PLAYERS_READS: usize = 24;

/// The same for refreshes after a fault, which come by the hundred thousand.
const BACKGROUND_READS: usize = 64;

/// How soon it notices that the clock has been set back.
const CLOCK_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Topics {
    pub routers: Arc<Routers>,
    by_name: DashMap<Arc<str>, Arc<Topic>>,
    settings: Settings,
    replica_bytes: u32,
    clock: Arc<dyn Clock>,
    memory: Arc<Memory>,
    rights_reads: Arc<Semaphore>,
    players_reads: Arc<Turns>,
    cpu_turns: Arc<Turns>,
    background_reads: Arc<Semaphore>,
    agenda: Arc<Agenda>,
    /// Some read has succeeded, so those that failed are worth trying again.
    store_answered: Notify,
    jitter: Mutex<fastrand::Rng>,
    tasks: TaskTracker,
    stopped: CancellationToken,
}

impl Topics {
    pub fn new(
        settings: Settings,
        replica_bytes: u32,
        routers: Arc<Routers>,
        clock: Arc<dyn Clock>,
        cpu_turns: Arc<Turns>,
        seed: u64,
    ) -> Arc<Self> {
        let topics = Arc::new(Self {
            routers,
            by_name: DashMap::new(),
            memory: Memory::new(settings.replicas_bytes),
            settings,
            replica_bytes,
            clock,
            rights_reads: Arc::new(Semaphore::new(RIGHTS_READS)),
            players_reads: Turns::new(PLAYERS_READS, ONE_PLAYERS_READS),
            cpu_turns,
            background_reads: Arc::new(Semaphore::new(BACKGROUND_READS)),
            agenda: Arc::default(),
            store_answered: Notify::new(),
            jitter: Mutex::new(fastrand::Rng::with_seed(seed)),
            tasks: TaskTracker::new(),
            stopped: CancellationToken::new(),
        });
        topics.routers.deliver_to(Arc::<Self>::downgrade(&topics));
        topics
    }

    pub async fn run(self: &Arc<Self>, connections: &Connections) {
        // A task of its own, since a search for room holds this one up.
        self.tasks.spawn(self.clone().serve_agenda());
        let work = join3(self.follow_routers(), self.follow_clock(), self.make_room(connections));
        self.stopped.run_until_cancelled(work).await;
        // The links may outlast it, and no router should wait for it.
        self.routers.view().report_following(u64::MAX);
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub fn measure(&self) {
        METRICS.replicas.set(self.by_name.len() as i64);
        self.memory.measure();
    }

    /// Opens the topic if need be, and takes a place in it. A modest client holds few others.
    pub fn join(
        self: &Arc<Self>,
        name: &str,
        window: Option<usize>,
        reader: Reader,
        is_modest: bool,
        take_place: impl FnOnce(&mut State) -> Result<Slot, Error>,
    ) -> Result<(Arc<Topic>, Slot), Error> {
        loop {
            let topic =
                self.get(name).map_or_else(|| self.open(name, window, reader, is_modest), Ok)?;
            let mut state = topic.lock();
            if !state.is_evicted {
                state.read_for(reader, &self.players_reads);
                let slot = take_place(&mut state)?;
                drop(state);
                return Ok((topic, slot));
            }
        }
    }

    fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.by_name.get(name).map(|topic| topic.clone())
    }

    fn open(
        self: &Arc<Self>,
        name: &str,
        window: Option<usize>,
        reader: Reader,
        is_modest: bool,
    ) -> Result<Arc<Topic>, Error> {
        // The rest is left for the topics already here to grow into.
        self.memory.check_room(CLOSED, is_modest)?;
        Ok(match self.by_name.entry(name.into()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let name = entry.key().clone();
                let history_bytes = self.settings.history_bytes;
                let topic = Topic::new(
                    name,
                    window,
                    self.replica_bytes,
                    history_bytes,
                    &self.memory,
                    &self.agenda,
                );
                topic.lock().read_for(reader, &self.players_reads);
                self.tasks.spawn(self.clone().keep(topic.clone()));
                entry.insert(topic).clone()
            }
        })
    }

    fn all(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.by_name.iter().map(|topic| topic.clone()).collect();
        // The map's order differs from run to run, which a seeded simulation cannot have.
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        topics.sort_by_cached_key(|topic| hasher.hash_one(&*topic.name));
        topics
    }

    async fn follow_clock(&self) {
        let mut latest = self.clock.now();
        loop {
            tokio::time::sleep(CLOCK_INTERVAL).await;
            let now = self.clock.now();
            if std::mem::replace(&mut latest, now) > now.saturating_add(micros(CLOCK_TOLERANCE)) {
                for topic in self.all() {
                    topic.lock().follow_clock_back(self.clock.now());
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }
}

impl Sink for Topics {
    fn deliver(&self, from: LinkId, delivery: Delivery) {
        run_aside(delivery.post.len(), || self.apply(from, delivery));
    }
}

impl Topics {
    fn apply(&self, from: LinkId, delivery: Delivery) {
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
