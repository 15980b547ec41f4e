//! The proxy: it holds client connections, their subscriptions and a replica of each topic.
//!
//! A delivery takes one path: a link hands it to `topics`, the `topic` merges it and encodes the
//! difference once as a `frame`, each subscriber's `outbox` gets a pointer to that frame, and the
//! connection's task writes all that its outbox holds in one call.

mod admission;
mod connections;
mod decode;
mod frame;
mod limiter;
mod listener;
mod memory;
mod outbox;
mod rates;
mod rules;
mod session;
mod settings;
mod topic;
mod topics;
mod websocket;

use std::sync::Arc;

use tidings_link::Routers;
use tidings_metrics::{Budget, METRICS};
use tidings_proto::{Clock, Limits};

use crate::{admission::Admission, connections::Connections, rates::Rates, topics::Topics};
pub use crate::{
    limiter::{Limiter, network_of},
    rules::{OpenCall, Player, Rules},
    settings::Settings,
};

pub struct Proxy {
    settings: Settings,
    limits: Limits,
    rules: Arc<dyn Rules>,
    clock: Arc<dyn Clock>,
    topics: Arc<Topics>,
    admission: Admission,
    rates: Rates,
    connections: Connections,
}

impl Proxy {
    /// `seed` spreads this proxy's background reads apart from those of others.
    pub fn new(
        settings: Settings,
        limits: Limits,
        rules: Arc<dyn Rules>,
        routers: Arc<Routers>,
        clock: Arc<dyn Clock>,
        seed: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            topics: Topics::new(
                settings.clone(),
                limits.replica_bytes,
                routers,
                clock.clone(),
                seed,
            ),
            admission: Admission::new(settings.admissions_per_second),
            rates: Rates::new(&settings),
            connections: Connections::default(),
            settings,
            limits,
            rules,
            clock,
        })
    }

    /// Keeps the replicas in step with the routers. Returns after [`Proxy::drain`].
    pub async fn run(&self) {
        self.topics.run().await;
    }

    pub fn is_ready(&self) -> bool {
        !self.connections.is_draining() && self.topics.routers.is_linked()
    }

    /// Brings its gauges up to date.
    pub fn measure(&self) {
        METRICS.connections.set(self.connections.admitted() as i64);
        Budget::Connections.show_use(self.connections.tasks.len(), self.settings.connections);
        self.topics.measure();
    }

    /// Refuses new clients, tells the others to move, and returns when all have gone.
    pub async fn drain(&self) {
        self.connections.drain(self.settings.drain_spread).await;
        self.topics.stop();
    }
}
