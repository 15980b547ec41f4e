//! Store, then fan out, then acknowledge.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use prost::Message;
use tidings_metrics::{Budget, METRICS, StoreCall};
use tidings_proto::{
    Error,
    link::{Done, Post, Refused, from_router::Body},
};
use tidings_store::StoreError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Router, peer::Peer, standing::Part};

/// What a write counts for beyond its own bytes: its decoded form, and its place in each queue.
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
    pub fn take_room(&self, bytes: usize, writes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let cost = (bytes + writes * WRITE_OVERHEAD_BYTES).min(self.budget_bytes as usize);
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
    pub(crate) fn write(self: &Arc<Self>, peer: &Peer, id: u64, encoded: Vec<Bytes>) {
        let bytes = encoded.iter().map(Bytes::len).sum();
        let room = match self.writes.take_room(bytes, encoded.len()) {
            Ok(room) => room,
            Err(error) => return peer.reply(id, Body::Error(error)),
        };
        let posts = encoded.iter().map(|post| Post::decode(&post[..]).map(Arc::new));
        let posts = match posts.collect::<Result<Vec<_>, _>>() {
            Ok(posts) => posts,
            Err(error) => return peer.reply(id, Body::Error(Error::invalid(error.to_string()))),
        };
        let standing = self.standing.borrow();
        if let Err(reason) = standing.admit(posts.iter().map(|post| &*post.topic)) {
            return peer.refuse(id, reason);
        }
        drop(standing);
        let (router, reply) = (self.clone(), Reply(Mutex::new(Some((peer.clone(), id)))));
        self.spawn(async move {
            let together = if router.store.shares_writes() { posts.len().max(1) } else { 1 };
            let groups = posts.chunks(together).zip(encoded.chunks(together));
            let write = |(posts, encoded)| router.store_then_fan_out(posts, encoded, &reply);
            let mut writes: FuturesUnordered<_> = groups.map(write).collect();
            while writes.next().await.is_some() {}
            reply.send(Body::Done(Done {}));
            drop(room);
        });
    }

    /// It replies only to a failure.
    async fn store_then_fan_out(&self, posts: &[Arc<Post>], encoded: &[Bytes], reply: &Reply) {
        if let Err(error) = StoreCall::Write.measure(self.store.write_together(posts)).await {
            reply.send(Body::Error(error.clone().into()));
            let StoreError::Unknown(_) = error else { return };
            // They may be in the store, so subscribers must get them even if the caller gives up.
            Box::pin(self.write_until_stored(posts)).await;
        }
        if let Err(reason) = self.fan_out(posts, encoded) {
            reply.send(Body::Refused(Refused { reason: reason.into() }));
        }
    }

    async fn write_until_stored(&self, posts: &[Arc<Post>]) {
        loop {
            let _slot = self.writes.retries.acquire().await;
            if StoreCall::Write.measure(self.store.write_together(posts)).await.is_ok() {
                return;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Says whether the posts may be acknowledged: the lease or a topic may have gone meanwhile.
    fn fan_out(&self, posts: &[Arc<Post>], encoded: &[Bytes]) -> Result<(), &'static str> {
        self.writes.stored.fetch_add(posts.len() as u64, Ordering::Relaxed);
        METRICS.posts_total.inc_by(posts.len() as u64);
        let (standing, mut weakest) = (self.standing.borrow(), Part::Primary);
        for (post, encoded) in posts.iter().zip(encoded) {
            let part = standing.part_in(&post.topic);
            self.followers.deliver(&post.topic, || encoded.clone(), part);
            weakest = weakest.max(part);
        }
        standing.vouch(weakest)
    }
}

/// Only the first is sent.
struct Reply(Mutex<Option<(Peer, u64)>>);

impl Reply {
    fn send(&self, body: Body) {
        if let Some((peer, id)) = self.0.lock().take() {
            peer.reply(id, body);
        }
    }
}
