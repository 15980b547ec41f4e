//! Store, then fan out, then acknowledge.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tidings_link::Encoder;
use tidings_metrics::{Budget, METRICS, StoreCall, Trouble};
use tidings_proto::{
    Error,
    link::{Done, Post, Posts, Quota, Refused, SentPost, Terms, from_router::Body},
    memory,
};
use tidings_store::StoreError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Router, peer::Peer, standing::Part};

/// What a write counts for beyond its own bytes: its task, and its place in each queue.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// A write under way cannot be given up. So those that count for more than this must leave an eighth
/// of the budget free, and are the first to be shed.
const LARGE_WRITE_BYTES: usize = 64 << 10;

/// Writes of unknown result that are retried at once, so that a sick store is not buried.
const RETRY_SLOTS: usize = 32;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

static FAILED: Trouble = Trouble::new("the store fails writes");
static RETRIES: Trouble = Trouble::new("a write of unknown result is retried until it is stored");

/// One call.
struct Write {
    /// The last may be the ceiling on stamps, which is stored and not delivered.
    posts: Vec<Arc<Post>>,
    /// Those to deliver.
    sent: Vec<SentPost>,
    terms: Terms,
    reply: Reply,
}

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
        let reserve = if cost > LARGE_WRITE_BYTES { self.budget_bytes as usize / 8 } else { 0 };
        let fits =
            reserve == 0 || self.is_idle() || cost + reserve <= self.budget.available_permits();
        let room = fits.then(|| self.budget.clone().try_acquire_many_owned(cost as u32).ok());
        room.flatten().ok_or_else(|| Budget::Writes.shed("the store is not keeping up with writes"))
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
    pub(crate) fn write(self: &Arc<Self>, peer: &Peer, id: u64, call: Posts) {
        let Posts { posts: sent, terms } = call;
        let posts = match sent.iter().map(SentPost::decode).collect::<Result<Vec<_>, _>>() {
            Ok(posts) => posts,
            Err(error) => return peer.reply(id, Body::Error(Error::invalid(error.to_string()))),
        };
        // Small cells take several times as much decoded.
        let decoded = posts.iter().map(|post| memory::post(post));
        let encoded_len =
            |post: &SentPost| if let SentPost::Encoded(bytes) = post { bytes.len() } else { 0 };
        let bytes = sent.iter().map(encoded_len).chain(decoded).sum();
        let room = match self.writes.take_room(bytes, sent.len()) {
            Ok(room) => room,
            Err(error) => return peer.reply(id, Body::Error(error)),
        };
        let standing = self.standing.borrow();
        if let Err(reason) = standing.admit(posts.iter().map(|post| &*post.topic)) {
            return peer.refuse(id, reason);
        }
        drop(standing);
        let router = self.clone();
        let reply = Reply(Mutex::new(Some((peer.clone(), id))));
        let write = Write { posts, sent, terms: terms.unwrap_or_default(), reply };
        self.spawn(async move { router.write_on_terms(write, room).await });
    }

    async fn write_on_terms(&self, mut write: Write, mut room: OwnedSemaphorePermit) {
        if let Some(stamp) = write.terms.stamp
            && let Err(objection) = self.stamps.admit(stamp, self.clock.now(), &*self.store).await
        {
            return write.reply.send(objection);
        }
        let are_stored = match write.terms.quota {
            Some(quota) => Box::pin(self.write_within_quota(&mut write, quota)).await,
            None => self.store_all(&mut write).await,
        };
        let Write { posts, sent, terms, reply } = write;
        if are_stored
            && !terms.are_recorded
            && let Some(record) = self.record_of(&posts, &sent)
        {
            drop((posts, sent));
            Box::pin(self.record(record, &mut room, |error| reply.send(Body::Error(error)))).await;
        }
        reply.send(Body::Done(Done {}));
    }

    /// Says whether it is stored. It replies only to a failure.
    async fn write_within_quota(&self, write: &mut Write, quota: Quota) -> bool {
        let [post] = &mut write.posts[..] else {
            write.reply.send(Body::Error(Error::invalid("a quota is for one post")));
            return false;
        };
        let post = Arc::make_mut(post);
        let count = post.cells.len();
        let share = match self.quotas.admit(post, quota, self.clock.now()).await {
            Ok(share) => share,
            Err(error) => {
                write.reply.send(Body::Error(error));
                return false;
            }
        };
        if quota.is_trial || quota.is_reservation || post.cells.is_empty() {
            return false;
        } else if post.cells.len() < count {
            write.sent = vec![SentPost::Decoded(write.posts[0].clone())];
        }
        let is_stored = self.store_all(write).await;
        if !is_stored {
            self.quotas.give_back(share);
        }
        is_stored
    }

    /// Says whether all are stored. It replies only to a failure.
    async fn store_all(&self, write: &mut Write) -> bool {
        let intent = self.intents.declare(write.posts.iter().map(|post| &*post.topic));
        let fail = |error: StoreError| write.reply.send(Body::Error(error.into()));
        let Ok(_intent) = intent.heard().await.map_err(fail) else { return false };
        let ceiling = write.terms.stamp.and_then(|stamp| self.stamps.raise_ceiling(stamp.greatest));
        let ceiling = ceiling.map(Arc::new);
        write.posts.extend(ceiling.clone());
        let write = &*write;
        let count = write.posts.len();
        let together = if self.store.shares_writes() { count.max(1) } else { 1 };
        let groups = (0..count).step_by(together).map(|first| first..first + together);
        let mut writes: FuturesUnordered<_> =
            groups.map(|group| self.store_then_fan_out(write, group)).collect();
        let mut are_stored = true;
        while let Some(is_stored) = writes.next().await {
            are_stored &= is_stored;
        }
        if let Some(ceiling) = ceiling.filter(|_| are_stored) {
            self.stamps.stored(&ceiling);
        }
        are_stored
    }

    async fn store_then_fan_out(&self, write: &Write, group: Range<usize>) -> bool {
        let posts = &write.posts[group.clone()];
        if let Err(error) = StoreCall::Write.measure(self.store.write_together(posts)).await {
            FAILED.report(&error);
            write.reply.send(Body::Error(error.clone().into()));
            let StoreError::Unknown(_) = error else { return false };
            // They may be in the store, so subscribers must get them even if the caller gives up.
            Box::pin(self.write_until_stored(posts)).await;
        }
        if write.terms.quota.is_none() {
            posts.iter().for_each(|post| self.quotas.count(post));
        }
        let sent = &write.sent[group.start..group.end.min(write.sent.len())];
        if let Err(reason) = self.fan_out(posts, sent) {
            write.reply.send(Body::Refused(Refused { reason: reason.into() }));
        }
        true
    }

    async fn write_until_stored(&self, posts: &[Arc<Post>]) {
        loop {
            let _slot = self.writes.retries.acquire().await;
            match StoreCall::Write.measure(self.store.write_together(posts)).await {
                Ok(()) => return,
                Err(error) => RETRIES.report(error),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Says whether the posts may be acknowledged: the lease or a topic may have gone meanwhile.
    fn fan_out(&self, posts: &[Arc<Post>], sent: &[SentPost]) -> Result<(), &'static str> {
        self.writes.stored.fetch_add(sent.len() as u64, Ordering::Relaxed);
        METRICS.posts_total.inc_by(sent.len() as u64);
        let (standing, mut weakest) = (self.standing.borrow(), Part::Primary);
        let mut encoder = Encoder::default();
        for (post, sent) in posts.iter().zip(sent) {
            let part = self.followers.deliver(&post.topic, || encoder.encode_post(sent), &standing);
            weakest = weakest.max(part);
        }
        standing.may_acknowledge(weakest)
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

#[cfg(test)]
mod tests {
    use prost::Message;
    use tidings_link::Settings;
    use tidings_proto::Cell;

    use super::*;
    use crate::rig::Rig;

    #[test]
    fn large_writes_leave_room_for_small_ones() {
        let writes = Writes::new(8 << 20);
        let large = Vec::from_iter(std::iter::from_fn(|| writes.take_room(1 << 20, 0).ok()));
        assert_eq!(large.len(), 7);
        assert!(writes.take_room(100, 1).is_ok());
        drop(large);
        assert!(writes.take_room(9 << 20, 1).is_ok());
    }

    #[tokio::test]
    async fn posts_of_small_cells_are_charged_as_decoded() {
        let rig = Rig::start(Settings { write_bytes: 1 << 20, ..Settings::default() }).await;
        let cells = Vec::from_iter((0..4000).map(|key| Cell::put(key.to_string(), "f", "v", 1)));
        let post = Post { topic: "t".into(), cells };
        assert!(post.encoded_len() < 100_000);
        let _half = rig.router.writes.take_room(1 << 19, 0).unwrap();
        let refusal = rig.routers.post([post]).await.unwrap_err();
        assert!(refusal.message.contains("not keeping up"), "{refusal}");
    }
}
