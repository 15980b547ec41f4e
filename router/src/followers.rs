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
use tidings_link::pipe::Sender;
use tidings_proto::link::{Delivery, FromRouter, from_router::Body};

use crate::{peer::Peer, standing::Part};

#[derive(Default)]
pub(crate) struct Followers {
    topics: DashMap<Arc<str>, Followed>,
    peers: RwLock<BTreeMap<u64, Peer>>,
    last_peer: AtomicU64,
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

    pub fn deliver(&self, topic: &str, post: &Bytes, part: Part) {
        let send =
            |peer: &Peer, seq| peer.reply(0, Body::Delivery(Delivery { post: post.clone(), seq }));
        if part == Part::Stranger {
            // The topic moved while its write was under way, and its followers with it.
            self.peers.read().values().for_each(|peer| send(peer, 0));
        } else if let Some(mut followed) = self.topics.get_mut(topic) {
            followed.seq += u64::from(part == Part::Primary);
            let seq = if part == Part::Primary { followed.seq } else { 0 };
            followed.peers.iter().for_each(|peer| send(peer, seq));
        }
    }

    pub fn peer_count(&self) -> usize {
        self.peers.read().len()
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }
}
