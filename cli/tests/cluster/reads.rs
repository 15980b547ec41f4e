//! What recovery asks of the store. These run in one process, to count reads and hold them up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::join_all;
use tempfile::TempDir;
use tidings_api::{Api, PlayerRules, Secrets};
use tidings_link::{Routers, Settings, TcpDialer, wire::Secret};
use tidings_proto::{
    Cell, Limits, StatusRequest, SystemClock,
    link::{Member, Post, Query, Slice, to_router::Call},
};
use tidings_proxy::Proxy;
use tidings_router::{Router, SoloRegistry};
use tidings_store::{EmbeddedStore, Store, StoreError};
use tokio::{net::TcpListener, sync::RwLock, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::support::{
    DEADLINE, TOKEN_SECRET, free_address,
    subscriber::{Format, Subscriber},
    token, until,
};

/// The clients return over a longer time than a read takes, so some come while one is under way.
const CLIENTS: usize = 200;
const READ_TIME: Duration = Duration::from_millis(100);
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(2);

/// More than a proxy refreshes at once.
const MANY_TOPICS: u32 = 300;

#[tokio::test]
async fn a_crowd_returning_to_new_proxies_costs_one_read_per_topic_and_proxy() {
    let topics = ["changed:1", "changed:2", "quiet:1", "quiet:2"];
    let mut rig = Rig::new();
    rig.start_router().await;
    let old = rig.start_proxy().await;
    old.routers.post(topics.map(|topic| post(topic, 1))).await.unwrap();
    let mut crowd = join_all((0..CLIENTS).map(|_| old.join(&topics))).await;
    // The one more is the player's account, which each proxy watches.
    assert_eq!(rig.store.reads.swap(0, Relaxed), topics.len() + 1);

    let new = [rig.start_proxy().await, rig.start_proxy().await];
    crowd.iter_mut().for_each(Subscriber::disconnect);
    old.routers.post(topics[..2].iter().map(|topic| post(topic, 2))).await.unwrap();
    join_all(crowd.iter_mut().enumerate().map(async |(nth, client)| {
        sleep(nth as u32 * ARRIVAL_INTERVAL).await;
        client.url.clone_from(&new[nth % new.len()].url);
        client.resume().await;
        let held = topics.map(|topic| client.copies[topic].values()["k"]["f"].clone());
        assert_eq!(held, ["2", "2", "1", "1"]);
    }))
    .await;
    let reads = rig.store.reads.load(Relaxed);
    assert!(reads <= (topics.len() + 1) * new.len(), "{reads} reads");
}

#[tokio::test]
async fn deliveries_from_a_restarted_router_do_not_wait_for_the_refresh() {
    let topics = Vec::from_iter((0..MANY_TOPICS).map(|number| format!("match:{number}")));
    let mut rig = Rig::new();
    let first = rig.start_router().await;
    let proxy = rig.start_proxy().await;
    let mut client = proxy.join(&topics).await;

    let store = rig.store.clone();
    let no_reads = store.gate.write().await;
    first.cancel();
    until("the router has gone", async || (!proxy.routers.is_linked()).then_some(())).await;
    rig.start_router().await;
    until("every topic is registered", async || {
        let status = proxy.routers.administer(Call::Status(StatusRequest {})).await.ok()?;
        (status.routers.first()?.report.as_ref()?.topics > MANY_TOPICS).then_some(())
    })
    .await;
    proxy.routers.post(topics.iter().map(|topic| post(topic, 1))).await.unwrap();
    let has_posts =
        |client: &Subscriber| client.total(|counts| counts.cells) == u64::from(MANY_TOPICS);
    client.follow_until("the posts are delivered", has_posts).await;
    assert!(client.copies.values().all(|copy| copy.is_stale));

    drop(no_reads);
    let is_fresh = |client: &Subscriber| client.copies.values().all(|copy| copy.is_current());
    client.follow_until("every topic is fresh", is_fresh).await;
}

fn post(topic: &str, ts: u64) -> Post {
    Post { topic: topic.into(), cells: vec![Cell::put("k", "f", ts.to_string(), ts)] }
}

/// One router's place, and any number of proxies.
struct Rig {
    address: String,
    settings: Settings,
    tasks: JoinSet<()>,
    store: Arc<Watched>,
    registry: Arc<SoloRegistry>,
}

struct RunningProxy {
    url: String,
    routers: Arc<Routers>,
}

struct Watched {
    store: EmbeddedStore,
    reads: AtomicUsize,
    gate: RwLock<()>,
    _folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = EmbeddedStore::open(folder.path(), DEADLINE, Arc::new(SystemClock)).unwrap();
        let store = Watched { store, reads: 0.into(), gate: RwLock::new(()), _folder: folder };
        Self {
            address: free_address(),
            // A link that a busy machine reset would cost reads.
            settings: Settings { link_timeout: DEADLINE, ..Settings::default() },
            tasks: JoinSet::new(),
            store: Arc::new(store),
            registry: Arc::default(),
        }
    }

    /// Returns what stops it.
    async fn start_router(&mut self) -> CancellationToken {
        let (name, address) = (self.address.clone(), self.address.clone());
        let me = Member { name, address, epoch: fastrand::u64(..), ..Member::default() };
        let router =
            Router::new(me, self.settings.clone(), self.store.clone(), self.registry.clone());
        let bind = async || TcpListener::bind(&self.address).await.ok();
        let (listener, leave) = (until("the port is free", bind).await, CancellationToken::new());
        let stop = leave.clone();
        self.tasks.spawn(async move {
            let secret = secret();
            tokio::join!(router.run(leave), router.listen(listener, &secret));
        });
        stop
    }

    async fn start_proxy(&mut self) -> RunningProxy {
        let dialer = TcpDialer { secret: secret(), settings: self.settings.clone() };
        let routers = Routers::new(dialer, vec![self.address.clone()]);
        let (limits, clock) = (Limits::default(), Arc::new(SystemClock));
        let api = Api::new(
            routers.clone(),
            limits.clone(),
            Default::default(),
            Default::default(),
            &Secrets { token: Some(TOKEN_SECRET.into()), moderation: None },
            clock.clone(),
        );
        let rules = Arc::new(PlayerRules(api.unwrap()));
        let proxy = Proxy::new(Default::default(), limits, rules, routers.clone(), clock, 1);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("ws://{}/v1/ws", listener.local_addr().unwrap());
        self.tasks.spawn(routers.clone().run());
        self.tasks.spawn(async move {
            tokio::join!(proxy.run(), proxy.listen(listener));
        });
        routers.linked().await;
        RunningProxy { url, routers }
    }
}

impl RunningProxy {
    async fn join(&self, topics: &[impl AsRef<str>]) -> Subscriber {
        Subscriber::join(&self.url, Format::Protobuf, &token("p", &["*"], &[]), topics).await
    }
}

#[async_trait]
impl Store for Watched {
    async fn write(&self, post: Arc<Post>) -> Result<(), StoreError> {
        self.store.write(post).await
    }

    async fn read(&self, query: &Query) -> Result<Slice, StoreError> {
        self.reads.fetch_add(1, Relaxed);
        let _open = self.gate.read().await;
        let slice = self.store.read(query).await;
        sleep(READ_TIME).await;
        slice
    }

    fn settle_time(&self) -> Duration {
        self.store.settle_time()
    }
}

fn secret() -> Secret {
    Secret::new("a link secret")
}
