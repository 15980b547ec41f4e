//! A two-way, ordered channel of messages that is bounded in bytes.
//!
//! It delivers everything or closes: a message is never dropped while the pipe stays open. Roles
//! in one process share a pipe directly; [`crate::wire`] stretches one over a socket.
//!
//! Messages that can wait for room are counted apart from those that cannot, so they never cause
//! an overflow, and the small among them apart from the large, so they never wait for those.

mod pool;
#[cfg(test)]
mod tests;
mod weight;

use std::{
    mem,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use self::pool::Member;
pub use self::{pool::Pool, weight::Weigh};
use crate::give_way::give_way;

/// A message that can wait is large past this.
const SMALL_BYTES: usize = 256 << 10;

/// Past it, or past an eighth of the limit, a lane's messages wait. More would only add delay.
const LANE_BYTES: usize = 1 << 20;

/// The places for messages that are kept after a burst.
const KEPT_PLACES: usize = 1024;

/// One end. Dropping its receiver closes both directions.
pub struct Pipe<Out, In> {
    pub sender: Sender<Out>,
    pub receiver: Receiver<In>,
}

pub struct Sender<T>(Arc<Queue<T>>);

pub struct Receiver<T>(Arc<Queue<T>>);

struct Queue<T> {
    state: Mutex<State<T>>,
    limit_bytes: usize,
    pool: OnceLock<Arc<Pool>>,
    /// Large messages wait for room one at a time.
    large_turn: tokio::sync::Mutex<()>,
    filled: Notify,
    emptied: Notify,
    closed: CancellationToken,
}

struct State<T> {
    messages: Vec<T>,
    waiting: Load,
    /// The receiver's batch, which is in memory until it asks for the next.
    taken: Load,
    /// Nothing more is queued.
    is_ended: bool,
}

#[derive(Default)]
struct Load {
    /// Of messages that cannot wait.
    urgent: usize,
    small: usize,
    large: usize,
    /// What the pool has been charged for the first two.
    pooled: usize,
    /// The pool's room for the large ones.
    rooms: Vec<OwnedSemaphorePermit>,
}

pub fn pair<A, B>(limit_bytes: usize) -> (Pipe<A, B>, Pipe<B, A>) {
    let closed = CancellationToken::new();
    let (a, b) = (Queue::new(limit_bytes, &closed), Queue::new(limit_bytes, &closed));
    (
        Pipe { sender: Sender(a.clone()), receiver: Receiver(b.clone()) },
        Pipe { sender: Sender(b), receiver: Receiver(a) },
    )
}

impl<T: Weigh> Sender<T> {
    /// From now on, what it queues also counts against the pool.
    pub fn join(&self, pool: &Arc<Pool>) {
        assert!(self.0.pool.set(pool.clone()).is_ok(), "a queue has one pool");
        pool.add(Arc::<Queue<T>>::downgrade(&self.0));
    }

    /// Queues the message or, if the queue is full, closes the pipe.
    pub fn send(&self, message: T) {
        self.send_shared(message, 0);
    }

    /// The same, for a message of which `shared_bytes` come from [`Pool::share`].
    pub fn send_shared(&self, message: T, shared_bytes: usize) {
        let bytes = message.weigh();
        let mut state = self.0.state.lock();
        if state.waiting.urgent > self.0.limit_bytes {
            drop(state);
            return self.0.reset("its queue passed cluster.link_queue_bytes");
        }
        state.waiting.urgent += bytes;
        self.0.push(state, message, bytes.saturating_sub(shared_bytes));
    }

    /// For bulk that can wait.
    pub async fn send_when_room(&self, message: T) {
        let bytes = message.weigh();
        if bytes > SMALL_BYTES {
            self.0.closed.run_until_cancelled(Box::pin(self.send_large(message, bytes))).await;
            return;
        }
        loop {
            let emptied = self.0.emptied.notified();
            {
                let mut state = self.0.state.lock();
                if state.waiting.small <= self.0.lane_bytes() {
                    state.waiting.small += bytes;
                    return self.0.push(state, message, bytes);
                }
            }
            if self.0.closed.run_until_cancelled(emptied).await.is_none() {
                return;
            }
        }
    }

    /// It takes the pool's room last, so that a link that has stalled holds little of it.
    async fn send_large(&self, message: T, bytes: usize) {
        let _turn = self.0.large_turn.lock().await;
        loop {
            let emptied = self.0.emptied.notified();
            if self.0.state.lock().waiting.large <= self.0.lane_bytes() {
                break;
            }
            emptied.await;
        }
        let room = match self.0.pool.get() {
            Some(pool) => Some(pool.room_to_send(bytes, self.0.limit_bytes).await),
            None => None,
        };
        let mut state = self.0.state.lock();
        if !state.is_ended {
            state.waiting.large += bytes;
            state.waiting.rooms.extend(room);
            self.0.push(state, message, 0);
        }
    }
}

impl<T> Sender<T> {
    /// Whether the queue is under half full, and is not among the heavier of a crowded pool.
    pub fn has_room(&self) -> bool {
        let bytes = self.0.state.lock().waiting.urgent;
        let is_crowding = |pool: &Arc<Pool>| pool.is_crowded_by(bytes, self.0.limit_bytes);
        bytes <= self.0.limit_bytes / 2 && !self.0.pool.get().is_some_and(is_crowding)
    }

    /// Each side still receives what was queued for it.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    /// Whether what was queued has been given up.
    pub(crate) fn is_ended(&self) -> bool {
        self.0.state.lock().is_ended
    }

    /// Room in this end's pool for a large frame from the other end.
    pub(crate) async fn room_to_receive(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Some(self.0.pool.get()?.room_to_receive(bytes, self.0.limit_bytes).await)
    }
}

impl<T> Receiver<T> {
    /// Fills the empty `batch` with all that is queued. False once the pipe is closed and drained.
    pub async fn receive(&mut self, batch: &mut Vec<T>) -> bool {
        debug_assert!(batch.is_empty());
        batch.shrink_to(KEPT_PLACES);
        // A sender that never pauses must not starve the other tasks of this thread.
        tokio::task::coop::consume_budget().await;
        let mut open = true;
        loop {
            let (finished, was_full) = {
                let mut state = self.0.state.lock();
                mem::swap(&mut state.messages, batch);
                let load = mem::take(&mut state.waiting);
                let was_full = load.small.max(load.large) > self.0.lane_bytes();
                (mem::replace(&mut state.taken, load), was_full)
            };
            self.0.release(finished);
            if was_full {
                self.0.emptied.notify_waiters();
            }
            if !batch.is_empty() || !open {
                return !batch.is_empty();
            }
            open = self.0.closed.run_until_cancelled(self.0.filled.notified()).await.is_some();
            give_way().await;
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.end();
        let taken = mem::take(&mut self.0.state.lock().taken);
        self.0.release(taken);
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Queue<T> {
    fn new(limit_bytes: usize, closed: &CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                messages: Vec::new(),
                waiting: Load::default(),
                taken: Load::default(),
                is_ended: false,
            }),
            limit_bytes,
            pool: OnceLock::new(),
            large_turn: tokio::sync::Mutex::new(()),
            filled: Notify::new(),
            emptied: Notify::new(),
            closed: closed.clone(),
        })
    }

    fn lane_bytes(&self) -> usize {
        LANE_BYTES.min(self.limit_bytes / 8)
    }

    /// The message is already counted in its lane.
    fn push(&self, mut state: parking_lot::MutexGuard<State<T>>, message: T, pooled: usize) {
        if state.is_ended {
            state.waiting = Load::default();
            return;
        }
        state.messages.push(message);
        let is_first = state.messages.len() == 1;
        let pool = self.pool.get();
        if let Some(pool) = pool {
            state.waiting.pooled += pooled;
            pool.charge(pooled);
        }
        drop(state);
        if is_first {
            self.filled.notify_one();
        }
        if let Some(pool) = pool {
            pool.keep_within(self.limit_bytes);
        }
    }

    /// Closes the pipe and frees what is queued. Since nothing follows, that leaves no hole.
    fn end(&self) {
        let (_messages, load) = {
            let mut state = self.state.lock();
            state.is_ended = true;
            (mem::take(&mut state.messages), mem::take(&mut state.waiting))
        };
        self.closed.cancel();
        self.release(load);
    }

    fn release(&self, load: Load) {
        if let Some(pool) = self.pool.get().filter(|_| load.pooled > 0) {
            pool.release(load.pooled);
        }
    }
}

impl<T: Send> Member for Queue<T> {
    fn bytes(&self) -> usize {
        let State { waiting, taken, .. } = &*self.state.lock();
        waiting.urgent + waiting.small + taken.urgent + taken.small
    }

    fn reset(&self, cause: &str) {
        if let Some(pool) = self.pool.get().filter(|_| !self.closed.is_cancelled()) {
            pool.overflows.report(cause);
        }
        self.end();
    }
}
