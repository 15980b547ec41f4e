//! A two-way, ordered channel of messages that is bounded in bytes.
//!
//! It delivers everything or closes: a message is never dropped while the pipe stays open. Roles
//! in one process share a pipe directly; [`crate::wire`] stretches one over a socket.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// One end. Dropping its receiver closes both directions.
pub struct Pipe<Out, In> {
    pub sender: Sender<Out>,
    pub receiver: Receiver<In>,
}

pub struct Sender<T>(Arc<Queue<T>>);

pub struct Receiver<T>(Arc<Queue<T>>);

struct Queue<T> {
    waiting: Mutex<Waiting<T>>,
    limit_bytes: usize,
    filled: Notify,
    emptied: Notify,
    closed: CancellationToken,
}

struct Waiting<T> {
    messages: Vec<T>,
    bytes: usize,
    overflowed: bool,
}

pub fn pair<A, B>(limit_bytes: usize) -> (Pipe<A, B>, Pipe<B, A>) {
    let closed = CancellationToken::new();
    let (a, b) = (Queue::new(limit_bytes, &closed), Queue::new(limit_bytes, &closed));
    (
        Pipe { sender: Sender(a.clone()), receiver: Receiver(b.clone()) },
        Pipe { sender: Sender(b), receiver: Receiver(a) },
    )
}

impl<T: Message> Sender<T> {
    /// Queues the message or, if the queue is full, closes the pipe.
    pub fn send(&self, message: T) {
        let bytes = message.encoded_len() + size_of::<T>();
        let mut waiting = self.0.waiting.lock();
        if waiting.overflowed || waiting.bytes > self.0.limit_bytes {
            if !mem::replace(&mut waiting.overflowed, true) && !self.is_closed() {
                tracing::warn!("a link overflowed and was reset");
            }
            drop(waiting);
            return self.close();
        }
        waiting.bytes += bytes;
        waiting.messages.push(message);
        if waiting.messages.len() == 1 {
            drop(waiting);
            self.0.filled.notify_one();
        }
    }

    /// For bulk that can wait, so that it never causes an overflow.
    pub async fn send_when_room(&self, message: T) {
        loop {
            let emptied = self.0.emptied.notified();
            if self.has_room() {
                return self.send(message);
            } else if self.0.closed.run_until_cancelled(emptied).await.is_none() {
                return;
            }
        }
    }
}

impl<T> Sender<T> {
    /// Whether the queue is under half full.
    pub fn has_room(&self) -> bool {
        self.0.waiting.lock().bytes <= self.0.limit_bytes / 2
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
}

impl<T> Receiver<T> {
    /// Fills the empty `batch` with all that is queued. False once the pipe is closed and drained.
    pub async fn receive(&mut self, batch: &mut Vec<T>) -> bool {
        debug_assert!(batch.is_empty());
        // A sender that never pauses must not starve the other tasks of this thread.
        tokio::task::coop::consume_budget().await;
        let mut open = true;
        loop {
            let bytes = {
                let mut waiting = self.0.waiting.lock();
                mem::swap(&mut waiting.messages, batch);
                mem::take(&mut waiting.bytes)
            };
            if bytes > self.0.limit_bytes / 2 {
                self.0.emptied.notify_waiters();
            }
            if !batch.is_empty() || !open {
                return !batch.is_empty();
            }
            open = self.0.closed.run_until_cancelled(self.0.filled.notified()).await.is_some();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.closed.cancel();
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
            waiting: Mutex::new(Waiting { messages: Vec::new(), bytes: 0, overflowed: false }),
            limit_bytes,
            filled: Notify::new(),
            emptied: Notify::new(),
            closed: closed.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn overflow_closes_the_pipe_and_leaves_no_hole() {
        let (near, mut far) = pair::<u64, u64>(100);
        (1..100).for_each(|n| near.sender.send(n));
        assert!(far.sender.is_closed());

        let mut batch = Vec::new();
        assert!(far.receiver.receive(&mut batch).await);
        assert!(batch.len() < 99 && batch.iter().copied().eq(1..=batch.len() as u64));
        near.sender.send(100);
        assert!(!far.receiver.receive(&mut Vec::new()).await);
    }

    #[tokio::test]
    async fn bulk_waits_for_room() {
        let (near, mut far) = pair::<String, u64>(100);
        near.sender.send("x".repeat(500));
        let mut bulk = Box::pin(near.sender.send_when_room("y".into()));
        assert!((&mut bulk).now_or_never().is_none());

        far.receiver.receive(&mut Vec::new()).await;
        bulk.await;
        let mut batch = Vec::new();
        far.receiver.receive(&mut batch).await;
        assert_eq!(batch, ["y"]);
        assert!(!far.sender.is_closed());
    }
}
