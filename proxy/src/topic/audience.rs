//! A topic's subscribers, and what each is owed.
//!
//! Nothing is queued for a subscriber whose outbox is full. It is parked instead, and brought up
//! to date in one step when its connection calls back.

use std::sync::{Arc, Weak};

use slab::Slab;
use tidings_metrics::METRICS;
use tidings_proto::{Following, Fresh, Stale, Subscribed, replica::Version, server_frame::Body};

use super::{Topic, catch_up::Digests, feed::Feed};
use crate::{frame::Frame, outbox::Outbox};

pub(super) struct Audience {
    topic: Weak<Topic>,
    subscribers: Slab<Subscriber>,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot(u32);

pub(crate) struct Request {
    /// That of the `subscribe` command. An automatic subscription has none.
    pub id: Option<u32>,
    pub version: String,
    pub digests: Vec<u64>,
}

struct Subscriber {
    outbox: Arc<Outbox>,
    progress: Progress,
    is_parked: bool,
    told_stale: bool,
}

enum Progress {
    Unanswered(Box<Unanswered>),
    Current,
    /// It was given everything up to this `seq`.
    Behind(u64),
    /// Its connection is alerted to each change, and sent nothing.
    Watching,
}

struct Unanswered {
    id: Option<u32>,
    is_resuming: bool,
    version: Option<Version>,
    digests: Option<Digests>,
    /// The read that must finish first.
    read: u64,
}

impl Audience {
    pub fn new(topic: Weak<Topic>) -> Self {
        Self { topic, subscribers: Slab::new() }
    }

    pub fn add(&mut self, outbox: Arc<Outbox>, request: Request, feed: &mut Feed) -> Slot {
        let is_resuming = !request.version.is_empty();
        let version = request.version.parse().ok();
        let read = if is_resuming { feed.read_needed_for(version) } else { 1 };
        let progress = Progress::Unanswered(Box::new(Unanswered {
            id: request.id,
            is_resuming,
            version,
            digests: Digests::hold(request.digests, &feed.share.memory).filter(|_| is_resuming),
            read,
        }));
        self.insert(outbox, progress, feed)
    }

    pub fn add_at(&mut self, outbox: Arc<Outbox>, seq: u64, feed: &mut Feed) -> Slot {
        let progress = if seq == feed.seq { Progress::Current } else { Progress::Behind(seq) };
        self.insert(outbox, progress, feed)
    }

    fn insert(&mut self, outbox: Arc<Outbox>, progress: Progress, feed: &mut Feed) -> Slot {
        let mut subscriber = Subscriber::new(outbox, progress);
        subscriber.serve(feed, &self.topic);
        METRICS.subscriptions.inc();
        self.seat(subscriber)
    }

    /// Returns the id of its `subscribe` command if that has not been answered.
    pub fn remove(&mut self, slot: Slot) -> Option<u32> {
        let subscriber = self.subscribers.remove(slot.0 as usize);
        if !matches!(subscriber.progress, Progress::Watching) {
            METRICS.subscriptions.dec();
        }
        if subscriber.is_parked
            && let Some(topic) = self.topic.upgrade()
        {
            subscriber.outbox.cancel_call_back(&topic);
        }
        match subscriber.progress {
            Progress::Unanswered(request) => request.id,
            _ => None,
        }
    }

    pub fn add_watcher(&mut self, outbox: Arc<Outbox>) -> Slot {
        self.seat(Subscriber::new(outbox, Progress::Watching))
    }

    pub fn outboxes(&self) -> impl Iterator<Item = &Arc<Outbox>> {
        self.subscribers.iter().map(|(_, subscriber)| &subscriber.outbox)
    }

