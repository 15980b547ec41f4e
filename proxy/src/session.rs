//! One client's commands, whatever the transport. Replies go to its outbox.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tidings_proto::{
    ClientFrame, Code, Connected, Error, Micros, Pong, Renewed, Subscribe, Unsubscribed,
    check_name, client_frame::Command, server_frame::Body,
};
use tokio::time::Instant;

use crate::{
    Player, Proxy,
    decode::{Unreadable, decode},
    frame::{Format, Frame},
    outbox::Outbox,
    topic::{Request, Slot, Topic},
};

/// A command under way.
pub(crate) struct Job {
    /// It belongs in the outbox.
    pub reply: BoxFuture<'static, Frame>,
    /// The reply may be as large as a page, however small the command.
    pub is_read: bool,
}

pub(crate) struct Session {
    proxy: Arc<Proxy>,
    outbox: Arc<Outbox>,
    /// Its place among the proxy's connections.
    seat: usize,
    player: Box<dyn Player>,
    subscriptions: BTreeMap<Arc<str>, (Arc<Topic>, Slot)>,
}

impl Session {
    /// Answers a connection's first frame, once admission allows.
    pub async fn open(
        proxy: Arc<Proxy>,
        outbox: Arc<Outbox>,
        first: &[u8],
    ) -> Result<Self, Unreadable> {
        let ClientFrame { id, command } = decode(first, outbox.format(), &proxy.limits)?;
        let refused = |error| Unreadable { id, error };
        let Some(Command::Connect(connect)) = command else {
            return Err(refused(Error::new(
                Code::Unauthenticated,
                "the first frame must be connect",
            )));
        };
        let player = proxy.rules.authenticate(&connect.token).map_err(refused)?;
        let busy = || refused(Error::unavailable("too many clients are connecting; try again"));
        let wait = proxy.admission.book(Instant::now()).ok_or_else(busy)?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let seat = proxy.connections.add(outbox.clone()).map_err(refused)?;
        let session = Self { proxy, outbox, seat, player, subscriptions: BTreeMap::new() };
        let connected = Connected {
            player: session.player.id().to_owned(),
            expires_in_ms: millis(session.token_life()),
            heartbeat_ms: millis(session.proxy.settings.heartbeat),
        };
        session.reply(id, Ok(Body::Connected(connected)));
        Ok(session)
    }

    /// An error closes the connection.
    pub fn handle(&mut self, frame: &[u8], format: Format) -> Result<Option<Job>, Error> {
        self.check_token()?;
        let (id, result) = match decode(frame, format, &self.proxy.limits) {
            Ok(ClientFrame { id, command: Some(command) }) => (id, self.carry_out(id, command)),
            Ok(ClientFrame { id: 0, command: None }) => return Err(no_command()),
            Ok(ClientFrame { id, command: None }) => (id, Err(no_command())),
            Err(Unreadable { id: 0, error }) => return Err(error),
            Err(Unreadable { id, error }) => (id, Err(error)),
        };
        Ok(result.unwrap_or_else(|error| {
            self.reply(id, Err(error));
            None
        }))
    }

    /// Call this when the outbox asks for it.
    pub fn catch_up(&mut self, topic: &Topic) {
        let Some((topic, slot)) = self.subscriptions.get(&topic.name) else { return };
        let (name, result) = (topic.name.clone(), topic.lock().catch_up(*slot));
        if let Err(error) = result {
            self.end_subscription(&name, error);
        }
    }

    pub fn expires_at(&self) -> Micros {
        self.player.expires_at()
    }

    pub fn token_life(&self) -> Duration {
        Duration::from_micros(self.player.expires_at().saturating_sub(self.proxy.clock.now()))
    }

    pub fn check_token(&self) -> Result<(), Error> {
        if self.token_life().is_zero() {
            return Err(Error::new(Code::TokenExpired, "the token has expired"));
        }
        Ok(())
    }

