//! The routers as one service: posts and reads go to a topic's primary, then to its backup.

mod entities;
mod flapping;
mod linking;
mod listing;

use std::{
    collections::BTreeMap,
    io, slice,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use parking_lot::Mutex;
use prost::Message;
use tidings_metrics::{METRICS, Trouble};
use tidings_proto::{
    ClusterStatus, Code, Error, Micros,
    link::{
        Delivery, FromRouter, Post, Posts, Query, ReadClock, SentPost, Slice, Terms, ToRouter,
        from_router::Body, to_router::Call,
    },
    memory,
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use self::flapping::Flapping;
use crate::{
    Link, LinkId, View,
    link::Failure,
    pipe::{Pipe, Pool},
    watch,
};

/// How long a call waits for the cluster to change when no router will take it.
const PATIENCE: Duration = Duration::from_secs(1);

/// How often it asks again meanwhile, since a router may just not have read the list yet.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The posts that share a call. At either, the rest go in another.
const CALL_POSTS: usize = 256;
const CALL_BYTES: usize = 256 << 10;

/// Why a process ends: nothing that it holds in memory is true of the new store.
pub const NEW_GENERATION: &str =
    "the store has been restored or replaced since this process started; start it again";

static NO_ROUTER: Trouble = Trouble::new("calls find no router to take them");

pub struct Routers {
    dialer: Box<dyn Dialer>,
    /// Addresses to ask for the router list while no router is linked.
    seeds: Vec<String>,
    view: watch::Sender<Arc<View>>,
    sink: OnceLock<Weak<dyn Sink>>,
    last_link: AtomicU64,
    pool: Arc<Pool>,
    flapping: Mutex<Flapping>,
    /// Of the first store that it linked to. It links to no other.
    generation: OnceLock<u64>,
    outdated: CancellationToken,
    is_ending: AtomicBool,
}

#[async_trait]
pub trait Dialer: Send + Sync + 'static {
    /// Must give up by itself within a few seconds.
    async fn dial(&self, address: &str) -> io::Result<Connection<ToRouter, FromRouter>>;
}

pub struct Connection<Out, In> {
    pub pipe: Pipe<Out, In>,
    /// Moves the messages, if anything must. It ends soon after the pipe closes, with the cause.
    pub driver: BoxFuture<'static, io::Result<()>>,
}

/// Takes the deliveries of registered topics, in each link's order.
pub trait Sink: Send + Sync + 'static {
    fn deliver(&self, from: LinkId, delivery: Delivery);
}

impl Routers {
    /// Nothing is linked until [`Routers::run`] is polled.
    pub fn new(dialer: impl Dialer, seeds: Vec<String>) -> Arc<Self> {
        Arc::new(Self {
            dialer: Box::new(dialer),
            seeds,
            view: watch::Sender::default(),
            sink: OnceLock::new(),
            last_link: AtomicU64::new(0),
            pool: Arc::default(),
            flapping: Mutex::default(),
            generation: OnceLock::new(),
            is_ending: AtomicBool::new(false),
            outdated: CancellationToken::new(),
        })
    }

