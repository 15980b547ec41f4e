//! One client's commands, whatever the transport. Replies go to its outbox.

mod declined;
mod jobs;
mod resumption;
mod signing_in;
mod subscriptions;
mod watches;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tidings_metrics::{Charge, Reservation};
use tidings_proto::{
    ClientFrame, Code, Error, Micros, Pong, Renewed, Unsubscribed, check_name,
    client_frame::Command, millis, server_frame::Body,
};

pub(crate) use self::{
    jobs::{Job, JobKind},
    signing_in::SignedIn,
};
use self::{resumption::Resumption, subscriptions::Subscriptions, watches::Watches};
use crate::{
    Player, Proxy,
    decode::{Unreadable, decode},
    frame::Format,
    outbox::Outbox,
    port::{Turns, run_aside},
    rates::Caller,
};

/// What a topic counts for while it awaits `resume`.
const RESUMING_BYTES: usize = 192;

pub(crate) struct Session {
    proxy: Arc<Proxy>,
    outbox: Arc<Outbox>,
    _seat: Reservation,
    player: Box<dyn Player>,
    caller: Caller,
    /// The length of the token in force, whose grants are kept.
    token_bytes: usize,
    watches: Watches,
    subscriptions: Subscriptions,
    resumption: Option<Box<Resumption>>,
}

impl Session {
    /// An error closes the connection.
    pub fn handle(&mut self, frame: &[u8], format: Format) -> Result<Option<Job>, Error> {
        self.check_token()?;
        self.review_rights()?;
        let mut charge = self.outbox.holder.charge(0);
        let decoded =
            run_aside(frame.len(), || decode(frame, format, &self.proxy.limits, Some(&mut charge)));
        let (id, result) = match decoded {
            Ok(ClientFrame { id, command: Some(command) }) => {
                (id, run_aside(frame.len(), || self.carry_out(id, command, charge)))
            }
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

    /// What it holds beyond its seat.
    pub fn bytes(&self) -> usize {
        let resuming = self.resumption.as_ref().map_or(0, |resumption| resumption.len());
        self.subscriptions.bytes() + resuming * RESUMING_BYTES + self.token_bytes
    }

    /// With the taker that it is.
    pub fn input_turns(&self) -> (&Arc<Turns>, u64) {
        (&self.proxy.connections.entrance.input_turns, self.caller.player.0)
    }

    pub fn outbox(&self) -> &Arc<Outbox> {
        &self.outbox
    }

    pub fn heartbeat(&self) -> Duration {
        self.proxy.settings.heartbeat
    }

    pub fn frame_timeout(&self) -> Duration {
        self.proxy.settings.frame_timeout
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

    /// `charge` is for the decoded command.
    fn carry_out(
        &mut self,
        id: u32,
        command: Command,
        charge: Charge,
    ) -> Result<Option<Job>, Error> {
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
            command => return self.start_job(id, command, charge).map(Some),
        };
        self.reply(id, Ok(body));
        Ok(None)
    }

    fn renew(&mut self, token: &str) -> Result<Body, Error> {
        self.player.renew(token)?;
        self.token_bytes = token.len();
        self.match_rights(BTreeMap::new());
        Ok(Body::Renewed(Renewed { expires_in_ms: millis(self.token_life()) }))
    }

    fn reply(&self, id: u32, result: Result<Body, Error>) {
        self.outbox.reply(id, result.unwrap_or_else(Body::Error));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // All at once, which spares each subscription a search for its own.
        self.outbox.cancel_call_backs();
        self.proxy.connections.remove(self.caller.player, &self.outbox);
    }
}

fn no_command() -> Error {
    Error::invalid("the frame holds no command that this server knows")
}