    pub fn len(&self) -> usize {
        self.subscribers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The fan-out: no allocation and one uncontended lock for each subscriber.
    pub fn send(&mut self, update: &Frame, seq: u64) {
        let mut delivered = 0;
        for (_, subscriber) in &mut self.subscribers {
            match subscriber.progress {
                Progress::Current if subscriber.outbox.push_if_room(update) => delivered += 1,
                Progress::Current => {
                    METRICS.slow_clients_total.inc();
                    subscriber.progress = Progress::Behind(seq - 1);
                    subscriber.park(&self.topic);
                }
                Progress::Watching => subscriber.outbox.alert(),
                Progress::Unanswered(_) | Progress::Behind(_) => {}
            }
        }
        METRICS.deliveries_total.inc_by(delivered);
    }

    pub fn serve_all(&mut self, feed: &mut Feed) {
        for (_, subscriber) in &mut self.subscribers {
            subscriber.serve(feed, &self.topic);
        }
    }

    pub fn catch_up(&mut self, slot: Slot, feed: &mut Feed) {
        let subscriber = &mut self.subscribers[slot.0 as usize];
        subscriber.is_parked = false;
        subscriber.serve(feed, &self.topic);
    }

    /// Most topics have one follower or two, for whom a slab would make room for four.
    fn seat(&mut self, subscriber: Subscriber) -> Slot {
        self.subscribers.reserve_exact((self.len() < 2).into());
        Slot(
            self.subscribers
                .insert(subscriber)
                .try_into()
                .expect("no proxy has so many connections"),
        )
    }
}

impl Subscriber {
    fn new(outbox: Arc<Outbox>, progress: Progress) -> Self {
        Self { outbox, progress, is_parked: false, told_stale: false }
    }

    /// Queues whatever it is owed, which may be nothing.
    fn serve(&mut self, feed: &mut Feed, topic: &Weak<Topic>) {
        let is_owed_cells = match &self.progress {
            Progress::Unanswered(request) => feed.has_read(request.read),
            Progress::Current => false,
            Progress::Behind(_) => true,
            Progress::Watching => return self.outbox.alert(),
        };
        if feed.is_refused() {
            // Only its connection can end the subscription.
            return self.park(topic);
        } else if self.is_parked || (!is_owed_cells && self.told_stale == feed.is_stale()) {
            return;
        } else if !self.outbox.has_room() {
            return self.park(topic);
        }
        if is_owed_cells {
            self.send_cells(feed);
        }
        if std::mem::replace(&mut self.told_stale, feed.is_stale()) != feed.is_stale() {
            let topic = feed.topic.to_string();
            let notice = if feed.is_stale() {
                Body::Stale(Stale { topic })
            } else {
                Body::Fresh(Fresh { topic })
            };
            self.outbox.notify(notice);
        }
    }

    fn send_cells(&mut self, feed: &mut Feed) {
        let frames = match std::mem::replace(&mut self.progress, Progress::Current) {
            Progress::Current | Progress::Watching => unreachable!("it is owed cells"),
            Progress::Behind(seq) => feed.frames_for(Some(feed.seq - seq), None),
            Progress::Unanswered(request) => {
                let age = request.version.and_then(|version| feed.age_of(version));
                let frames = feed.frames_for(age, request.digests.as_ref());
                let catch_up = if request.is_resuming { frames.len() as u32 } else { 0 };
                match request.id {
                    Some(id) => self.outbox.reply(id, Body::Subscribed(Subscribed { catch_up })),
                    None => {
                        let topic = feed.topic.to_string();
                        self.outbox.notify(Body::Following(Following { topic, catch_up }));
                    }
                }
                // That reply says "fresh" unless `stale` follows it.
                self.told_stale &= !feed.is_stale();
                frames
            }
        };
        frames.into_iter().for_each(|frame| self.outbox.push(frame));
    }

    fn park(&mut self, topic: &Weak<Topic>) {
        if !std::mem::replace(&mut self.is_parked, true)
            && let Some(topic) = topic.upgrade()
        {
            self.outbox.call_back(topic);
        }
    }
}
