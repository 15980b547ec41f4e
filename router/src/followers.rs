//! Which links follow which topics, and each topic's sequence number.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::RwLock;
use prost::Message;
use tidings_link::pipe::Sender;
use tidings_proto::link::{Delivery, FromRouter, Post, from_router::Body};

use crate::{hottest::Hottest, peer::Peer, standing::Part};

#[derive(Default)]
pub(crate) struct Followers {
    topics: DashMap<Arc<str>, Followed>,
    peers: RwLock<BTreeMap<u64, Peer>>,
    last_peer: AtomicU64,
    pub hottest: Hottest,
}

#[derive(Default)]
struct Followed {
    seq: u64,
    peers: Vec<Peer>,
}

impl Followers {
    pub fn add_peer(&self, sender: Sender<FromRouter>) -> Peer {
        let peer = Peer { id: self.last_peer.fetch_add(1, Ordering::Relaxed), sender };
        self.peers.write().insert(peer.id, peer.clone());
        peer
    }

    pub fn remove_peer(&self, peer: &Peer) {
        self.peers.write().remove(&peer.id);
    }

    /// The peer must not follow the topic already.
    pub fn follow(&self, topic: Arc<str>, peer: &Peer) {
        self.topics.entry(topic).or_default().peers.push(peer.clone());
    }

    pub fn unfollow(&self, topic: &str, peer: &Peer) {
        self.topics.remove_if_mut(topic, |_, followed| {
            followed.peers.retain(|other| other.id != peer.id);
            followed.peers.is_empty()
        });
    }

    /// `post` is encoded only if there is someone to send it to.
    pub fn deliver(&self, topic: &str, post: impl FnOnce() -> Bytes, part: Part) {
        self.hottest.count(topic);
        self.send(topic, || Delivery { post: post(), ..Delivery::default() }, part);
    }

    pub fn ask_to_read(&self, topic: &str, part: Part) {
        let post = Post { topic: topic.into(), cells: Vec::new() }.encode_to_vec().into();
        self.send(topic, || Delivery { post, seq: 0, reread: true }, part);
    }

    pub fn is_followed(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    pub fn peer_count(&self) -> usize {
        self.peers.read().len()
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    fn send(&self, topic: &str, delivery: impl FnOnce() -> Delivery, part: Part) {
        let send = |peers: &mut dyn Iterator<Item = &Peer>, delivery: Delivery| {
            peers.for_each(|peer| peer.reply(0, Body::Delivery(delivery.clone())));
        };
        if part == Part::Stranger {
            // The topic moved while its write was under way, and its followers with it.
            send(&mut self.peers.read().values(), delivery());
        } else if let Some(mut followed) = self.topics.get_mut(topic) {
            followed.seq += u64::from(part == Part::Primary);
            let seq = if part == Part::Primary { followed.seq } else { 0 };
            send(&mut followed.peers.iter(), Delivery { seq, ..delivery() });
        }
    }
}
