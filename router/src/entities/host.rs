//! A router's shards: which are open, and the calls that wait for each.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tidings_link::{MOST_SHARDS, Routers, shard_name, shard_of};
use tidings_proto::{
    Error,
    link::{Command, Commands, EntityQuery, LogQuery, Query, Topology, from_router::Body},
};
use tidings_store::JournalStore;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use tokio_util::task::TaskTracker;

use super::{Kinds, Recording, effects::Courier, fence::Turns, room::Room, shard::Shared, task};
use crate::{Router, peer::Peer};

/// How often a router has each of its shards looked after. It bounds the delay of timers and effects
/// that a dead router left.
pub(super) const TEND_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Host {
    pub(super) shared: Arc<Shared>,
    pub(super) courier: Arc<Courier>,
    pub(super) room: Room,
    pub(super) open: RwLock<BTreeMap<u32, Arc<Queue>>>,
    /// For replies that wait for effects or for the change feed: a quarter as much again as the write budget.
    waiting: Arc<Semaphore>,
    waiting_bytes: u32,
    /// The shards that may be in a round. One for timers holds none of the write budget.
    pub(super) at_work: TaskTracker,
    shards_per_router: u32,
    /// The most that any stored shard has been split for. A new store's list does not know it.
    pub(super) stored_shards: AtomicU32,
    /// Entries appended, and the rows in them.
    pub(super) entries: AtomicU64,
    pub(super) rows: AtomicU64,
}

#[derive(Default)]
pub(super) struct Queue {
    pub calls: Mutex<VecDeque<Call>>,
    pub wake: Notify,
}

pub(super) struct Call {
    pub peer: Peer,
    pub id: u64,
    pub work: Work,
    /// Its share of the router's write budget, which also holds back a handover.
    pub room: OwnedSemaphorePermit,
}

pub(super) enum Work {
    View { query: Query, shards: u32 },
    Apply(Commands),
    ReadLog(LogQuery),
}

impl Router {
    /// Call this once, before [`Router::run`]. Effects leave through `routers`, which must run.
    pub fn host_entities(
        self: &Arc<Self>,
        store: Arc<dyn JournalStore>,
        kinds: Arc<Kinds>,
        routers: Arc<Routers>,
    ) {
        let clock = self.clock.clone();
        let shared = Shared {
            store,
            kinds,
            clock,
            epoch: self.me.epoch,
            turns: Turns::default(),
            intents: self.intents.clone(),
        };
        let host = Host {
            shared: Arc::new(shared),
            courier: Arc::new(Courier::new(routers.clone())),
            room: Room::new(self.settings.journal_bytes),
            open: RwLock::default(),
            waiting: Arc::new(Semaphore::new(self.settings.write_bytes as usize / 4)),
            waiting_bytes: self.settings.write_bytes / 4,
            at_work: TaskTracker::new(),
            shards_per_router: self.settings.shards,
            stored_shards: AtomicU32::new(0),
            entries: AtomicU64::new(0),
            rows: AtomicU64::new(0),
        };
        assert!(self.host.set(Arc::new(host)).is_ok(), "a router has one host");
        self.spawn(self.clone().work_with_witnesses(routers.clone()));
        self.spawn(self.clone().tend_shards(routers));
    }

    pub(crate) fn command(self: &Arc<Self>, peer: &Peer, id: u64, call: Commands) {
        let is_misdirected =
            |command: &Command| shard_of(&command.entity, call.shards) != call.shard;
        if call.shard >= call.shards || call.commands.iter().any(is_misdirected) {
            return peer.reply(id, Body::Error(Error::invalid("a command is for another shard")));
        }
        let weigh = |Command { entity, body, id, .. }: &Command| {
            size_of::<Command>() + entity.len() + body.len() + id.len()
        };
        let changes = call.changes.iter().map(|change| size_of_val(change) + change.len());
        let bytes = call.commands.iter().map(weigh).chain(changes).sum();
        self.enqueue(call.shard, peer, id, Work::Apply(call), bytes);
    }

    pub(crate) fn view(self: &Arc<Self>, peer: &Peer, id: u64, call: EntityQuery) {
        let EntityQuery { query, shards } = call;
        let query = query.unwrap_or_default();
        self.enqueue(shard_of(&query.topic, shards), peer, id, Work::View { query, shards }, 0);
    }

    pub(crate) fn read_log(self: &Arc<Self>, peer: &Peer, id: u64, query: LogQuery) {
        if query.shard >= query.shards {
            return peer.reply(id, Body::Error(Error::invalid("there is no such shard")));
        }
        self.enqueue(query.shard, peer, id, Work::ReadLog(query), query.max_bytes as usize);
    }

