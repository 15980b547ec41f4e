//! The workload of wallets, counters and a board.
//!
//! Subscribers must first converge with no further operation on a wallet. Only then is each wallet
//! read whole and its history checked, and every increment sent once more.

mod counters;
mod follower;
mod history;
mod wallets;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use tidings_api::{Api, FeatureMachines, Features, Namespaces};
use tidings_proto::{Cell, Error, journal_of};
use tidings_router::{Machines, Rows};

use self::{counters::Counters, follower::Follower, history::History};
use crate::{
    Check,
    trace::{self, note},
    workload::Workload,
    world::{BACKENDS, Host, PROXIES, Phase, World},
};

/// On each backend, for each wallet.
const CALLERS: usize = 2;

pub(crate) struct Journals {
    world: Arc<World>,
    wallets: [Mutex<History>; 2],
    counters: Counters,
    topics: Vec<String>,
    followers: [Mutex<Follower>; 2],
    /// Each call that a backend has not finished with holds a clone.
    calling: Arc<()>,
    is_audited: AtomicBool,
}

impl Journals {
    pub fn new(world: &Arc<World>) -> Arc<Self> {
        // The names decide which routers own the journals.
        let players = ["ann", "bo", "cy"].map(|name| format!("{name}{}", world.dice.roll(0..=99)));
        let wallets = [0, 1].map(|index| History::new(players[index].clone()));
        let counters = Counters::new(world, players);
        let topics = wallets.iter().map(|wallet| format!("wallet:{}", wallet.player));
        Arc::new(Self {
            world: world.clone(),
            topics: topics.chain(counters.topics()).collect(),
            wallets: wallets.map(Mutex::new),
            counters,
            followers: PROXIES.map(|proxy| Mutex::new(Follower::new(proxy))),
            calling: Arc::new(()),
            is_audited: AtomicBool::new(false),
        })
    }

    /// What a router that had just loaded the journal would show.
    fn stored(&self, topic: &str) -> Vec<Cell> {
        let journal = journal_of(topic).expect("it is the topic of a journal");
        let store = self.world.database.lock().still(&journal);
        let rows = Rows { store: &store, journal: &journal, now: self.world.true_time() };
        let mut machine = FeatureMachines.open(&journal).expect("a feature has such journals");
        machine
            .view(topic, &rows)
            .now_or_never()
            .expect("it waits for nothing")
            .expect("it is whole")
    }

    /// After a failed call, returns once it is worth trying again.
    async fn back_off(&self, error: Error) {
        note!("a call failed: {error}");
        if !error.is_retryable() {
            trace::violate(Check::Protocol, format!("a call was refused: {error}"));
        }
        self.world.pause(20..=200).await;
    }

    async fn insist<T, F>(&self, call: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, Error>>,
    {
        loop {
            match call().await {
                Ok(answer) => return answer,
                Err(error) => self.back_off(error).await,
            }
        }
    }

    async fn audit(&self, api: &Arc<Api>) {
        while self.world.phase() != Phase::Probing {
            self.world.pause(50..=50).await;
        }
        join_all(self.wallets.iter().map(|history| wallets::audit(self, api, history))).await;
        counters::send_all_again(self, api).await;
        self.is_audited.store(true, Relaxed);
    }
}

impl Workload for Journals {
    fn namespaces(&self) -> Namespaces {
        Namespaces::default()
    }

    fn features(&self) -> Option<Features> {
        Some(self.counters.features())
    }

    fn backend(self: Arc<Self>, host: Host, api: Arc<Api>) -> BoxFuture<'static, ()> {
        async move {
            let histories = self.wallets.iter().flat_map(|history| [history; CALLERS]);
            let wallets = histories.map(|history| wallets::call(&self, &api, history));
            let counters = (0..CALLERS).map(|_| counters::call(&self, &api));
            tokio::join!(biased; join_all(wallets), join_all(counters));
            if host == BACKENDS[0] {
                self.audit(&api).await;
            }
            std::future::pending().await
        }
        .boxed()
    }

    fn players(self: Arc<Self>) -> BoxFuture<'static, ()> {
        async move { _ = join_all(self.followers.iter().map(|it| follower::run(&self, it))).await }
            .boxed()
    }

    fn watch(&self) {}

    fn settled(&self) -> Result<(), String> {
        let is_audited = self.is_audited.load(Relaxed);
        if Arc::strong_count(&self.calling) > 1 {
            return Err("a call has not returned".into());
        } else if self.world.phase() == Phase::Probing && !is_audited {
            return Err("the audit has not finished".into());
        }
        for topic in &self.topics {
            let stored = self.stored(topic);
            self.followers.iter().try_for_each(|it| it.lock().holds(topic, &stored))?;
        }
        self.counters.settled(self, is_audited)
    }
}
