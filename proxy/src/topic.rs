//! One topic on a proxy: its replica, its subscribers, and whether it can be trusted.
//!
//! Everything here is synchronous, under the topic's lock. The topic's keeper (in `topics`) asks
//! [`State::plan`] what to do next, does the I/O, and reports back.

mod agenda;
mod audience;
mod catch_up;
mod feed;
mod history;
mod reader;
mod registration;

use std::{
    num::NonZero,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tidings_link::{LinkId, Route};
use tidings_metrics::{METRICS, Trouble};
use tidings_proto::{
    Cell, Error, Micros,
    link::{Query, Slice},
    replica::{Diff, Replica, TooLarge},
};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

pub(crate) use self::{
    agenda::Agenda,
    audience::{Request, Slot},
    reader::Reader,
};
use self::{
    agenda::Places, audience::Audience, feed::Feed, reader::Queued, registration::Registration,
};
use crate::{
    memory::{CLOSED, FULL, MODEST_BYTES, Memory, THRIFTY},
    outbox::Outbox,
    port::{LARGE_BYTES, run_aside},
};

/// How long a refused topic stays refused, so that asking again does not read it again.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// A thread that waits longer for a topic's lock hands its tasks to another.
const BRIEF_WAIT: Duration = Duration::from_micros(300);

static GAPS: Trouble = Trouble::new("a router's deliveries have a gap");
static REFUSALS: Trouble = Trouble::new("subscriptions are being ended");

pub(crate) struct Topic {
    pub name: Arc<str>,
    state: Mutex<State>,
}

pub(crate) struct State {
    audience: Audience,
    feed: Feed,
    pub places: Places,
    registration: Registration,
    last_delivery: Option<(LinkId, NonZero<u64>)>,
    /// A delivery may have been missed since the last refresh began.
    disturbed: bool,
    /// The last refresh failed.
    is_cut_off: bool,
    is_refreshing: bool,
    /// Whose turn a read takes if a client is waiting for it.
    reader: Option<Reader>,
    queued: Queued,
    reread_at: Instant,
    /// The greatest time if there is none.
    planned_expiry: Micros,
    /// Since when it has had no subscriber, or has been refused.
    idle_since: Option<Instant>,
    pub is_evicted: bool,
}

pub(crate) enum Plan {
    Evict,
    /// It replaces one that awaits its turn.
    Refresh(Turn),
    /// For the refresh to end, or until then.
    Wait(Instant),
    /// The keeper ends. The agenda starts another when there is work.
    Rest,
}

pub(crate) enum Turn {
    /// No client is waiting for the read, so the topic has waited for its turn in the agenda.
    Taken(OwnedSemaphorePermit),
    Of(Reader),
}

impl Topic {
    pub fn new(
        name: Arc<str>,
        window: Option<usize>,
        replica_bytes: u32,
        history_bytes: usize,
        memory: &Arc<Memory>,
        agenda: &Arc<Agenda>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|topic: &Weak<Self>| Self {
            state: Mutex::new(State {
                audience: Audience::new(topic.clone()),
                feed: Feed::new(
                    name.clone(),
                    Replica::new(window, replica_bytes),
                    history_bytes,
                    memory,
                ),
                places: Places::new(agenda.clone(), topic.clone()),
                registration: Registration::default(),
                last_delivery: None,
                disturbed: false,
                is_cut_off: false,
                is_refreshing: false,
                reader: None,
                queued: Queued::No,
                reread_at: Instant::now(),
                planned_expiry: Micros::MAX,
                idle_since: None,
                is_evicted: false,
            }),
            name,
        })
    }

    /// A large snapshot is made under the lock, and other tasks must not wait behind this one.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        let briefly = self.state.try_lock_for(BRIEF_WAIT);
        briefly.unwrap_or_else(|| run_aside(LARGE_BYTES, || self.state.lock()))
    }
}

/// What connections do.
impl State {
    pub fn subscribe(&mut self, outbox: Arc<Outbox>, request: Request) -> Result<Slot, Error> {
        self.feed.check()?;
        self.check_room_for_a_snapshot()?;
        self.idle_since = None;
        let slot = self.audience.add(outbox, request, &mut self.feed);
        self.replan_if_due();
        Ok(slot)
    }

    /// For a client that has been told that it holds the topic as of `seq`.
    pub fn resume(&mut self, outbox: Arc<Outbox>, seq: u64) -> Slot {
        self.audience.add_at(outbox, seq, &mut self.feed)
    }

    /// Whether its first read is still to succeed or fail.
    pub fn is_loading(&self) -> bool {
        self.feed.replica.version().is_none() && !self.is_cut_off && !self.feed.is_refused()
    }

