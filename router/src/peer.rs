//! Serving one link from a proxy or an API server.

use std::sync::Arc;

use tidings_link::{
    pipe::{Pipe, Receiver, Sender},
    watch,
};
use tidings_proto::{
    Error,
    link::{
        Done, FromRouter, Hello, Refused, Takeover, ToRouter, from_router::Body, to_router::Call,
    },
    millis,
};

use crate::{
    Router,
    admin::Change,
    followers::{Registrations, reread},
    standing::{NO_LEASE, Part, Standing},
};

#[derive(Clone)]
pub(crate) struct Peer {
    pub id: u64,
    pub sender: Sender<FromRouter>,
}

impl Peer {
    pub fn reply(&self, id: u64, body: Body) {
        self.sender.send(FromRouter { id, body: Some(body) });
    }

    pub fn refuse(&self, id: u64, reason: &str) {
        self.reply(id, Body::Refused(Refused { reason: reason.into() }));
    }
}

impl Router {
    /// Serves an authenticated link until it closes, the lease is lost or the router stops.
    pub(crate) async fn serve(self: Arc<Self>, pipe: Pipe<FromRouter, ToRouter>) {
        let mut registrations = Registrations::new(&self.followers, pipe.sender);
        let peer = registrations.peer.clone();
        let mut standing = self.standing.subscribe();
        let hello = self.hello(&standing.borrow_and_update());
        match hello {
            None => peer.refuse(0, NO_LEASE),
            Some(hello) => {
                peer.reply(0, Body::Hello(hello));
                tokio::select! {
                    biased;
                    () = announce(&peer, standing) => {}
                    () = self.stopped.cancelled() => {}
                    () = self.take_calls(&peer, pipe.receiver, &mut registrations) => {}
                }
            }
        }
    }

    fn hello(&self, standing: &Standing) -> Option<Hello> {
        standing.has_lease().then(|| Hello {
            name: self.me.name.clone(),
            epoch: self.me.epoch,
            topology: Some(standing.ring.topology().clone()),
            settle_ms: millis(self.store.settle_time()),
            uptime_ms: millis(self.started.elapsed()),
        })
    }

    async fn take_calls(
        self: &Arc<Self>,
        peer: &Peer,
        mut receiver: Receiver<ToRouter>,
        registrations: &mut Registrations<'_>,
    ) {
        let mut batch = Vec::new();
        let mut failed_takeover = None;
        while receiver.receive(&mut batch).await {
            for ToRouter { id, call } in batch.drain(..) {
                match call {
                    Some(Call::Write(call)) => self.write(peer, id, call),
                    Some(Call::ReadClock(_)) => {
                        // Every proxy and API server asks each second, and no router does.
                        self.followers.note_server(peer);
                        peer.reply(id, Body::Clock(self.clock.now()));
                    }
                    Some(Call::Read(query)) => self.read(peer, id, query),
                    Some(Call::List(query)) => self.list(peer, id, query),
                    Some(Call::View(query)) => self.view(peer, id, query),
                    Some(Call::ReadLog(query)) => self.read_log(peer, id, query),
                    Some(Call::Commands(commands)) => self.command(peer, id, commands),
                    Some(Call::Register(topic)) => match registrations.add(&topic) {
                        Ok(()) => peer.reply(id, Body::Done(Done {})),
                        Err(error) => peer.reply(id, Body::Error(error)),
                    },
                    Some(Call::TakeOver(call)) => match registrations.add(&call.topic) {
                        Ok(()) if self.has_missed_nothing(&call).await => {}
                        Ok(()) => peer.reply(0, Body::Delivery(reread(&call.topic))),
                        Err(error) => failed_takeover = Some(error),
                    },
                    Some(Call::Release(topic)) => {
                        // Asked first, since a stranger delivers its last writes to every link.
                        if self.standing.borrow().part_in(&topic) != Part::Stranger {
                            peer.reply(0, Body::Delivery(reread(&topic)));
                        }
                        registrations.remove(&topic);
                    }
                    Some(Call::Confirm(done)) => {
                        peer.reply(
                            id,
                            failed_takeover.take().map_or(Body::Done(done), Body::Error),
                        );
                    }
                    Some(Call::Unregister(topic)) => registrations.remove(&topic),
                    Some(Call::Intend(intended)) => match self.records.hear(intended) {
                        true => peer.reply(id, Body::Done(Done {})),
                        false => peer.refuse(id, "has heard from the caller's successor"),
                    },
                    Some(Call::Recall(epoch)) => match self.records.take(epoch) {
                        Some(record) => peer.reply(id, Body::Record(record)),
                        None => peer.refuse(id, "has no record of that router"),
                    },
                    Some(Call::FollowsList(list)) => self.followers.note_following(peer, list),
                    Some(Call::Status(_)) => {
                        peer.reply(id, Body::Status(self.standing.borrow().status.clone()))
                    }
                    Some(Call::Drain(router)) => {
                        self.administer(peer, id, Change::Drain, router.name)
                    }
                    Some(Call::Remove(router)) => {
                        self.administer(peer, id, Change::Remove, router.name)
                    }
                    None => peer.reply(
                        id,
                        Body::Error(Error::invalid("this router does not know the call")),
                    ),
                }
            }
        }
    }

    /// Ask once the topic is registered.
    async fn has_missed_nothing(&self, Takeover { topic, since, lost }: &Takeover) -> bool {
        self.followers.is_untouched_since(topic, *since)
            && match lost {
                Some(mark) => self.had_delivered(topic, *mark).await,
                None => true,
            }
    }
}

/// Passes on each new router list. Returns when the lease is lost: the router can then no longer
/// tell the peer that it is behind, so the link must end.
async fn announce(peer: &Peer, mut standing: watch::Receiver<Standing>) {
    while standing.changed().await.is_ok() {
        let standing = standing.borrow_and_update();
        if standing.has_finished {
            peer.reply(0, Body::Finished(Done {}));
        }
        peer.reply(0, Body::Topology(standing.ring.topology().clone()));
        if !standing.has_lease() {
            return;
        }
    }
}
