//! The router: it stores each post, numbers it and fans it out to the proxies that follow its topic.

mod admin;
pub mod entities;
mod followers;
mod hottest;
mod lease;
mod links;
mod listing;
mod membership;
mod peer;
mod quotas;
mod reads;
mod recording;
#[cfg(test)]
mod rig;
mod solo;
mod stamps;
mod standing;
mod witness;
mod writes;

use std::sync::{Arc, OnceLock};

use tidings_link::{Settings, watch};
use tidings_proto::{Clock, link::Member};
use tidings_store::{Registry, Store};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    entities::Host,
    followers::Followers,
    quotas::Quotas,
    reads::Reads,
    stamps::Stamps,
    standing::Standing,
    witness::{Intents, Predecessor, Records},
    writes::Writes,
};
pub use crate::{links::LocalDialer, membership::Exit, solo::SoloRegistry};

pub struct Router {
    /// Its entry in the router list.
    me: Member,
    settings: Settings,
    store: Arc<dyn Store>,
    registry: Arc<dyn Registry>,
    clock: Arc<dyn Clock>,
    started: Instant,
    /// Watchers are woken only when the list changes or the lease is gained or lost.
    standing: watch::Sender<Standing>,
    followers: Followers,
    writes: Writes,
    intents: Arc<Intents>,
    /// Of the routers whose witness it is.
    records: Records,
    predecessor: watch::Sender<Predecessor>,
    quotas: Quotas,
    stamps: Stamps,
    reads: Reads,
    listings: listing::Listings,
    host: OnceLock<Arc<Host>>,
    tasks: TaskTracker,
    stopped: CancellationToken,
}

impl Router {
    /// It serves no link until [`Router::run`] has joined the cluster.
    pub fn new(
        me: Member,
        settings: Settings,
        store: Arc<dyn Store>,
        registry: Arc<dyn Registry>,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        Arc::new(Self {
            me,
            writes: Writes::new(settings.write_bytes),
            intents: Arc::default(),
            records: Records::default(),
            predecessor: watch::Sender::default(),
            quotas: Quotas::new(store.clone(), settings.write_bytes as usize / 2),
            stamps: Stamps::default(),
            reads: Reads::new(settings.link_queue_bytes),
            listings: listing::Listings::default(),
            followers: Followers::new(settings.journal_bytes / 2),
            settings,
            store,
            registry,
            clock,
            started: Instant::now(),
            standing: watch::Sender::default(),
            host: OnceLock::new(),
            tasks: TaskTracker::new(),
            stopped: CancellationToken::new(),
        })
    }

    /// Joins the cluster and holds the lease. On `leave` it hands its topics over, then returns.
    pub async fn run(&self, leave: CancellationToken) -> Exit {
        let exit = self.hold_lease(leave).await;
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        exit
    }

    pub fn is_ready(&self) -> bool {
        let standing = self.standing.borrow();
        standing.has_lease() && !standing.fenced && standing.clock_fault.is_none()
    }

    /// Brings its gauges up to date.
    pub fn measure(&self) {
        self.writes.measure();
        self.reads.measure();
        self.followers.measure(self.settings.link_queue_bytes);
        self.host.get().inspect(|host| host.measure());
    }

    pub async fn ready(&self) {
        let _ = self.standing.subscribe().wait_for(Standing::has_lease).await;
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }
}