    /// Its version and `seq`, if it is loaded and fresh.
    pub fn fresh_position(&self) -> Option<(String, u64)> {
        let version = self.feed.replica.version().filter(|_| !self.feed.is_stale())?;
        Some((version.to_string(), self.feed.seq))
    }

    /// Returns the id of the `subscribe` command if that has not been answered.
    pub fn unsubscribe(&mut self, slot: Slot) -> Option<u32> {
        let unanswered = self.audience.remove(slot);
        self.idle_if_empty();
        unanswered
    }

    /// The outbox is alerted to each change, and sent nothing.
    pub fn watch(&mut self, outbox: &Arc<Outbox>) -> Result<Slot, Error> {
        self.feed.check()?;
        self.idle_since = None;
        self.replan_if_due();
        Ok(self.audience.add_watcher(outbox.clone()))
    }

    pub fn unwatch(&mut self, slot: Slot) {
        self.unsubscribe(slot);
    }

    /// All the cells, if the topic is loaded and is not as it was at `seen`.
    pub fn news_since(&self, seen: &mut Option<u64>) -> Result<Option<Vec<Cell>>, Error> {
        self.feed.check()?;
        let Feed { replica, seq, .. } = &self.feed;
        // A newcomer is not judged by a copy that may have missed their ban.
        let is_known = replica.version().is_some() && (seen.is_some() || !self.is_cut_off);
        let is_news = is_known && seen.replace(*seq) != Some(*seq);
        Ok(is_news.then(|| replica.cells().collect()))
    }

    /// Serves a subscriber whose outbox has room again. An error ends its subscription.
    pub fn catch_up(&mut self, slot: Slot) -> Result<(), Error> {
        self.check_room_for_a_snapshot()?;
        self.audience.catch_up(slot, &mut self.feed);
        self.feed.check()
    }
}

/// What links do.
impl State {
    pub fn deliver(&mut self, from: LinkId, seq: u64, post: Vec<Cell>, now: Micros) {
        if let Some(seq) = NonZero::new(seq)
            && let Some((link, last)) = self.last_delivery.replace((from, seq))
            && link == from
            && seq.get() != last.get().wrapping_add(1)
        {
            METRICS.gaps_total.inc();
            GAPS.report(format_args!("{} went from {last} to {seq}", self.feed.topic));
            self.disturb();
        }
        let change = self.feed.replica.apply(post, now);
        self.publish(change);
    }

    pub fn bytes_per_subscriber(&self) -> usize {
        self.feed.bytes() / self.audience.len().max(1)
    }

    pub fn outboxes(&self) -> impl Iterator<Item = &Arc<Outbox>> {
        self.audience.outboxes()
    }

    pub fn disturb(&mut self) {
        self.disturbed = true;
        self.places.replan();
        // Before the first read, subscribers hold nothing of this replica's to doubt.
        if self.feed.replica.version().is_some() {
            self.set_stale(true);
        }
    }
}

/// What the keeper does.
impl State {
    pub fn plan(&mut self, now: Instant, clock: Micros, linger: Duration) -> Plan {
        if self.feed.replica.next_expiry().is_some_and(|at| at <= clock) {
            let change = self.feed.replica.expire(clock);
            self.publish(change);
        }
        let evict_at = self.evict_at(linger);
        if evict_at.is_some_and(|at| at <= now) {
            return Plan::Evict;
        }
        if let Some(turn) = self.turn_to_refresh(now) {
            self.is_refreshing = true;
            return Plan::Refresh(turn);
        }
        let next_expiry = self.feed.replica.next_expiry();
        self.planned_expiry = next_expiry.unwrap_or(Micros::MAX);
        // Looking at least once a minute bounds what a step of the wall clock can delay.
        let patience = Duration::from_secs(60);
        let expiry = next_expiry
            .map(|at| now + patience.min(Duration::from_micros(at.saturating_sub(clock))));
        let reread_at = Some(self.reread_at).filter(|&at| at > now);
        let next = [evict_at, expiry, reread_at].into_iter().flatten().min();
        let next = next.unwrap_or(now + patience);
        if self.is_refreshing {
            return Plan::Wait(next);
        } else if self.audience.len() <= 2 {
            // No crowd shares it: a player follows and watches their own topics.
            self.feed.drop_small_snapshot();
        }
        self.places.rest_until(next);
        Plan::Rest
    }

    /// Its replica, or the read that filled it, may have left out cells that have not expired.
    pub fn follow_clock_back(&mut self, clock: Micros) {
        let change = self.feed.replica.expire(clock);
        self.publish(change);
        self.disturb();
    }

    pub fn begin_read(&mut self) -> Query {
        self.feed.begin_read()
    }