    fn enqueue(self: &Arc<Self>, shard: u32, peer: &Peer, id: u64, work: Work, bytes: usize) {
        let fail = |error| peer.reply(id, Body::Error(error));
        let Some(host) = self.host.get() else {
            return fail(Error::invalid("this router hosts no entities"));
        };
        if !work.shards().is_power_of_two() || work.shards() > MOST_SHARDS {
            return fail(Error::invalid("there cannot be that number of shards"));
        }
        let room = match self.writes.take_room(bytes, 1) {
            Ok(room) => room,
            Err(error) => return fail(error),
        };
        if let Err(reason) = self.standing.borrow().admit([&*shard_name(shard)]) {
            return peer.refuse(id, reason);
        }
        let call = Call { peer: peer.clone(), id, work, room };
        // The call is queued under the map's lock, so that its task cannot have just ended.
        if let Some(queue) = host.open.read().get(&shard) {
            return queue.push(call);
        }
        let start = || {
            let queue = Arc::new(Queue::default());
            self.spawn(task::run(self.clone(), host.clone(), shard, queue.clone()));
            queue
        };
        host.open.write().entry(shard).or_insert_with(start).push(call);
    }

    /// The calls go by the links, so they reach the router that callers' commands do.
    async fn tend_shards(self: Arc<Self>, routers: Arc<Routers>) {
        let mut views = routers.watch();
        loop {
            let shards = views.borrow_and_update().shards();
            let is_own = |shard: &u32| self.standing.borrow().admit([&*shard_name(*shard)]).is_ok();
            for shard in (0..shards).filter(|_| routers.is_linked()).filter(is_own) {
                self.spawn(tend(routers.clone(), shard, shards));
            }
            let _ = timeout(TEND_INTERVAL, views.changed()).await;
        }
    }
}

/// A budget too small for all the shards at once would shed the same ones each time, so those are
/// tried again. Any failure has been logged where it happened.
async fn tend(routers: Arc<Routers>, shard: u32, shards: u32) {
    const ATTEMPTS: u32 = 10;
    for _ in 0..ATTEMPTS {
        match routers.tend(shard, shards).await {
            Err(error) if error.retry_after_ms.is_some() => sleep(TEND_INTERVAL / ATTEMPTS).await,
            _ => return,
        }
    }
}

impl Host {
    /// The list with the shards and namespaces that it should have, unless it has them.
    pub fn grown(&self, topology: &Topology) -> Option<Topology> {
        let wanted = self.shards_per_router.saturating_mul(topology.members.len() as u32);
        let shards = wanted.max(self.stored_shards.load(Relaxed)).max(topology.shards);
        let shards = shards.min(MOST_SHARDS).next_power_of_two();
        let mut namespaces = topology.entity_namespaces.clone();
        namespaces.extend(self.shared.kinds.namespaces().map(String::from));
        namespaces.sort();
        namespaces.dedup();
        (shards != topology.shards || namespaces != topology.entity_namespaces).then(|| Topology {
            shards,
            entity_namespaces: namespaces,
            ..topology.clone()
        })
    }

    pub fn recording(&self) -> &Recording {
        &self.shared.kinds.recording
    }

    pub fn routers(&self) -> &Routers {
        &self.courier.routers
    }

    pub fn take_waiting_room(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.waiting_bytes);
        self.waiting.clone().try_acquire_many_owned(bytes).ok()
    }

    pub fn is_idle(&self) -> bool {
        self.at_work.is_empty()
    }

    /// Has each look whether the router is leaving, and so must store what it has put off.
    pub fn wake_shards(&self) {
        self.open.read().values().for_each(|queue| queue.wake.notify_one());
    }

    /// The entries and rows that its shards have written.
    pub fn written(&self) -> (u64, u64) {
        (self.entries.load(Relaxed), self.rows.load(Relaxed))
    }

    pub fn measure(&self) {
        self.room.measure();
    }
}

impl Queue {
    fn push(&self, call: Call) {
        self.calls.lock().push_back(call);
        self.wake.notify_one();
    }
}

impl Work {
    /// How many its caller knows of.
    pub fn shards(&self) -> u32 {
        match self {
            Self::View { shards, .. }
            | Self::Apply(Commands { shards, .. })
            | Self::ReadLog(LogQuery { shards, .. }) => *shards,
        }
    }
}
