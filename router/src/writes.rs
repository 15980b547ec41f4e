//! Store, then fan out, then acknowledge.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use tidings_metrics::{Budget, METRICS, StoreCall};
use tidings_proto::{
    Error,
    link::{Done, Post, from_router::Body},
};
use tidings_store::StoreError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Router, peer::Peer};

/// What a write counts for beyond its own bytes: its task and its decoded form.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// Writes of unknown result that are retried at once, so that a sick store is not buried.
const RETRY_SLOTS: usize = 32;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Writes {
    budget: Arc<Semaphore>,
    budget_bytes: u32,
    retries: Semaphore,
    stored: AtomicU64,
}

impl Writes {
    pub fn new(budget_bytes: u32) -> Self {
        Self {
            budget: Arc::new(Semaphore::new(budget_bytes as usize)),
            budget_bytes,
            retries: Semaphore::new(RETRY_SLOTS),
            stored: AtomicU64::new(0),
        }
    }

    /// Call this before checking the fence, so that a fenced router that looks idle stays so.
    pub fn take_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let cost = (bytes + WRITE_OVERHEAD_BYTES).min(self.budget_bytes as usize);
        let room = self.budget.clone().try_acquire_many_owned(cost as u32);
        room.map_err(|_| Budget::Writes.shed("the store is not keeping up with writes"))
    }

    pub fn is_idle(&self) -> bool {
        self.budget.available_permits() == self.budget_bytes as usize
    }

    pub fn measure(&self) {
        let limit = self.budget_bytes as usize;
        Budget::Writes.show_use(limit - self.budget.available_permits(), limit);
    }

    pub fn stored(&self) -> u64 {
        self.stored.load(Ordering::Relaxed)
    }
}

impl Router {
    pub(crate) fn write(self: &Arc<Self>, peer: &Peer, id: u64, encoded: Bytes) {
        let permit = match self.writes.take_room(encoded.len()) {
            Ok(permit) => permit,
            Err(error) => return peer.reply(id, Body::Error(error)),
        };
        let post = match Post::decode(&encoded[..]) {
            Ok(post) => Arc::new(post),
            Err(error) => return peer.reply(id, Body::Error(Error::invalid(error.to_string()))),
        };
        if let Err(reason) = self.standing.borrow().admit(&post.topic) {
            return peer.refuse(id, reason);
        }
        let (router, peer) = (self.clone(), peer.clone());
        self.spawn(async move {
            router.store_then_fan_out(&peer, id, post, &encoded).await;
            drop(permit);
        });
    }

    async fn store_then_fan_out(&self, peer: &Peer, id: u64, post: Arc<Post>, encoded: &Bytes) {
        let Err(error) = StoreCall::Write.measure(self.store.write(post.clone())).await else {
            return match self.fan_out(&post.topic, encoded) {
                Ok(()) => peer.reply(id, Body::Done(Done {})),
                Err(reason) => peer.refuse(id, reason),
            };
        };
        peer.reply(id, Body::Error(Error::unavailable(format!("the store failed: {error}"))));
        if let StoreError::Unknown(_) = error {
            // It may be in the store, so subscribers must get it even if the caller gives up.
            Box::pin(self.write_until_stored(&post)).await;
            let _ = self.fan_out(&post.topic, encoded);
        }
    }

    async fn write_until_stored(&self, post: &Arc<Post>) {
        loop {
            let _slot = self.writes.retries.acquire().await;
            if StoreCall::Write.measure(self.store.write(post.clone())).await.is_ok() {
                return;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Says whether the post may be acknowledged: the lease or the topic may have gone meanwhile.
    fn fan_out(&self, topic: &str, encoded: &Bytes) -> Result<(), &'static str> {
        self.writes.stored.fetch_add(1, Ordering::Relaxed);
        METRICS.posts_total.inc();
        let standing = self.standing.borrow();
        let part = standing.part_in(topic);
        self.followers.deliver(topic, || encoded.clone(), part);
        standing.vouch(part)
    }
}