    pub fn finish_read(&mut self, slice: Slice, route: &Route, now: Micros, reread_at: Instant) {
        if !self.feed.replica.is_reading() {
            return self.fail_refresh();
        }
        (self.reread_at, self.is_cut_off) = (reread_at, false);
        let change = self.feed.finish_read(slice, now);
        self.publish(change);
        let is_unrepaired = self.feed.is_stale() && self.feed.replica.dropped_last_read();
        self.feed.set_stale(is_unrepaired || self.disturbed || !route.is_complete());
        self.audience.serve_all(&mut self.feed);
    }

    pub fn fail_refresh(&mut self) {
        self.feed.replica.abandon_read();
        (self.disturbed, self.is_cut_off) = (true, true);
        self.places.await_retry();
        self.feed.set_stale(true);
        self.audience.serve_all(&mut self.feed);
    }

    pub fn end_refresh(&mut self) {
        self.is_refreshing = false;
    }

    /// Checks again that it is due, since a subscriber may have come after the plan.
    pub fn evict(&mut self, now: Instant, linger: Duration) -> bool {
        self.is_evicted = self.evict_at(linger).is_some_and(|at| at <= now);
        if self.is_evicted {
            self.unregister();
            self.places.leave_line();
        }
        self.is_evicted
    }
}

impl State {
    fn publish(&mut self, change: Result<Option<Diff>, TooLarge>) {
        match change {
            Ok(None) => {}
            Ok(Some(diff)) => {
                let _timer = METRICS.fanout_seconds.start_timer();
                let frame = self.feed.record(diff);
                self.audience.send(&frame, self.feed.seq);
            }
            Err(TooLarge) => self.refuse(Error::limit(format!(
                "the topic holds more than {} bytes; give its namespace a window, or read it by pages",
                self.feed.replica.max_bytes()
            ))),
        }
        if self.feed.recharge()
            && let Err(full) = self.feed.share.memory.check_room(FULL, true)
        {
            self.refuse(full);
        }
        self.replan_if_due();
    }

    pub fn refuse(&mut self, refusal: Error) {
        REFUSALS.report(format_args!("{}: {}", self.feed.topic, refusal.message));
        self.feed.refuse(refusal);
        self.audience.serve_all(&mut self.feed);
        self.idle_since = Some(Instant::now());
        self.places.replan();
    }

    fn check_room_for_a_snapshot(&self) -> Result<(), Error> {
        match self.feed.unmade_snapshot_bytes() > MODEST_BYTES {
            true => self.feed.share.memory.check_room(CLOSED, false),
            false => Ok(()),
        }
    }

    fn set_stale(&mut self, is_stale: bool) {
        if self.feed.set_stale(is_stale) {
            self.audience.serve_all(&mut self.feed);
        }
    }

    fn idle_if_empty(&mut self) {
        if self.audience.is_empty() {
            self.idle_since.get_or_insert_with(Instant::now);
            self.places.replan();
        }
    }

    fn may_refresh(&self) -> bool {
        !self.is_refreshing && !self.feed.is_refused() && !self.places.awaits_retry()
    }

    /// The turn for a refresh that is due, unless the topic must wait in line for one.
    fn turn_to_refresh(&mut self, now: Instant) -> Option<Turn> {
        let is_replacing = self.has_a_sooner_turn() && !self.feed.is_refused();
        if !self.may_refresh() && !is_replacing {
            if !self.places.awaits_retry() {
                self.places.leave_line();
            }
            return None;
        }
        let is_awaited = self.is_awaited();
        let reader = self.reader.filter(|_| is_awaited);
        self.queued = if reader.is_some() { Queued::AsItsReader } else { Queued::No };
        if reader.is_none() && (is_awaited || self.disturbed || self.reread_at <= now) {
            return self.places.take_turn().map(Turn::Taken);
        }
        self.places.leave_line();
        reader.map(Turn::Of)
    }

    fn is_awaited(&self) -> bool {
        self.feed.replica.needs_read() || self.feed.owes_read()
    }

    fn replan_if_due(&mut self) {
        let next_expiry = self.feed.replica.next_expiry();
        let sooner = next_expiry.is_some_and(|at| at < self.planned_expiry);
        if sooner || (self.may_refresh() && self.is_awaited()) || self.has_a_sooner_turn() {
            self.places.replan();
        }
    }

    fn evict_at(&self, linger: Duration) -> Option<Instant> {
        let worth_keeping =
            self.feed.replica.version().is_some() && !self.feed.share.memory.is_past(THRIFTY);
        let stay = match self.feed.is_refused() {
            true => REFUSAL_TIME,
            false if worth_keeping => linger,
            false => Duration::ZERO,
        };
        Some(self.idle_since? + stay)
    }
}
