//! What all processes share: time, chance, the network and the database.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tidings_proto::{Clock, Micros};

use crate::{Bug, database::Database, net::Net, trace};

/// Simulated time, as a span or since the run began.
pub(crate) type Millis = u64;

pub(crate) const TICK: Millis = 10;

/// How far a wall clock may be off, either way.
pub(crate) const MAX_SKEW: Millis = 400;

pub(crate) const DAY: Millis = 24 * 60 * 60 * 1000;

/// The true wall time at which a run begins.
pub(crate) const START: Micros = 1_800_000_000_000_000;

pub(crate) const ROUTERS: [Host; 4] =
    [Host::Router(0), Host::Router(1), Host::Router(2), Host::Router(3)];
pub(crate) const PROXIES: [Host; 2] = [Host::Proxy(0), Host::Proxy(1)];
pub(crate) const BACKENDS: [Host; 2] = [Host::Backend(0), Host::Backend(1)];

pub(crate) struct World {
    pub dice: Dice,
    pub net: Mutex<Net>,
    pub database: Mutex<Database>,
    pub bug: Option<Bug>,
    now: AtomicU64,
    phase: Mutex<Phase>,
    skews: Mutex<BTreeMap<Host, i64>>,
    frozen: Mutex<BTreeSet<Host>>,
    thawed_at: Mutex<BTreeMap<Host, Millis>>,
    surge_until: AtomicU64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Host {
    Router(u8),
    Proxy(u8),
    Backend(u8),
    Players,
    Operator,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Faults,
    /// Nothing new is written. Calls under way are finished.
    Healing,
    /// All has converged once. A few last writes show that deliveries still flow.
    Probing,
}

pub(crate) struct Dice(Mutex<fastrand::Rng>);

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Arc<Self> {
        let dice = Dice(Mutex::new(fastrand::Rng::with_seed(seed)));
        Arc::new(Self {
            net: Mutex::default(),
            database: Mutex::new(Database::new(&dice)),
            dice,
            bug,
            now: AtomicU64::new(0),
            phase: Mutex::new(Phase::Faults),
            skews: Mutex::default(),
            frozen: Mutex::default(),
            thawed_at: Mutex::default(),
            surge_until: AtomicU64::new(0),
        })
    }

    pub fn now(&self) -> Millis {
        self.now.load(Relaxed)
    }

    pub fn tick(&self) {
        let now = self.now.fetch_add(TICK, Relaxed) + TICK;
        trace::set_time(now);
        self.database.lock().land_due(now);
        self.net.lock().deliver_due(now);
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub fn set_phase(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    pub fn true_time(&self) -> Micros {
        START + self.now() * 1000
    }

    pub fn wall_time(&self, host: Host) -> Micros {
        let skew = self.skews.lock().get(&host).copied().unwrap_or(0);
        self.true_time().saturating_add_signed(skew * 1000)
    }

    pub fn clock(self: &Arc<Self>, host: Host) -> Arc<dyn Clock> {
        Arc::new(WallClock(self.clone(), host))
    }

    pub fn skew(&self, host: Host, millis: i64) {
        self.skews.lock().insert(host, millis);
    }

    pub fn is_frozen(&self, host: Host) -> bool {
        self.frozen.lock().contains(&host)
    }

    pub fn set_frozen(&self, host: Host, is_frozen: bool) {
        let mut frozen = self.frozen.lock();
        if is_frozen {
            frozen.insert(host);
        } else if frozen.remove(&host) {
            self.thawed_at.lock().insert(host, self.now());
        }
    }

    /// Zero if it has never been frozen.
    pub fn thawed_at(&self, host: Host) -> Millis {
        self.thawed_at.lock().get(&host).copied().unwrap_or(0)
    }

    /// Asks the workloads for as many bytes as they can post.
    pub fn surge(&self, time: Millis) {
        self.surge_until.store(self.now() + time, Relaxed);
    }

    pub fn is_surging(&self) -> bool {
        self.now() < self.surge_until.load(Relaxed)
    }

    pub async fn pause(&self, time: RangeInclusive<Millis>) {
        let time = self.dice.roll(time);
        if time > 0 {
            tokio::time::sleep(Duration::from_millis(time)).await;
        }
    }
}

impl Dice {
    pub fn roll(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.lock().u64(range)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.roll(1..=times) == 1
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        self.try_pick(choices).expect("there is a choice")
    }

    pub fn try_pick<T: Clone>(&self, choices: &[T]) -> Option<T> {
        self.0.lock().choice(choices).cloned()
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.0.lock().shuffle(items);
    }
}

/// Also its address, and a router's name.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Router(n) => write!(f, "router{n}"),
            Self::Proxy(n) => write!(f, "proxy{n}"),
            Self::Backend(n) => write!(f, "backend{n}"),
            Self::Players => f.write_str("players"),
            Self::Operator => f.write_str("operator"),
        }
    }
}

struct WallClock(Arc<World>, Host);

impl Clock for WallClock {
    fn now(&self) -> Micros {
        self.0.wall_time(self.1)
    }
}
