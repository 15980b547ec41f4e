//! Bugs planted at the product's seams, to show that the checks can fail.

mod commands;
mod steps;

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use tidings_link::{
    Connection, Dialer, Ring,
    pipe::{self, Pipe},
};
use tidings_proto::link::{
    Done, FromRouter, Post, Query, Refused, Slice, Takeover, ToRouter, from_router::Body,
    to_router::Call,
};
use tidings_store::{Store, StoreError};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::commands::commands;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Bug {
    /// Routers fan out, and acknowledge, without waiting for the store.
    FanOutBeforeWrite,
    /// Proxies register again with a restarted router, but do not read again.
    NoRefreshAfterNewEpoch,
    /// Proxies register only with a topic's primary.
    NoRegistrationAtBackup,
    /// Proxies do not read again once a dead router's last writes have had time to land.
    NoReadAfterSettling,
    /// A router that takes a topic over forgets that it has already written it.
    ForgottenDoubt,
    /// A witness forgets the topics that it is told of, so none is in doubt after a crash.
    ForgetfulWitness,
    /// Routers answer reads of a journal from memory, without asking whether its head has moved.
    NoHeadCheckOnReads,
    /// Commands lose their guard, so a stalled router applies one that its backup has long applied.
    LateReplay,
    /// Routers count one call of effects in twenty as done, and never send it.
    DroppedEffect,
    /// One commit in five reaches its part as a release.
    LostCommit,
    /// A guard holds a change without checking its requirements.
    DroppedRequirement,
    /// A change is posted as soon as it is held.
    PostedWhenHeld,
    /// Routers count one plain post in five as recorded in the change feed, and never record it.
    UnrecordedPost,
}

type Link = Connection<ToRouter, FromRouter>;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) fn store(bug: Option<Bug>, store: Arc<dyn Store>) -> Arc<dyn Store> {
    if bug == Some(Bug::FanOutBeforeWrite) { Arc::new(WriteBehind(store)) } else { store }
}

/// For a proxy.
pub(crate) fn dialer(bug: Option<Bug>, dialer: impl Dialer) -> impl Dialer {
    FilteringDialer { bug, dialer: Arc::new(dialer) }
}

struct WriteBehind(Arc<dyn Store>);

#[async_trait]
impl Store for WriteBehind {
    async fn write(&self, post: Arc<Post>) -> Result<(), StoreError> {
        let store = self.0.clone();
        tokio::spawn(async move {
            while store.write(post.clone()).await.is_err() {
                sleep(RETRY_INTERVAL).await;
            }
        });
        Ok(())
    }

    async fn read(&self, query: &Query) -> Result<Slice, StoreError> {
        self.0.read(query).await
    }

    fn settle_time(&self) -> Duration {
        self.0.settle_time()
    }
}

struct FilteringDialer {
    bug: Option<Bug>,
    dialer: Arc<dyn Dialer>,
}

#[async_trait]
impl Dialer for FilteringDialer {
    async fn dial(&self, address: &str) -> io::Result<Link> {
        let link = self.dialer.dial(address).await?;
        let Some(
            bug @ (Bug::NoRefreshAfterNewEpoch
            | Bug::NoRegistrationAtBackup
            | Bug::NoReadAfterSettling
            | Bug::ForgottenDoubt),
        ) = self.bug
        else {
            return Ok(link);
        };
        let (pipe, proxy) = pipe::pair(usize::MAX);
        let filter = Filter {
            bug,
            router: address.to_owned(),
            epoch: None,
            ring: Ring::default(),
            proxy,
            wanted: BTreeSet::new(),
            unanswered: BTreeSet::new(),
        };
        Ok(Connection { pipe, driver: filter.run(link, self.dialer.clone()).map(Ok).boxed() })
    }
}

/// Stands between a proxy and its link to one router.
struct Filter {
    bug: Bug,
    router: String,
    epoch: Option<u64>,
    ring: Ring,
    proxy: Pipe<FromRouter, ToRouter>,
    /// The topics that the proxy believes it has registered here.
    wanted: BTreeSet<String>,
    unanswered: BTreeSet<u64>,
}

