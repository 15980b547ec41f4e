//! The topics that a client follows, and where each stands with the server.

mod resuming;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
};

use tidings_proto::{
    Code, Error, Follow, Following, Snapshot, Subscribe, Unsubscribe, Unsubscribed, Update,
    client_frame::Command,
};
use tokio::time::Instant;

use self::resuming::Resuming;
use super::{Reply, queue::EventQueue};
use crate::{Changes, ClientEvent, Hole, TopicCopy, backoff::Backoff};

pub(super) struct Topics {
    topics: BTreeMap<String, Topic>,
    to_subscribe: BTreeSet<String>,
    to_unsubscribe: BTreeSet<String>,
    /// Refused for a passing reason, and due again at `retry_at`.
    to_retry: BTreeSet<String>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// The topic of each `subscribe` whose reply still matters.
    asked: HashMap<u32, String>,
    /// This connection's automatic subscriptions wait for `follow`.
    owes_follow: bool,
    follow_id: Option<u32>,
    resuming: Resuming,
}

#[derive(Default)]
struct Topic {
    step: Step,
    copy: Option<TopicCopy>,
    /// Whether the game subscribed to it, and whether the server did. Both may have.
    is_asked_for: bool,
    is_automatic: bool,
    /// Whether it has been named on this connection, by either side.
    known_to_server: bool,
    stale_on_server: bool,
    /// What the game was last told.
    shown_stale: bool,
    waiters: Vec<Reply<TopicCopy>>,
}

/// Until `Following`, snapshots and updates belong to an earlier subscription and are dropped.
#[derive(Default, Clone, Copy)]
enum Step {
    #[default]
    Unsent,
    Asked(u32),
    Resuming,
    /// The server is to say whether it still follows the topic for this player.
    Offered,
    /// `owed` counts the frames still needed to catch up.
    Following {
        owed: u32,
        seq: Option<u64>,
    },
}

