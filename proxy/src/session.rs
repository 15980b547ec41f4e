//! One client's commands, whatever the transport. Replies go to its outbox.

mod resumption;
mod subscriptions;
mod watches;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tidings_metrics::Budget;
use tidings_proto::{
    ClientFrame, Code, Connected, Error, Micros, Pong, Renewed, Unsubscribed, check_name,
    client_frame::Command, connect::Mode, millis, server_frame::Body,
};
use tokio::time::{Instant, timeout};

use self::{resumption::Resumption, subscriptions::Subscriptions, watches::Watches};
use crate::{
    Player, Proxy,
    connections::stopping,
    decode::{Unreadable, decode},
    frame::{Format, Frame},
    outbox::Outbox,
    rates::Caller,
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
    slot: usize,
    player: Box<dyn Player>,
    caller: Caller,
    watches: Watches,
    subscriptions: Subscriptions,
    resumption: Option<Box<Resumption>>,
}

impl Session {
    /// Answers a connection's first frame, once admission allows.
    pub async fn open(
        proxy: Arc<Proxy>,
        outbox: Arc<Outbox>,
        first: &[u8],
        from: IpAddr,
    ) -> Result<Self, Unreadable> {
        let ClientFrame { id, command } = decode(first, outbox.format(), &proxy.limits)?;
        let refused = |error| Unreadable { id, error };
        let Some(Command::Connect(connect)) = command else {
            return Err(refused(Error::new(
                Code::Unauthenticated,
                "the first frame must be connect",
            )));
        };
        let now = proxy.clock.now();
        proxy.rates.admit_address(from, now).map_err(refused)?;
        let mut player = proxy.rules.authenticate(&connect).map_err(refused)?;
        let caller = proxy.rates.admit_player(player.id(), from, now).map_err(refused)?;
        let busy =
            || refused(Budget::Admissions.shed("too many clients are connecting; try again"));
        let wait = proxy.admission.book(Instant::now()).ok_or_else(busy)?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let loading = Watches::load(&proxy, &outbox, &mut *player);
        let loading = timeout(proxy.settings.connect_timeout, loading);
        let watches = match proxy.connections.draining.run_until_cancelled(loading).await {
            Some(Ok(watches)) => watches,
            Some(Err(_)) => {
                Err(Error::unavailable("the player's rights could not be read in time"))
            }
            None => Err(stopping()),
        };
        let watches = watches.map_err(refused)?;
        let slot = proxy.connections.add(outbox.clone()).map_err(refused)?;
        player.arrive();
        let (subscriptions, resumption) = Default::default();
        let mut session =
            Self { proxy, outbox, slot, player, caller, watches, subscriptions, resumption };
        let connected = Connected {
            player: session.player.id().to_owned(),
            expires_in_ms: millis(session.token_life()),
            heartbeat_ms: millis(session.proxy.settings.heartbeat),
        };
        session.reply(id, Ok(Body::Connected(connected)));
        if connect.mode() == Mode::Automatic {
            session.begin_following(Vec::new());
        }
        Ok(session)
    }

    /// An error closes the connection.
    pub fn handle(&mut self, frame: &[u8], format: Format) -> Result<Option<Job>, Error> {
        self.check_token()?;
        self.review_rights()?;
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

    /// Call this whenever the connection wakes, before it sends. An error closes the connection.
    pub fn review_rights(&mut self) -> Result<(), Error> {
        if self.outbox.take_alert() {
            if self.watches.review(&self.proxy, &self.outbox, &mut *self.player)? {
                self.match_rights(BTreeMap::new());
            }
            self.answer_resume_if_loaded();
        }
        Ok(())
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
        // These keep a connection alive and in step. The one `follow` is part of its `connect`.
        let is_free = matches!(command, Command::Ping(_) | Command::Unsubscribe(_))
            || (matches!(command, Command::Follow(_)) && !self.subscriptions.is_following);
        if !is_free {
            self.proxy.rates.admit_command(&mut self.caller, self.proxy.clock.now())?;
        }
        let body = match command {
            Command::Connect(_) => {
                return Err(Error::invalid("already connected; use renew for a new token"));
            }
            Command::Ping(_) => Body::Pong(Pong {}),
            Command::Renew(renew) => self.renew(&renew.token)?,
            Command::Subscribe(subscribe) => return self.subscribe(id, subscribe).map(|()| None),
            Command::Follow(follow) => return self.follow(id, follow).map(|()| None),
            Command::Resume(resume) => return self.resume(id, &resume).map(|()| None),
            Command::Unsubscribe(unsubscribe) => {
                check_name("topic", &unsubscribe.topic, &self.proxy.limits)?;
                self.unsubscribe(&unsubscribe.topic);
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

    fn renew(&mut self, token: &str) -> Result<Body, Error> {
        self.player.renew(token)?;
        self.match_rights(BTreeMap::new());
        Ok(Body::Renewed(Renewed { expires_in_ms: millis(self.token_life()) }))
    }

    fn reply(&self, id: u32, result: Result<Body, Error>) {
        self.outbox.push(Frame::reply(id, result.unwrap_or_else(Body::Error)));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // All at once, which spares each subscription a search for its own.
        self.outbox.cancel_call_backs();
        self.proxy.connections.remove(self.slot);
    }
}

fn no_command() -> Error {
    Error::invalid("the frame holds no command that this server knows")
}
