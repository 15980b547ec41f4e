//! A client's protocol logic, free of I/O and of any one transport.
//!
//! After each input, call [`Session::tick`] and carry out every [`Action`] that
//! [`Session::poll_action`] gives. Send what [`Session::poll_transmit`] gives whenever the
//! transport has room, and tick again at [`Session::deadline`]. Frames are made only when asked
//! for, so a stuck transport queues nothing.

mod calls;
mod connection;
mod credential;
mod queue;
#[cfg(test)]
mod tests;
mod topics;

use std::{collections::VecDeque, time::Duration};

use tidings_proto::{Error, Event, client_frame::Command, server_frame::Body};
use tokio::{sync::oneshot, time::Instant};

use self::{
    calls::Calls, connection::Phase, credential::Credential, queue::EventQueue, topics::Topics,
};
use super::{ClientEvent, ClientOptions, PostError, TopicCopy};
use crate::backoff::Backoff;

pub(super) type Reply<T, E = Error> = oneshot::Sender<Result<T, E>>;

pub(super) struct Session {
    phase: Phase,
    topics: Topics,
    calls: Calls,
    credential: Credential,
    events: EventQueue,
    actions: VecDeque<Action>,
    backoff: Backoff,
    connect_timeout: Duration,
    is_bare: bool,
    device: String,
    /// As of the latest admission.
    player: Option<String>,
    /// Never reset, so that a reply from an earlier connection matches nothing.
    last_id: u32,
    /// The latest `Connected` or `Disconnected`.
    status: Option<ClientEvent>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Answer with [`Session::token_fetched`].
    FetchToken,
    /// Answer with [`Session::opened`] or [`Session::lost`].
    Dial,
    /// Drop the transport, or the attempt at one.
    HangUp,
}

pub(super) fn closed() -> Error {
    Error::invalid("the client is closed")
}

impl Session {
    pub fn new(options: &ClientOptions, renewable: bool, seed: u64, now: Instant) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut backoff =
            || Backoff::new(options.first_backoff, options.longest_backoff, random.u64(..));
        Self {
            phase: Phase::BackingOff { until: now },
            topics: Topics::new(backoff()),
            calls: Calls::new(options),
            credential: Credential::new(renewable, backoff(), seed),
            events: EventQueue::new(options.event_bytes),
            actions: VecDeque::new(),
            backoff: backoff(),
            connect_timeout: options.connect_timeout,
            is_bare: options.bare,
            device: options.device.clone(),
            player: None,
            last_id: 0,
            status: None,
        }
    }

    pub fn subscribe(&mut self, topic: &str, reply: Reply<TopicCopy>) {
        match &self.phase {
            Phase::Over(reason) => _ = reply.send(Err(reason.clone())),
            _ => self.topics.subscribe(topic, reply),
        }
    }

    pub fn unsubscribe(&mut self, topic: &str) {
        self.topics.unsubscribe(topic);
    }

    pub fn ask(&mut self, command: Command, reply: Reply<Body>, now: Instant) {
        match &self.phase {
            Phase::Over(reason) => _ = reply.send(Err(reason.clone())),
            _ => self.calls.ask(command, reply, now),
        }
    }

    pub fn post(&mut self, events: Vec<Event>, reply: Reply<(), PostError>, now: Instant) {
        match &self.phase {
            Phase::Over(reason) => _ = reply.send(Err(PostError::NotStored(reason.clone()))),
            _ => self.calls.post(events, reply, now),
        }
    }

    pub fn close(&mut self) {
        self.end(closed());
    }

    pub fn player(&self) -> Option<&str> {
        self.player.as_deref()
    }

    pub fn copy(&self, topic: &str) -> Option<TopicCopy> {
        self.topics.copy(topic).cloned()
    }

    pub fn is_fresh(&self, topic: &str) -> bool {
        self.topics.is_fresh(topic)
    }

    pub fn poll_event(&mut self) -> Option<ClientEvent> {
        self.events.pop(|| self.status.clone().into_iter().chain(self.topics.present_state()))
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn discard_events(&mut self) {
        self.events.discard();
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    fn end(&mut self, reason: Error) {
        if !self.is_over() {
            self.calls.fail_all(&reason);
            self.topics.fail_all(&reason);
            self.actions.clear();
            self.status = None;
            self.phase = Phase::Over(reason);
        }
    }
}
