//! Keeps one link open to every listed router, and the view up to date.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use futures_util::future::{join, join_all};
use tidings_proto::link::{FromRouter, Hello, ToRouter, Topology, from_router::Body};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Connection, NEW_GENERATION, Routers};
use crate::{Link, LinkId, View, pipe::Pipe, view::Contact};

const REDIAL_INTERVAL: Duration = Duration::from_millis(200);

impl Routers {
    /// Runs until it is dropped, which closes the links.
    pub async fn run(self: Arc<Self>) {
        let seeds = join_all(self.seeds.iter().map(|seed| self.ask_seed(seed)));
        join(seeds, self.follow_list()).await;
    }

    async fn ask_seed(&self, address: &str) {
        let mut views = self.watch();
        while views.wait_for(|view| view.links().next().is_none()).await.is_ok() {
            if let Err(error) = self.talk_to(address, None).await {
                self.note_trouble(address, Some(error.to_string()));
            }
            sleep(REDIAL_INTERVAL).await;
        }
    }

    async fn follow_list(self: &Arc<Self>) {
        let (mut views, mut tasks) = (self.watch(), BTreeMap::new());
        loop {
            let ring = views.borrow_and_update().ring.clone();
            let mut listed = BTreeMap::new();
            for member in &ring.topology().members {
                let seat = (member.name.clone(), member.address.clone());
                let task = tasks.remove(&seat).unwrap_or_else(|| {
                    AbortOnDropHandle::new(tokio::spawn(self.clone().keep_linked(seat.clone())))
                });
                listed.insert(seat, task);
            }
            tasks = listed;
            if views.changed().await.is_err() {
                return;
            }
        }
    }

    async fn keep_linked(self: Arc<Self>, (name, address): (String, String)) {
        loop {
            if let Err(error) = self.talk_to(&address, Some(&name)).await {
                self.note_trouble(&address, Some(error.to_string()));
            }
            sleep(REDIAL_INTERVAL).await;
        }
    }

    /// Without a `name`, only learns the router list.
    async fn talk_to(&self, address: &str, name: Option<&str>) -> io::Result<()> {
        let Connection { pipe, driver } = self.dialer.dial(address).await?;
        pipe.sender.join(&self.pool);
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        self.listen(pipe, address, name).await?;
        driver.await?
    }

    async fn listen(
        &self,
        mut pipe: Pipe<ToRouter, FromRouter>,
        address: &str,
        name: Option<&str>,
    ) -> io::Result<()> {
        let (mut batch, mut linked) = (Vec::new(), None::<Linked>);
        while pipe.receiver.receive(&mut batch).await {
            let sink = self.sink.get().and_then(Weak::upgrade);
            for FromRouter { id, body } in batch.drain(..) {
                match (body, &linked) {
                    (Some(Body::Hello(hello)), None) => {
                        self.learn(hello.topology.clone().unwrap_or_default())?;
                        self.note_trouble(address, None);
                        if name != Some(&hello.name) {
                            return Ok(());
                        }
                        linked = Some(Linked::new(self, hello, &pipe));
                    }
                    (Some(Body::Refused(refused)), None) => {
                        return Err(io::Error::other(format!("it {}", refused.reason)));
                    }
                    (Some(Body::Topology(topology)), _) => self.learn(topology)?,
                    (Some(Body::Delivery(delivery)), Some(linked)) => {
                        if let Some(sink) = &sink {
                            sink.deliver(linked.link.id(), delivery);
                        }
                    }
                    (Some(Body::Finished(_)), Some(linked)) => linked.link.finish(),
                    (Some(Body::Mark(period)), Some(linked)) => linked.link.note_mark(period),
                    (Some(body), Some(linked)) => linked.link.answer(id, body),
                    _ => return Err(io::Error::other("it broke the link protocol")),
                }
                // A long batch must not keep the connections that it fills from writing. Callers
                // who have their answers then work while the rest are answered.
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    fn learn(&self, topology: Topology) -> io::Result<()> {
        if *self.generation.get_or_init(|| topology.generation) != topology.generation {
            self.outdated.cancel();
            return Err(io::Error::other(NEW_GENERATION));
        }
        self.view.send_if_modified(|view| {
            // With no link left, an older list may be that of a keyspace put back from a snapshot.
            let afresh = view.links().next().is_none() && topology != *view.ring.topology();
            let adopt = afresh || topology.version > view.version();
            if adopt {
                Arc::make_mut(view).adopt(topology);
            }
            adopt
        });
        Ok(())
    }

    /// The process is about to stop its own router, so a link that is lost is no news.
    pub fn expect_end(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    /// Logs a trouble once, and its end.
    fn note_trouble(&self, address: &str, trouble: Option<String>) {
        self.view.send_if_modified(|view| {
            if view.troubles.get(address) != trouble.as_ref() {
                let troubles = &mut Arc::make_mut(view).troubles;
                let is_news = self.flapping.lock().is_news(address, Instant::now());
                if let Some(trouble) = trouble {
                    if is_news && !self.is_ending.load(Ordering::Relaxed) {
                        tracing::warn!("no link to the router at {address}: {trouble}");
                    }
                    troubles.insert(address.to_owned(), trouble);
                } else {
                    if is_news {
                        tracing::info!("the router at {address} answers");
                    }
                    troubles.remove(address);
                }
            }
            // Nothing that watchers act on has changed.
            false
        });
    }
}

/// A link's place in the view, which it gives up when dropped.
struct Linked<'a> {
    routers: &'a Routers,
    name: String,
    link: Arc<Link>,
    settle: Duration,
}

impl<'a> Linked<'a> {
    fn new(routers: &'a Routers, hello: Hello, pipe: &Pipe<ToRouter, FromRouter>) -> Self {
        tracing::debug!(router = hello.name, epoch = hello.epoch, "linked");
        let id = LinkId(routers.last_link.fetch_add(1, Ordering::Relaxed));
        let link = Link::new(id, hello.name.clone(), hello.epoch, pipe.sender.clone());
        // If it has only just started, the process that it replaces may have writes under way.
        let unsettled =
            Duration::from_millis(hello.settle_ms.saturating_sub(hello.uptime_ms).into());
        let contact = Contact { link: Some(link.clone()), settles_at: Instant::now() + unsettled };
        routers.view.send_modify(|view| {
            Arc::make_mut(view).contacts.insert(hello.name.clone(), contact);
        });
        Self {
            routers,
            name: hello.name,
            link,
            settle: Duration::from_millis(hello.settle_ms.into()),
        }
    }
}

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.link.close();
        self.routers.view.send_modify(|view| {
            let View { contacts, .. } = Arc::make_mut(view);
            let ours = |contact: &&mut Contact| {
                contact.link.as_ref().is_some_and(|link| link.id() == self.link.id())
            };
            if let Some(contact) = contacts.get_mut(&self.name).filter(ours) {
                *contact = Contact { link: None, settles_at: Instant::now() + self.settle };
            }
        });
    }
}