    pub fn deliver_to(&self, sink: Weak<dyn Sink>) {
        assert!(self.sink.set(sink).is_ok(), "each proxy has links of its own");
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    pub fn is_linked(&self) -> bool {
        self.view.borrow().links().next().is_some()
    }

    /// Brings its gauges up to date.
    pub fn measure(&self) {
        let view = self.view();
        METRICS.routers_listed.set(view.ring.topology().members.len() as i64);
        METRICS.routers_linked.set(view.links().count() as i64);
    }

    pub async fn linked(&self) {
        let _ = self.watch().wait_for(|view| view.links().next().is_some()).await;
    }

    /// Returns once a router of another store generation has answered. The process should end.
    pub async fn outdated(&self) {
        self.outdated.cancelled().await;
    }

    /// Succeeds once every post is stored. After an error, any of them may be.
    pub async fn post(&self, posts: impl IntoIterator<Item = Post>) -> Result<(), Error> {
        self.post_on(Terms::default(), posts).await.map(drop)
    }

    /// `Some` is a stamp that may beat those in `terms`. Not every post is stored then.
    pub async fn post_on(
        &self,
        terms: Terms,
        posts: impl IntoIterator<Item = impl Into<Arc<Post>>>,
    ) -> Result<Option<Micros>, Error> {
        let view = self.view();
        let mut by_owners = BTreeMap::<_, Vec<Parcel>>::new();
        for post in posts {
            let post: Arc<Post> = post.into();
            let mut owners = view.ring.owners(&post.topic);
            let parcels = by_owners.entry([owners.next(), owners.next()]).or_default();
            if parcels.last().is_none_or(Parcel::is_full) {
                parcels.push(Parcel::default());
            }
            parcels.last_mut().expect("there is one").add(post);
        }
        all(by_owners.into_values().flatten().map(|parcel| self.write(&view, parcel, terms))).await
    }

    pub async fn read(&self, query: Query) -> Result<Slice, Error> {
        let topic = query.topic.clone();
        match self.call_owner(&topic, &mut Call::Read(query)).await? {
            Body::Slice(slice) => Slice::decode(&slice[..]).map_err(|_| wrong_reply()),
            _ => Err(wrong_reply()),
        }
    }

    /// The time by each router that answers promptly.
    pub async fn clocks(&self) -> Vec<Micros> {
        let view = self.view();
        let ask = |link: &Arc<Link>| {
            let link = link.clone();
            async move { timeout(PATIENCE, link.call(&mut Call::ReadClock(ReadClock {}))).await }
        };
        let time = |answer| if let Ok(Ok(Body::Clock(time))) = answer { Some(time) } else { None };
        join_all(Vec::from_iter(view.links().map(ask))).await.into_iter().filter_map(time).collect()
    }

    /// Makes a status, drain or remove call to any router.
    pub async fn administer(&self, mut call: Call) -> Result<ClusterStatus, Error> {
        let view = self.view();
        let mut error = unreachable(&view, None);
        for link in view.links() {
            match link.call(&mut call).await {
                Ok(Body::Status(status)) => return Ok(status),
                Ok(_) => return Err(wrong_reply()),
                Err(Failure::Error(failed)) => return Err(failed),
                Err(Failure::Absent(reason)) => error = Error::unavailable(reason),
            }
        }
        Err(error)
    }

    async fn write(
        &self,
        view: &View,
        parcel: Parcel,
        terms: Terms,
    ) -> Result<Option<Micros>, Error> {
        let posts = parcel.posts;
        let call = |posts: &[Arc<Post>]| {
            Call::Write(Posts {
                posts: posts.iter().map(SentPost::new).collect(),
                terms: Some(terms),
            })
        };
        let behind = |body| if let Body::Behind(stamp) = body { Some(stamp) } else { None };
        if posts.len() > 1 {
            match try_owners(view, &posts[0].topic, &mut call(&posts)).await {
                Ok(body) => return Ok(behind(body)),
                Err(Some(Failure::Error(error))) => return Err(error),
                // The list is changing, after which these topics may not have the same routers.
                Err(_) => {}
            }
        }
        let write = |post: Arc<Post>| async move {
            self.call_owner(&post.topic, &mut call(slice::from_ref(&post))).await.map(behind)
        };
        all(posts.into_iter().map(write)).await
    }

    async fn call_owner(&self, topic: &str, call: &mut Call) -> Result<Body, Error> {
        let mut deadline = None;
        loop {
            let view = self.view();
            entities::address(call, &view.ring)?;
            let absent = match try_owners(&view, topic, call).await {
                Ok(body) => return Ok(body),
                Err(Some(Failure::Error(error))) => return Err(error),
                Err(Some(Failure::Absent(reason))) => Some(reason),
                Err(None) => None,
            };
            if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) {
                let no_link = || unreachable(&view, Some(topic));
                let error = absent.map_or_else(no_link, Error::unavailable);
                // With no link at all, each has logged why.
                if self.is_linked() {
                    NO_ROUTER.report(&error.message);
                }
                return Err(error);
            }
            let mut views = self.watch();
            let _ = timeout(RETRY_INTERVAL, views.wait_for(|now| !Arc::ptr_eq(now, &view))).await;
        }
    }
}

/// Posts that have the same routers.
#[derive(Default)]
struct Parcel {
    posts: Vec<Arc<Post>>,
    bytes: usize,
}

impl Parcel {
    fn add(&mut self, post: Arc<Post>) {
        self.bytes += memory::post(&post);
        self.posts.push(post);
    }

    fn is_full(&self) -> bool {
        self.posts.len() >= CALL_POSTS || self.bytes >= CALL_BYTES
    }
}

async fn all(
    calls: impl Iterator<Item = impl Future<Output = Result<Option<Micros>, Error>>>,
) -> Result<Option<Micros>, Error> {
    let mut calls: FuturesUnordered<_> = calls.collect();
    let mut greatest = None;
    while let Some(behind) = calls.next().await {
        greatest = greatest.max(behind?);
    }
    Ok(greatest)
}

/// An error from one router outranks the other's absence. There is neither if none is linked.
async fn try_owners(view: &View, topic: &str, call: &mut Call) -> Result<Body, Option<Failure>> {
    let (mut failed, mut absent) = (None, None);
    let is_for_shard = matches!(call, Call::Commands(_) | Call::View(_) | Call::ReadLog(_));
    for link in view.owners(topic) {
        match link.call(call).await {
            Ok(body) => {
                if !view.is_primary(topic, link) {
                    METRICS.failovers_total.inc();
                }
                return Ok(body);
            }
            Err(Failure::Error(error)) if !error.is_retryable() => {
                return Err(Some(Failure::Error(error)));
            }
            // The backup would race a router that is only busy. Each loser loads the shard again and
            // repeats its effects, which can keep both too busy for good.
            Err(Failure::Error(error)) if is_for_shard && error.retry_after_ms.is_some() => {
                return Err(Some(Failure::Error(error)));
            }
            Err(failure @ Failure::Error(_)) => failed = Some(failure),
            Err(failure @ Failure::Absent(_)) => absent = Some(failure),
        }
    }
    Err(failed.or(absent))
}

/// Names the topic's own routers if others do answer, so that it sends nobody after the wrong one.
fn unreachable(view: &View, topic: Option<&str>) -> Error {
    let topic = topic.filter(|_| view.links().next().is_some());
    let is_owner = |address: &str, topic| {
        view.ring.owners(topic).any(|owner| view.ring.member(owner).address == address)
    };
    let mut message = String::from(match topic {
        Some(_) => "neither of the topic's routers can be reached",
        None => "no router can be reached",
    });
    for (address, trouble) in &view.troubles {
        if topic.is_none_or(|topic| is_owner(address, topic)) {
            message += &format!("; {address}: {trouble}");
        }
    }
    Error::unavailable(message)
}

fn wrong_reply() -> Error {
    Error::new(Code::Internal, "a router gave a reply of the wrong kind")
}
