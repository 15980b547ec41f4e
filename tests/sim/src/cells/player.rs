//! What one player has been told, across connections.

mod device;

use std::collections::BTreeMap;

use tidings_proto::{Event, Resume, Resumed, ServerFrame, Subscribe, server_frame::Body};

pub(super) use self::device::run;
use super::{copy::Copy, ledger::Ledger, show};
use crate::{
    Check, Path,
    cluster::{LEASE, LINK_TIMEOUT},
    trace::{self, note},
    world::{Host, Millis, World},
};

/// The longest that a proxy can take to notice a loss: a router that knows an outdated list serves
/// out its lease, and then its link is held up until just before it would be given up.
const DETECTION_TIME: Millis = LEASE + LINK_TIMEOUT + 200;

/// A proxy rests for up to this long after a read that a saturated link has slowed. A post that it
/// holds back waits for the next.
const LONGEST_REST: Millis = 1000;

pub(super) struct Player {
    name: String,
    topics: BTreeMap<String, Subscription>,
    proxy: Option<Host>,
    /// The commands that await a reply.
    asked: BTreeMap<u32, Asked>,
    is_stalled: bool,
    /// When it last could not have been told of a loss.
    cut_off_at: Millis,
}

struct Subscription {
    copy: Copy,
    state: State,
    is_stale: bool,
    /// Of the last frame on this connection.
    seq: Option<u64>,
    served_by: Option<Host>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Off,
    Subscribing,
    /// The frames still to come, and whether they resume an earlier copy.
    CatchingUp(u32, bool),
    On,
    Unsubscribing,
}

enum Asked {
    Subscribe(String),
    /// Topics and their versions.
    Resume(Vec<(String, String)>),
    /// With the time at which it was sent.
    Post(Vec<Event>, Millis),
}

impl Player {
    pub fn new(id: usize, topics: &[String]) -> Self {
        let name = format!("player{id}");
        let subscription = |topic: &String| {
            let copy = Copy::new(name.clone(), topic);
            let (state, is_stale, seq, served_by) = (State::Off, false, None, None);
            (topic.clone(), Subscription { copy, state, is_stale, seq, served_by })
        };
        let (topics, asked) = (topics.iter().map(subscription).collect(), BTreeMap::new());
        Self { name, topics, proxy: None, asked, is_stalled: false, cut_off_at: 0 }
    }

    pub fn watch(&mut self, world: &World, ledger: &Ledger) {
        let (Some(proxy), now) = (self.proxy, world.now()) else { return };
        // A proxy that has just thawed needs time to notice, also for a player who came since.
        self.cut_off_at = self.cut_off_at.max(world.thawed_at(proxy));
        let net = world.net.lock();
        // A saturated link loses nothing, but it lags by as much as its queue holds.
        if net.is_saturated(proxy) {
            self.cut_off_at = now + LONGEST_REST;
        } else if self.is_stalled
            || world.is_frozen(proxy)
            || !net.is_passable(proxy, Host::Players)
        {
            self.cut_off_at = self.cut_off_at.max(now);
        } else if now >= self.cut_off_at + LINK_TIMEOUT + 200 && now >= DETECTION_TIME {
            for subscription in self.topics.values_mut() {
                if subscription.is_trusted() {
                    subscription.copy.check_gaps(now - DETECTION_TIME, ledger);
                }
            }
        }
    }

    pub fn settled(&self, world: &World) -> Result<(), String> {
        self.topics.values().try_for_each(|subscription| {
            let Subscription { copy, state, is_stale, .. } = subscription;
            if !subscription.is_trusted() {
                return Err(copy.describe(format!("is {state:?}; stale: {is_stale}")));
            }
            copy.equals_store(world)
        })
    }

    fn set_proxy(&mut self, proxy: Option<Host>) {
        note!("{} is on {proxy:?}", self.name);
        self.proxy = proxy;
        self.asked.clear();
        self.topics.values_mut().for_each(|subscription| subscription.state = State::Off);
    }

    fn subscribe(&mut self, id: u32, topic: &str) -> Subscribe {
        self.asked.insert(id, Asked::Subscribe(topic.to_owned()));
        let subscription = self.subscription(topic);
        (subscription.state, subscription.seq) = (State::Subscribing, None);
        Subscribe {
            topic: topic.to_owned(),
            version: subscription.copy.version.clone(),
            digests: Vec::new(),
        }
    }

    fn resume(&mut self, id: u32) -> Resume {
        let mut copies = Vec::new();
        for (topic, subscription) in &mut self.topics {
            (subscription.state, subscription.seq) = (State::Subscribing, None);
            copies.push((topic.clone(), subscription.copy.version.clone()));
        }
        let resume = Resume::pack(&copies, 0);
        self.asked.insert(id, Asked::Resume(copies));
        resume
    }

