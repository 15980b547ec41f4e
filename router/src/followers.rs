//! Which links follow which topics, and each topic's sequence number.

mod registrations;
mod written;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::RwLock;
use prost::Message;
use tidings_link::pipe::Pool;
use tidings_metrics::Budget;
use tidings_proto::{
    link::{Delivery, FromRouter, Post, from_router::Body},
    memory,
};

pub(crate) use self::registrations::Registrations;
use self::written::Written;
use crate::{
    hottest::Hottest,
    peer::Peer,
    standing::{Part, Standing},
};

/// A followed topic's place in the table, and a link's places in its own and in the topic's list,
/// with their usual spare room.
const TOPIC_BYTES: usize = 84;
const REGISTRATION_BYTES: usize = 48;

pub(crate) struct Followers {
    topics: DashMap<Arc<str>, Followed>,
    peers: RwLock<BTreeMap<u64, Linked>>,
    last_peer: AtomicU64,
    /// Of all links' queues.
    pool: Arc<Pool>,
    /// What registrations take.
    bytes: AtomicUsize,
    limit_bytes: usize,
    written: Written,
    pub hottest: Hottest,
}

struct Followed {
    seq: u64,
    peers: Vec<Peer>,
}

struct Linked {
    peer: Peer,
    registrations: Arc<AtomicUsize>,
    is_server: bool,
    /// The version of the router list that its registrations follow.
    list: u64,
}

impl Followers {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            topics: DashMap::new(),
            peers: RwLock::default(),
            last_peer: AtomicU64::new(0),
            pool: Arc::default(),
            bytes: AtomicUsize::new(0),
            limit_bytes,
            written: Written::default(),
            hottest: Hottest::default(),
        }
    }

    /// Shows the fuller of the links' queues and their registrations.
    pub fn measure(&self, link_queue_bytes: usize) {
        let queues = (self.pool.bytes(), link_queue_bytes.saturating_mul(2));
        let registrations = (self.bytes.load(Relaxed), self.limit_bytes);
        let share = |(used, limit): (usize, usize)| used as f64 / limit as f64;
        let (used, limit) =
            if share(queues) > share(registrations) { queues } else { registrations };
        Budget::Links.show_use(used, limit);
    }

    /// `post` is encoded only if there is someone to send it to.
    pub fn deliver(&self, topic: &str, post: impl FnOnce() -> Bytes, standing: &Standing) -> Part {
        self.hottest.count(topic);
        self.send(topic, || Delivery { post: post(), ..Delivery::default() }, standing)
    }

    pub fn ask_to_read(&self, topic: &str, standing: &Standing) {
        self.send(topic, || reread(topic), standing);
    }

    /// Tells the proxies that the writes of all earlier periods are ahead of this on their links.
    pub fn mark(&self, period: u64) {
        let peers = self.peers.read();
        let proxies = peers.values().filter(|linked| linked.registrations.load(Relaxed) > 0);
        proxies.for_each(|linked| linked.peer.reply(0, Body::Mark(period)));
    }

    /// Ask once the topic is registered, so that a write is either delivered or known here.
    pub fn is_untouched_since(&self, topic: &str, list: u64) -> bool {
        self.written.is_untouched_since(topic, list)
    }

    pub fn note_server(&self, peer: &Peer) {
        self.peers.write().entry(peer.id).and_modify(|linked| linked.is_server = true);
    }

    pub fn note_following(&self, peer: &Peer, list: u64) {
        self.peers.write().entry(peer.id).and_modify(|linked| linked.list = list);
    }

    pub fn all_follow(&self, list: u64) -> bool {
        let follows =
            |linked: &Linked| linked.list >= list || linked.registrations.load(Relaxed) == 0;
        self.peers.read().values().all(follows)
    }

    /// The proxies and API servers, without the routers that link for their effects.
    pub fn server_count(&self) -> usize {
        self.peers.read().values().filter(|linked| linked.is_server).count()
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > self.limit_bytes
    }

    /// The peer must not follow the topic already. Returns the name that all its followers share.
    fn follow(&self, topic: &str, peer: &Peer) -> Arc<str> {
        let mut followed = self.topics.entry(topic.into()).or_insert_with(|| {
            self.bytes.fetch_add(weigh(topic), Relaxed);
            Followed { seq: 0, peers: Vec::with_capacity(1) }
        });
        self.bytes.fetch_add(REGISTRATION_BYTES, Relaxed);
        followed.peers.push(peer.clone());
        followed.key().clone()
    }

    /// The peer must follow the topic.
    fn unfollow(&self, topic: &str, peer: &Peer) {
        let removed = self.topics.remove_if_mut(topic, |_, followed| {
            followed.peers.retain(|other| other.id != peer.id);
            followed.peers.is_empty()
        });
        self.bytes.fetch_sub(REGISTRATION_BYTES + removed.map_or(0, |_| weigh(topic)), Relaxed);
    }

    fn send(&self, topic: &str, delivery: impl FnOnce() -> Delivery, standing: &Standing) -> Part {
        self.written.note(topic, &standing.ring);
        let part = standing.part_in(topic);
        if part == Part::Stranger {
            // The topic moved while its write was under way, and its followers with it.
            self.send_to(self.peers.read().values().map(|linked| &linked.peer), delivery());
        } else if let Some(mut followed) = self.topics.get_mut(topic) {
            followed.seq += u64::from(part == Part::Primary);
            let seq = if part == Part::Primary { followed.seq } else { 0 };
            self.send_to(followed.peers.iter(), Delivery { seq, ..delivery() });
        }
        part
    }

    fn send_to<'a>(&self, peers: impl ExactSizeIterator<Item = &'a Peer>, mut delivery: Delivery) {
        let mut shared_bytes = 0;
        if peers.len() > 1 {
            shared_bytes = delivery.post.len();
            delivery.post = self.pool.share(delivery.post);
        }
        for peer in peers {
            let body = Some(Body::Delivery(delivery.clone()));
            peer.sender.send_shared(FromRouter { id: 0, body }, shared_bytes);
        }
    }
}

pub(crate) fn reread(topic: &str) -> Delivery {
    let post = Post { topic: topic.into(), cells: Vec::new() }.encode_to_vec().into();
    Delivery { post, seq: 0, reread: true }
}

fn weigh(topic: &str) -> usize {
    TOPIC_BYTES + memory::shared(topic.len())
}
