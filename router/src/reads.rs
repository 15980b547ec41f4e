//! Reads of the store, with equal ones merged.
//!
//! A caller never joins a read that is under way, which could miss a write from before its call.
//! Those who arrive meanwhile share the next one.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem,
    sync::Arc,
};

use parking_lot::Mutex;
use tidings_metrics::{Budget, StoreCall};
use tidings_proto::link::{FromRouter, Query, from_router::Body};
use tokio::sync::Semaphore;

use crate::{Router, peer::Peer};

/// Reads that the store is given at once. The rest wait.
const READ_SLOTS: usize = 128;

/// Calls that may wait. Past it, reads are refused.
const WAITING_READS: usize = 65_536;

type Caller = (Peer, u64);

pub(crate) struct Reads {
    waiting: Mutex<Waiting>,
    slots: Semaphore,
}

#[derive(Default)]
struct Waiting {
    /// A query has an entry for as long as a task is working on it.
    callers: HashMap<Query, Vec<Caller>>,
    count: usize,
}

impl Default for Reads {
    fn default() -> Self {
        Self { waiting: Mutex::default(), slots: Semaphore::new(READ_SLOTS) }
    }
}

impl Reads {
    fn take_callers(&self, query: &Query) -> Vec<Caller> {
        let mut waiting = self.waiting.lock();
        let callers = waiting.callers.get_mut(query).map(mem::take).unwrap_or_default();
        waiting.count -= callers.len();
        callers
    }

    fn finish_if_unwanted(&self, query: &Query) -> bool {
        let mut waiting = self.waiting.lock();
        waiting.callers.get(query).is_some_and(Vec::is_empty)
            && waiting.callers.remove(query).is_some()
    }
}

impl Router {
    pub(crate) fn read(self: &Arc<Self>, peer: &Peer, id: u64, query: Query) {
        let mut waiting = self.reads.waiting.lock();
        if waiting.count >= WAITING_READS {
            return peer.reply(
                id,
                Body::Error(Budget::Reads.shed("the store is not keeping up with reads")),
            );
        }
        waiting.count += 1;
        match waiting.callers.entry(query) {
            Entry::Occupied(entry) => entry.into_mut().push((peer.clone(), id)),
            Entry::Vacant(entry) => {
                self.spawn(self.clone().answer_reads(entry.key().clone()));
                entry.insert(vec![(peer.clone(), id)]);
            }
        }
    }

    async fn answer_reads(self: Arc<Self>, query: Query) {
        while !self.reads.finish_if_unwanted(&query) {
            // Held until the answers are queued, which bounds the memory that they take.
            let _slot = self.reads.slots.acquire().await;
            let callers = self.reads.take_callers(&query);
            let body = match StoreCall::Read.measure(self.store.read(&query)).await {
                Ok(slice) => Body::Slice(slice),
                Err(error) => Body::Error(error.into()),
            };
            let bodies = std::iter::repeat_n(body, callers.len());
            for ((peer, id), body) in callers.into_iter().zip(bodies) {
                peer.sender.send_when_room(FromRouter { id, body: Some(body) }).await;
            }
        }
    }
}