    /// `None` if a version matched by chance, so that the proxy has the wrong idea of a copy.
    fn take_resumed(&mut self, reply: &Resumed, copies: &[(String, String)]) -> Option<()> {
        let proxy = self.proxy;
        for (place, ((topic, _), is_resumed)) in
            (0..).zip(copies.iter().zip(reply.outcomes(copies)))
        {
            trace::reach(if is_resumed { Path::ResumedTogether } else { Path::LeftByResume });
            if is_resumed {
                self.subscription(topic).begin(0, proxy);
            } else if reply.left.contains(&place) {
                self.subscription(topic).state = State::Off;
            } else {
                return None;
            }
        }
        Some(())
    }

    /// `None` if the connection must end.
    fn receive(
        &mut self,
        ServerFrame { id, body }: ServerFrame,
        ledger: &mut Ledger,
    ) -> Option<()> {
        ledger.catch_up();
        let proxy = self.proxy;
        note!("{} got {}", self.name, describe(&body));
        match (body, self.asked.remove(&id)) {
            (Some(Body::Subscribed(reply)), Some(Asked::Subscribe(topic))) => {
                self.subscription(&topic).begin(reply.catch_up, proxy);
            }
            (Some(Body::Resumed(reply)), Some(Asked::Resume(copies))) => {
                self.take_resumed(&reply, &copies)?;
            }
            (Some(Body::Snapshot(snapshot)), None) => {
                let subscription = self.subscription(&snapshot.topic);
                subscription.count_frame(snapshot.seq, true);
                subscription.copy.replace(snapshot, ledger);
            }
            (Some(Body::Update(update)), None) => {
                let subscription = self.subscription(&update.topic);
                subscription.count_frame(update.seq, false);
                subscription.copy.apply(update, ledger);
            }
            (Some(Body::Stale(notice)), None) => self.subscription(&notice.topic).set_stale(true),
            (Some(Body::Fresh(notice)), None) => self.subscription(&notice.topic).set_stale(false),
            (Some(Body::Unsubscribed(reply)), None) if id != 0 => {
                trace::reach(Path::Unsubscribed);
                self.subscription(&reply.topic).state = State::Off;
            }
            (Some(Body::Posted(_)), Some(Asked::Post(events, sent_at))) => {
                trace::reach(Path::PostedByPlayer);
                ledger.acknowledge_player(events, sent_at);
            }
            (Some(Body::Error(error)), None | Some(Asked::Post(..))) if error.is_retryable() => {}
            (Some(Body::Connected(_)), None) => {}
            (Some(Body::Reconnect(_)), None) => return None,
            (body, _) => trace::violate(Check::Protocol, format!("{} got {body:?}", self.name)),
        }
        Some(())
    }

    fn subscription(&mut self, topic: &str) -> &mut Subscription {
        self.topics.get_mut(topic).expect("a proxy speaks only of topics that were asked for")
    }
}

impl Subscription {
    fn is_trusted(&self) -> bool {
        self.state == State::On && !self.is_stale
    }

    fn begin(&mut self, catch_up: u32, proxy: Option<Host>) {
        let (is_resuming, has_moved) = (!self.copy.version.is_empty(), self.served_by != proxy);
        trace::reach_if(is_resuming && catch_up == 0, Path::ResumedUnchanged);
        trace::reach_if(is_resuming && has_moved, Path::ResumedElsewhere);
        (self.served_by, self.is_stale) = (proxy, false);
        self.state = match catch_up {
            _ if !is_resuming => State::CatchingUp(1, false),
            0 => State::On,
            frames => State::CatchingUp(frames, true),
        };
    }

    fn count_frame(&mut self, seq: u64, is_snapshot: bool) {
        let follows = self.seq.replace(seq).is_none_or(|last| is_snapshot || seq == last + 1);
        if !follows || matches!(self.state, State::Off | State::Subscribing) {
            let what = format!("got frame {seq} out of turn, while {:?}", self.state);
            self.copy.violate(Check::Protocol, what);
        }
        if let State::CatchingUp(left, is_resuming) = self.state {
            let path = if is_snapshot { Path::ResumedBySnapshot } else { Path::ResumedByUpdates };
            trace::reach_if(is_resuming, path);
            self.state = if left > 1 { State::CatchingUp(left - 1, false) } else { State::On };
        } else {
            trace::reach(if is_snapshot { Path::SkippedAhead } else { Path::Updated });
        }
    }

    fn set_stale(&mut self, is_stale: bool) {
        trace::reach(if is_stale { Path::ToldStale } else { Path::ToldFresh });
        self.is_stale = is_stale;
    }
}

fn describe(body: &Option<Body>) -> String {
    match body {
        Some(Body::Snapshot(it)) => {
            format!("snapshot {} {} from {:?}", it.topic, show(&it.cells), it.window_start)
        }
        Some(Body::Update(it)) => {
            format!("update {} {} from {:?}", it.topic, show(&it.cells), it.window_start)
        }
        other => format!("{other:?}"),
    }
}