impl Filter {
    async fn run(mut self, link: Link, dialer: Arc<dyn Dialer>) {
        self.relay(link).await;
        // The proxy is kept from learning that the link was lost, if the router soon restarts.
        let mut attempts = if self.bug == Bug::NoRefreshAfterNewEpoch { 0..8 } else { 0..0 };
        while attempts.next().is_some() && self.epoch.is_some() && !self.proxy.sender.is_closed() {
            for id in std::mem::take(&mut self.unanswered) {
                self.answer(id, Body::Refused(Refused { reason: "is restarting".into() }));
            }
            sleep(RETRY_INTERVAL).await;
            if let Ok(link) = dialer.dial(&self.router).await {
                self.relay(link).await;
            }
        }
    }

    async fn relay(&mut self, Connection { mut pipe, driver }: Link) {
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let (mut calls, mut messages) = (Vec::new(), Vec::new());
        while tokio::select! {
            biased;
            open = pipe.receiver.receive(&mut messages) => open,
            open = self.proxy.receiver.receive(&mut calls) => open,
        } {
            for message in messages.drain(..) {
                if self.pass_to_proxy(message) {
                    for topic in self.wanted.iter().filter(|topic| self.registers(topic)) {
                        let call = Some(Call::Register(topic.clone()));
                        pipe.sender.send(ToRouter { id: 0, call });
                    }
                }
            }
            for mut message in calls.drain(..) {
                if let (Bug::ForgottenDoubt, Some(Call::TakeOver(call))) =
                    (self.bug, &mut message.call)
                {
                    call.since = u64::MAX;
                }
                if self.lets_pass(&message) {
                    pipe.sender.send(message);
                }
            }
        }
    }

    /// Says whether registrations may be missing at the router now.
    fn pass_to_proxy(&mut self, mut message: FromRouter) -> bool {
        self.unanswered.remove(&message.id);
        let topology = match &mut message.body {
            Some(Body::Hello(hello)) => {
                if self.bug == Bug::NoReadAfterSettling {
                    hello.settle_ms = 0;
                }
                let topology = hello.topology.clone().unwrap_or_default();
                match self.epoch.replace(hello.epoch) {
                    None => {}
                    Some(epoch) if epoch == hello.epoch => self.proxy.sender.close(),
                    Some(_) => message.body = Some(Body::Topology(topology.clone())),
                }
                Some(topology)
            }
            Some(Body::Topology(topology)) => Some(topology.clone()),
            // Or the proxy would notice the new epoch by its numbers.
            Some(Body::Delivery(delivery)) if self.bug == Bug::NoRefreshAfterNewEpoch => {
                delivery.seq = 0;
                None
            }
            _ => None,
        };
        if !self.proxy.sender.is_closed() {
            self.proxy.sender.send(message);
        }
        topology.map(|topology| self.ring = Ring::new(topology)).is_some()
    }

    fn lets_pass(&mut self, message: &ToRouter) -> bool {
        match &message.call {
            Some(Call::Register(topic) | Call::TakeOver(Takeover { topic, .. })) => {
                self.wanted.insert(topic.clone());
                if !self.registers(topic) {
                    self.answer(message.id, Body::Done(Done {}));
                    return false;
                }
            }
            Some(Call::Unregister(topic) | Call::Release(topic)) => _ = self.wanted.remove(topic),
            _ => {}
        }
        self.unanswered.insert(message.id);
        true
    }

    fn registers(&self, topic: &str) -> bool {
        let backup = self.ring.owners(topic).nth(1).map(|seat| &self.ring.member(seat).name);
        self.bug != Bug::NoRegistrationAtBackup || backup != Some(&self.router)
    }

    fn answer(&self, id: u64, body: Body) {
        self.proxy.sender.send(FromRouter { id, body: Some(body) });
    }
}