    fn carry_out(&mut self, id: u32, command: Command) -> Result<Option<Job>, Error> {
        let body = match command {
            Command::Connect(_) => {
                return Err(Error::invalid("already connected; use renew for a new token"));
            }
            Command::Ping(_) => Body::Pong(Pong {}),
            Command::Renew(renew) => self.renew(&renew.token)?,
            Command::Subscribe(subscribe) => return self.subscribe(id, subscribe).map(|()| None),
            Command::Unsubscribe(unsubscribe) => {
                check_name("topic", &unsubscribe.topic, &self.proxy.limits)?;
                self.withdraw(&unsubscribe.topic);
                Body::Unsubscribed(Unsubscribed {
                    topic: unsubscribe.topic,
                    reason: "requested".into(),
                    code: None,
                })
            }
            command => {
                let is_read = matches!(command, Command::Read(_) | Command::ReadBoard(_));
                let body = self.player.start(command)?.map(|body| body.unwrap_or_else(Body::Error));
                let reply = body.map(move |body| Frame::reply(id, body)).boxed();
                return Ok(Some(Job { reply, is_read }));
            }
        };
        self.reply(id, Ok(body));
        Ok(None)
    }

    fn subscribe(&mut self, id: u32, Subscribe { topic, version }: Subscribe) -> Result<(), Error> {
        check_name("topic", &topic, &self.proxy.limits)?;
        self.player.check_read(&topic)?;
        self.withdraw(&topic);
        let limit = self.proxy.limits.subscriptions;
        if self.subscriptions.len() >= limit {
            return Err(Error::limit(format!("a connection may have {limit} subscriptions")));
        }
        let window = self.proxy.rules.window(&topic);
        let (topic, slot) =
            self.proxy.topics.subscribe(&topic, window, &self.outbox, Request { id, version })?;
        self.subscriptions.insert(topic.name.clone(), (topic, slot));
        Ok(())
    }

    fn renew(&mut self, token: &str) -> Result<Body, Error> {
        let player = self.proxy.rules.authenticate(token)?;
        if player.id() != self.player.id() {
            return Err(Error::new(Code::PermissionDenied, "the new token is for another player"));
        }
        self.player = player;
        let denial = |name: &Arc<str>| Some((name.clone(), self.player.check_read(name).err()?));
        for (name, error) in self.subscriptions.keys().filter_map(denial).collect::<Vec<_>>() {
            self.end_subscription(&name, error);
        }
        Ok(Body::Renewed(Renewed { expires_in_ms: millis(self.token_life()) }))
    }

    /// Ends a subscription at the client's wish.
    fn withdraw(&mut self, name: &str) {
        if let Some(id) = self.remove(name) {
            self.reply(
                id,
                Err(Error::unavailable("a later command for this topic took its place")),
            );
        }
    }

    /// Ends a subscription against the client's wish.
    fn end_subscription(&mut self, name: &str, error: Error) {
        match self.remove(name) {
            Some(id) => self.reply(id, Err(error)),
            None => {
                let notice = Unsubscribed {
                    topic: name.into(),
                    code: Some(error.code),
                    reason: error.message,
                };
                self.reply(0, Ok(Body::Unsubscribed(notice)));
            }
        }
    }

    /// Returns the id of its `subscribe` command if that has not been answered.
    fn remove(&mut self, name: &str) -> Option<u32> {
        let (topic, slot) = self.subscriptions.remove(name)?;
        topic.lock().unsubscribe(slot)
    }

    fn reply(&self, id: u32, result: Result<Body, Error>) {
        self.outbox.push(Frame::reply(id, result.unwrap_or_else(Body::Error)));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // All at once, which spares each subscription a search for its own.
        self.outbox.cancel_call_backs();
        for (topic, slot) in self.subscriptions.values() {
            topic.lock().unsubscribe(*slot);
        }
        self.proxy.connections.remove(self.seat);
    }
}

fn no_command() -> Error {
    Error::invalid("the frame holds no command that this server knows")
}

fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