impl Topics {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            topics: BTreeMap::new(),
            to_subscribe: BTreeSet::new(),
            to_unsubscribe: BTreeSet::new(),
            to_retry: BTreeSet::new(),
            retry_at: None,
            backoff,
            asked: HashMap::new(),
            owes_follow: false,
            follow_id: None,
            resuming: Resuming::No,
        }
    }

    pub fn subscribe(&mut self, name: &str, reply: Reply<TopicCopy>) {
        let topic = self.topics.entry(name.to_owned()).or_default();
        if !mem::replace(&mut topic.is_asked_for, true) {
            // From now on, the end of an automatic subscription is not the end of the topic.
            if !matches!(topic.step, Step::Asked(_)) {
                topic.step = Step::Unsent;
            }
            self.to_subscribe.insert(name.to_owned());
        }
        if let Some(copy) = &topic.copy {
            _ = reply.send(Ok(copy.clone()));
        } else {
            topic.waiters.retain(|waiter| !waiter.is_closed());
            topic.waiters.push(reply);
        }
    }

    pub fn unsubscribe(&mut self, name: &str) {
        let reason = Error::invalid("unsubscribed before the topic was loaded");
        if self.remove(name, &reason).is_some_and(|topic| topic.known_to_server) {
            self.to_unsubscribe.insert(name.to_owned());
        }
    }

    pub fn copy(&self, name: &str) -> Option<&TopicCopy> {
        self.topics.get(name)?.copy.as_ref()
    }

    pub fn is_fresh(&self, name: &str) -> bool {
        self.topics.get(name).is_some_and(|topic| topic.copy.is_some() && !topic.shown_stale)
    }

    /// The events that bring a reader who knows nothing up to date.
    pub fn present_state(&self) -> impl Iterator<Item = ClientEvent> {
        self.topics.iter().flat_map(|(name, topic)| {
            let stale = topic.shown_stale.then(|| ClientEvent::Stale { topic: name.clone() });
            topic.copy.clone().map(ClientEvent::Loaded).into_iter().chain(stale)
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn tick(&mut self, now: Instant) {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.to_subscribe.append(&mut self.to_retry);
        }
    }

    pub fn poll_transmit(&mut self, id: u32) -> Option<Command> {
        if let Some(resume) = self.resume_if_due(id) {
            return Some(resume);
        } else if let Some(topic) = self.to_unsubscribe.pop_first() {
            return Some(Command::Unsubscribe(Unsubscribe { topic }));
        }
        let Some(name) = self.to_subscribe.pop_first() else { return self.follow(id) };
        let topic = self.topics.get_mut(&name).expect("a removed topic leaves every list");
        if let Step::Asked(earlier) = mem::replace(&mut topic.step, Step::Asked(id)) {
            self.asked.remove(&earlier);
        }
        topic.known_to_server = true;
        self.asked.insert(id, name.clone());
        Some(Command::Subscribe(topic.request(name)))
    }

    pub fn subscribed(&mut self, id: u32, catch_up: u32, events: &mut EventQueue) {
        let Some(name) = self.asked.remove(&id) else { return };
        let topic = self.topics.get_mut(&name).expect("a removed topic leaves every list");
        topic.begin(&name, catch_up, events);
        if self.to_retry.is_empty() {
            self.backoff.reset();
        }
    }

    /// Says whether the next connection should hold its automatic subscriptions back for `follow`.
    pub fn plan_resume(&mut self) -> bool {
        self.owes_follow = self.topics.values().any(|topic| topic.is_automatic);
        self.owes_follow
    }

    pub fn following(
        &mut self,
        Following { topic: name, catch_up }: Following,
        events: &mut EventQueue,
    ) {
        let topic = self.topics.entry(name.clone()).or_default();
        (topic.is_automatic, topic.known_to_server) = (true, true);
        match topic.step {
            Step::Asked(_) | Step::Resuming => {}
            Step::Offered => topic.begin(&name, catch_up, events),
            // The server was given no version, so a snapshot follows.
            _ => topic.begin(&name, 1, events),
        }
    }

    pub fn dropped(&mut self, names: Vec<String>, now: Instant, events: &mut EventQueue) {
        for name in names {
            if self.topics.get(&name).is_some_and(|topic| matches!(topic.step, Step::Offered)) {
                let reason = Error::not_found("the topic no longer concerns the player");
                self.retry_or_end(name, reason, now, events);
            }
        }
    }

    /// The server may have begun to follow the topic while `unsubscribe` was on its way.
    pub fn withdrawn(&mut self, name: String, now: Instant, events: &mut EventQueue) {
        if self.topics.get(&name).is_some_and(|topic| !topic.is_asked_for) {
            self.retry_or_end(name, Error::invalid("the game unsubscribed"), now, events);
        }
    }

    pub fn snapshot(&mut self, snapshot: Snapshot, events: &mut EventQueue) {
        let name = snapshot.topic.clone();
        let Some(topic) = self.topics.get_mut(&name) else { return };
        let Step::Following { owed, .. } = topic.step else { return };
        topic.step = Step::Following { owed: owed.saturating_sub(1), seq: Some(snapshot.seq) };
        if let Some(copy) = &mut topic.copy {
            report(copy.replace(snapshot), events);
        } else {
            let copy = topic.copy.insert(TopicCopy::new(snapshot));
            events.push(ClientEvent::Loaded(copy.clone()));
            topic.waiters.drain(..).for_each(|waiter| _ = waiter.send(Ok(copy.clone())));
        }
        topic.show_freshness(&name, events);
    }

    pub fn update(&mut self, update: Update, events: &mut EventQueue) {
        let name = update.topic.clone();
        let Some(topic) = self.topics.get_mut(&name) else { return };
        let Step::Following { owed, seq } = topic.step else { return };
        let in_order = seq.is_none_or(|seq| seq.checked_add(1) == Some(update.seq));
        if let Some(copy) = topic.copy.as_mut().filter(|_| in_order) {
            topic.step = Step::Following { owed: owed.saturating_sub(1), seq: Some(update.seq) };
            report(copy.apply(update), events);
        } else {
            topic.step = Step::Unsent;
            self.to_subscribe.insert(name.clone());
        }
        topic.show_freshness(&name, events);
    }

    pub fn set_stale(&mut self, name: &str, stale: bool, events: &mut EventQueue) {
        if let Some(topic) = self.topics.get_mut(name) {
            topic.stale_on_server = stale;
            topic.show_freshness(name, events);
        }
    }

    pub fn refused(&mut self, id: u32, error: &Error, now: Instant, events: &mut EventQueue) {
        self.resumed(id, None, events);
        if let Some(name) = self.asked.remove(&id) {
            self.retry_or_end(name, error.clone(), now, events);
        } else if self.follow_id.take_if(|sent| *sent == id).is_some() {
            // They were too many to resume, so they start afresh.
            let offered: Vec<_> = self.offered().map(|copy| copy.topic).collect();
            self.owes_follow = !offered.is_empty();
            self.dropped(offered, now, events);
        }
    }

    pub fn ended(&mut self, notice: Unsubscribed, now: Instant, events: &mut EventQueue) {
        let (reason, name) = (Error::new(notice.code(), notice.reason), notice.topic);
        match self.topics.get(&name).map(|topic| topic.step) {
            Some(Step::Following { .. } | Step::Offered) => {}
            // An automatic subscription could not begin, and the server will not try again.
            None if reason.is_retryable() && !self.to_unsubscribe.contains(&name) => {
                self.topics.entry(name.clone()).or_default().is_automatic = true;
            }
            _ => return,
        }
        self.retry_or_end(name, reason, now, events);
    }

    pub fn connection_lost(&mut self, events: &mut EventQueue) {
        self.forget_connection();
        self.resuming = Resuming::Due;
        for (name, topic) in &mut self.topics {
            topic.step = if topic.is_asked_for { Step::Unsent } else { Step::Offered };
            topic.known_to_server = false;
            topic.show_freshness(name, events);
            self.to_subscribe.extend(topic.is_asked_for.then(|| name.clone()));
        }
    }

    pub fn fail_all(&mut self, reason: &Error) {
        self.forget_connection();
        let waiters = mem::take(&mut self.topics).into_values().flat_map(|topic| topic.waiters);
        waiters.for_each(|waiter| _ = waiter.send(Err(reason.clone())));
    }

    fn follow(&mut self, id: u32) -> Option<Command> {
        (matches!(self.resuming, Resuming::No) && mem::take(&mut self.owes_follow)).then(|| {
            self.follow_id = Some(id);
            for topic in self.topics.values_mut() {
                topic.known_to_server |= matches!(topic.step, Step::Offered);
            }
            Command::Follow(Follow { topics: self.offered().collect() })
        })
    }

    fn offered(&self) -> impl Iterator<Item = Subscribe> {
        let offered = self.topics.iter().filter(|(_, topic)| matches!(topic.step, Step::Offered));
        offered.map(|(name, topic)| topic.request(name.clone()))
    }

    fn forget_connection(&mut self) {
        self.to_subscribe.clear();
        self.asked.clear();
        self.to_unsubscribe.clear();
        self.to_retry.clear();
        self.retry_at = None;
    }

    fn retry_or_end(&mut self, name: String, reason: Error, now: Instant, events: &mut EventQueue) {
        let passing = reason.is_retryable()
            || matches!(reason.code(), Code::TokenExpired | Code::RateLimited);
        if passing && let Some(topic) = self.topics.get_mut(&name) {
            topic.step = Step::Unsent;
            topic.show_freshness(&name, events);
            self.to_retry.insert(name);
            self.retry_at
                .get_or_insert_with(|| now + reason.retry_after() + self.backoff.next_delay());
        } else if self.remove(&name, &reason).is_some_and(|topic| topic.needs_ended_event) {
            events.push(ClientEvent::Ended { topic: name, reason });
        }
    }

    fn remove(&mut self, name: &str, reason: &Error) -> Option<Removed> {
        let topic = self.topics.remove(name)?;
        self.to_subscribe.remove(name);
        self.to_retry.remove(name);
        if let Step::Asked(id) = topic.step {
            self.asked.remove(&id);
        }
        let mut told = false;
        for waiter in topic.waiters {
            told |= waiter.send(Err(reason.clone())).is_ok();
        }
        Some(Removed {
            known_to_server: topic.known_to_server,
            needs_ended_event: !told || topic.shown_stale,
        })
    }
}

struct Removed {
    known_to_server: bool,
    /// False when a caller of `subscribe` got the reason and no event has named the topic.
    needs_ended_event: bool,
}

impl Topic {
    fn version(&self) -> &str {
        self.copy.as_ref().map_or("", TopicCopy::version)
    }

    fn request(&self, name: String) -> Subscribe {
        let digests = self.copy.as_ref().map(TopicCopy::digests).unwrap_or_default();
        Subscribe { topic: name, version: self.version().to_owned(), digests }
    }

    fn begin(&mut self, name: &str, catch_up: u32, events: &mut EventQueue) {
        let owed = if self.copy.is_some() { catch_up } else { 1 };
        (self.step, self.stale_on_server) = (Step::Following { owed, seq: None }, false);
        self.show_freshness(name, events);
    }

    fn show_freshness(&mut self, name: &str, events: &mut EventQueue) {
        let caught_up = matches!(self.step, Step::Following { owed: 0, .. });
        // A topic that is merely on its way is not stale, but one that was stays so until loaded.
        let behind = !caught_up && (self.copy.is_some() || self.shown_stale);
        let stale = behind || self.stale_on_server;
        if mem::replace(&mut self.shown_stale, stale) != stale {
            let topic = name.to_owned();
            events.push(if stale {
                ClientEvent::Stale { topic }
            } else {
                ClientEvent::Fresh { topic }
            });
        }
    }
}

fn report((changes, hole): (Option<Changes>, Option<Hole>), events: &mut EventQueue) {
    let news = changes.map(ClientEvent::Changed).into_iter().chain(hole.map(ClientEvent::Hole));
    news.for_each(|event| events.push(event));
}
