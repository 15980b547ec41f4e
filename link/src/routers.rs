//! The routers as one service: posts and reads go to a topic's primary, then to its backup.

mod linking;

use std::{
    io,
    sync::{Arc, OnceLock, Weak, atomic::AtomicU64},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use prost::Message;
use tidings_metrics::METRICS;
use tidings_proto::{
    ClusterStatus, Code, Error,
    link::{
        Delivery, FromRouter, Operations, Post, Query, Slice, ToRouter, from_router::Body,
        to_router::Call,
    },
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::{LinkId, View, link::Failure, pipe::Pipe, watch};

/// How long a call waits for the cluster to change when no router will take it.
const PATIENCE: Duration = Duration::from_secs(1);

/// How often it asks again meanwhile, since a router may just not have read the list yet.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Why a process ends: nothing that it holds in memory is true of the new store.
pub const NEW_GENERATION: &str =
    "the store has been restored or replaced since this process started; start it again";

pub struct Routers {
    dialer: Box<dyn Dialer>,
    /// Addresses to ask for the router list while no router is linked.
    seeds: Vec<String>,
    view: watch::Sender<Arc<View>>,
    sink: OnceLock<Weak<dyn Sink>>,
    last_link: AtomicU64,
    /// Of the first store that it linked to. It links to no other.
    generation: OnceLock<u64>,
    outdated: CancellationToken,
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
            generation: OnceLock::new(),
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
        let write = |post: Post| async move {
            self.call_owner(&post.topic, Call::Write(post.encode_to_vec().into())).await
        };
        let mut writes: FuturesUnordered<_> = posts.into_iter().map(write).collect();
        while let Some(result) = writes.next().await {
            result?;
        }
        Ok(())
    }

    pub async fn read(&self, query: Query) -> Result<Slice, Error> {
        match self.call_owner(&query.topic, Call::Read(query.clone())).await? {
            Body::Slice(slice) => Ok(slice),
            _ => Err(wrong_reply()),
        }
    }

    /// One answer for each operation. After an error, any of them may have been applied.
    pub async fn operate(&self, operations: Operations) -> Result<Vec<Bytes>, Error> {
        let (journal, count) = (operations.journal.clone(), operations.bodies.len());
        match self.call_owner(&journal, Call::Operate(operations)).await? {
            Body::Answers(answers) if answers.bodies.len() == count => Ok(answers.bodies),
            _ => Err(wrong_reply()),
        }
    }

    /// Makes a status, drain or remove call to any router.
    pub async fn administer(&self, call: Call) -> Result<ClusterStatus, Error> {
        let view = self.view();
        let mut error = unreachable(&view, None);
        for link in view.links() {
            match link.call(call.clone()).await {
                Ok(Body::Status(status)) => return Ok(status),
                Ok(_) => return Err(wrong_reply()),
                Err(Failure::Error(failed)) => return Err(failed),
                Err(Failure::Absent(reason)) => error = Error::unavailable(reason),
            }
        }
        Err(error)
    }

    async fn call_owner(&self, topic: &str, call: Call) -> Result<Body, Error> {
        let mut deadline = None;
        loop {
            let view = self.view();
            let (mut failed, mut absent) = (None, None);
            for link in view.owners(topic) {
                match link.call(call.clone()).await {
                    Ok(body) => {
                        if !view.is_primary(topic, link) {
                            METRICS.failovers_total.inc();
                        }
                        return Ok(body);
                    }
                    Err(Failure::Error(error)) if !error.is_retryable() => return Err(error),
                    Err(Failure::Error(error)) => failed = Some(error),
                    Err(Failure::Absent(reason)) => absent = Some(reason),
                }
            }
            if let Some(error) = failed {
                return Err(error);
            } else if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) {
                let no_link = || unreachable(&view, Some(topic));
                return Err(absent.map_or_else(no_link, Error::unavailable));
            }
            let mut views = self.watch();
            let _ = timeout(RETRY_INTERVAL, views.wait_for(|now| !Arc::ptr_eq(now, &view))).await;
        }
    }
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
