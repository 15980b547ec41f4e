//! Three routers, two proxies and an API server with their defaults, on a database that is given.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process};
use scylla::client::{session::Session, session_builder::SessionBuilder};
use tidings_client::{Backend, RouterState};
use tidings_proto::{ServerFrame, server_frame::Body};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Bytes;

use super::{Listener, Peer, Poster, Speaker, Tidings, tidings::Credentials};
use crate::{
    host::{Host, free_addresses},
    process::resident_kib,
};

/// Dropped before and after each run.
pub const KEYSPACE: &str = "tidings_bench_cluster";

const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Cluster<'a> {
    pub database: Session,
    pub notices: Arc<Notices>,
    launcher: Launcher<'a>,
    /// Each with its link address.
    routers: Vec<(String, Tidings)>,
    proxies: [Tidings; 2],
    api: Tidings,
    connections: AtomicUsize,
}

/// What the subscribers have been told.
#[derive(Default)]
pub struct Notices {
    pub stale: AtomicUsize,
    pub fresh: AtomicUsize,
}

struct Launcher<'a> {
    host: &'a Host,
    program: &'a Path,
    credentials: Credentials,
    store: String,
    toml: &'a str,
}

struct Noticing {
    frames: Box<dyn Speaker>,
    notices: Arc<Notices>,
}

impl<'a> Cluster<'a> {
    /// Every process gets the settings in `toml`.
    pub async fn start(
        host: &'a Host,
        program: &'a Path,
        cql: &str,
        toml: &'a str,
    ) -> Result<Self> {
        let database = open_database(cql).await?;
        let store = format!("cql://{cql}/{KEYSPACE}");
        let launcher = Launcher { host, program, credentials: Credentials::random(), store, toml };
        let mut routers = Vec::new();
        for _ in 0..3 {
            let address = free_addresses()?[0].to_string();
            routers.push((address.clone(), launcher.router(&address).await?));
        }
        let seed = &routers[0].0;
        let start = async |role| launcher.start(&[role, "--routers", seed]).await;
        let (proxies, api) = ([start("proxy").await?, start("proxy").await?], start("api").await?);
        // Token-aware routing needs the keyspace that the routers have just made.
        database.refresh_metadata().await?;
        let (notices, connections) = Default::default();
        let cluster = Self { database, notices, launcher, routers, proxies, api, connections };
        cluster.settled().await.map(|()| cluster)
    }

    /// Returns once every router is active.
    pub async fn settled(&self) -> Result<()> {
        timeout(SETTLE_TIMEOUT, settle(self.backend())).await.context("a router never settled")?
    }

    pub fn backend(&self) -> &Backend {
        self.api.backend()
    }

    pub fn api(&self) -> &Tidings {
        &self.api
    }

    pub fn routers(&self) -> impl Iterator<Item = &Tidings> {
        self.routers.iter().map(|(_, router)| router)
    }

    pub fn proxies(&self) -> &[Tidings; 2] {
        &self.proxies
    }

    /// A router is the primary of a third of the topics, and the backup of another third.
    pub fn signal_router(&self, router: usize, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.routers[router].1.pid().cast_signed());
        Ok(kill_process(pid.context("the router has no process id")?, signal)?)
    }

    /// Another process in a router's place, once the signal has ended it. Dropping it kills it.
    pub async fn replace_router(&self, router: usize, signal: Signal) -> Result<Tidings> {
        let (address, process) = &self.routers[router];
        self.signal_router(router, signal)?;
        while resident_kib(process.pid()).is_ok() || std::net::TcpListener::bind(address).is_err() {
            sleep(Duration::from_millis(5)).await;
        }
        self.launcher.router(address).await
    }

    pub async fn stop(self) -> Result<()> {
        drop((self.api, self.proxies, self.routers));
        drop_keyspace(&self.database).await
    }
}

#[async_trait]
impl Peer for Cluster<'_> {
    fn pid(&self) -> u32 {
        self.api.pid()
    }

    fn websocket_url(&self) -> String {
        self.proxies[self.connections.fetch_add(1, Relaxed) % self.proxies.len()].websocket_url()
    }

    fn speaker(&self, id: usize, topics: Vec<String>) -> Result<Box<dyn Speaker>> {
        let frames = self.proxies[0].speaker(id, topics)?;
        Ok(Box::new(Noticing { frames, notices: self.notices.clone() }))
    }

    async fn poster(&self) -> Result<Box<dyn Poster>> {
        self.api.poster().await
    }
}

impl Speaker for Noticing {
    fn hello(&mut self) -> Vec<Bytes> {
        self.frames.hello()
    }

    fn decode(&mut self, message: Bytes, heard: Listener) -> Result<()> {
        let count = match ServerFrame::decode(message.clone())?.body {
            Some(Body::Stale(_)) => &self.notices.stale,
            Some(Body::Fresh(_)) => &self.notices.fresh,
            _ => return self.frames.decode(message, heard),
        };
        count.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Launcher<'_> {
    async fn router(&self, address: &str) -> Result<Tidings> {
        self.start(&["router", "--store", &self.store, "--advertise", address]).await
    }

    async fn start(&self, args: &[&str]) -> Result<Tidings> {
        // Its subscribers follow only a plan's topics, so that notices can be counted against it.
        Ok(Tidings::launch(self.host, self.program, &self.credentials, args, self.toml)
            .await?
            .bare())
    }
}

async fn settle(backend: &Backend) -> Result<()> {
    loop {
        let routers = backend.cluster_status().await?.routers;
        if routers.iter().filter(|router| router.state() == RouterState::Active).count() == 3 {
            return Ok(());
        }
        sleep(Duration::from_millis(250)).await;
    }
}

/// It starts without [`KEYSPACE`].
pub async fn open_database(cql: &str) -> Result<Session> {
    let database = SessionBuilder::new().known_node(cql).build().await;
    let database = database.with_context(|| format!("no database answers at {cql}"))?;
    drop_keyspace(&database).await?;
    Ok(database)
}

pub async fn drop_keyspace(database: &Session) -> Result<()> {
    database.query_unpaged(format!("DROP KEYSPACE IF EXISTS {KEYSPACE}"), ()).await?;
    Ok(())
}
