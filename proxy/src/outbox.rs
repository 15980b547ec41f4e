//! What waits to be sent to one client. Topics fill it; the connection's task empties it.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
};

use parking_lot::{Mutex, MutexGuard};
use tidings_proto::Error;

use crate::{
    frame::{Format, Frame},
    topic::Topic,
};

/// Unsent replies past which a client's further commands are left unread.
const REPLY_BYTES: usize = 256 << 10;

pub(crate) struct Outbox {
    format: Format,
    limit_bytes: usize,
    /// A topic that grants this client access has changed.
    is_alerted: AtomicBool,
    /// The connection has been woken through this, for something other than frames to send.
    is_stirred: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Frame>,
    bytes: usize,
    reply_bytes: usize,
    /// Topics that owe this client something and are waiting for room, each at most once.
    owing: VecDeque<Arc<Topic>>,
    closing: Option<Box<Error>>,
    /// Taken on waking, so that a burst of frames wakes the connection once.
    waker: Option<Waker>,
}

/// What the connection should do once it has sent the frames that it took.
pub(crate) enum Next {
    /// Nothing; it will be woken.
    Wait,
    TakeMore,
    CatchUp(Arc<Topic>),
}

impl Outbox {
    pub fn new(format: Format, limit_bytes: usize) -> Arc<Self> {
        let (is_alerted, is_stirred) = Default::default();
        Arc::new(Self { format, limit_bytes, is_alerted, is_stirred, queue: Mutex::default() })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Queues the frame even past the limit. The caller must bound how often it does that.
    pub fn push(&self, frame: Frame) {
        let weight = frame.weight(self.format);
        enqueue(self.queue.lock(), frame, weight);
    }

    pub fn push_if_room(&self, frame: &Frame) -> bool {
        let weight = frame.weight(self.format);
        let queue = self.queue.lock();
        let has_room = queue.bytes < self.limit_bytes;
        if has_room {
            enqueue(queue, frame.clone(), weight);
        }
        has_room
    }

    pub fn has_room(&self) -> bool {
        self.queue.lock().bytes < self.limit_bytes
    }

    pub fn has_room_for_replies(&self) -> bool {
        self.queue.lock().reply_bytes < REPLY_BYTES
    }

    /// Has the connection come back to the topic when there is room.
    pub fn call_back(&self, topic: Arc<Topic>) {
        let mut queue = self.queue.lock();
        queue.owing.push_back(topic);
        wake(queue);
    }

    pub fn cancel_call_back(&self, topic: &Arc<Topic>) {
        self.queue.lock().owing.retain(|owing| !Arc::ptr_eq(owing, topic));
    }

    pub fn cancel_call_backs(&self) {
        self.queue.lock().owing.clear();
    }

    /// Unlike a call back, it does not wait for room: a client that stops reading still loses access.
    pub fn alert(&self) {
        self.is_alerted.store(true, Ordering::Release);
        wake(self.queue.lock());
    }

    pub fn take_alert(&self) -> bool {
        self.is_alerted.load(Ordering::Relaxed) && self.is_alerted.swap(false, Ordering::Acquire)
    }

    pub fn take_stir(&self) -> bool {
        self.is_stirred.load(Ordering::Relaxed) && self.is_stirred.swap(false, Ordering::Acquire)
    }

    pub fn close(&self, reason: Error) {
        let mut queue = self.queue.lock();
        queue.closing = Some(Box::new(reason));
        wake(queue);
    }

    /// An error says why the connection must close.
    pub fn wake_on_change(&self, waker: &Waker) -> Result<(), Error> {
        let mut queue = self.queue.lock();
        if queue.waker.is_none() {
            queue.waker = Some(waker.clone());
        }
        if self.is_stirred.load(Ordering::Relaxed) {
            waker.wake_by_ref();
        }
        queue.closing.take().map_or(Ok(()), |reason| Err(*reason))
    }

    /// Hands over frames in order, for as long as `wants_more` says so after each.
    pub fn take(&self, mut wants_more: impl FnMut(&Frame) -> bool) -> Next {
        let mut queue = self.queue.lock();
        let mut more = true;
        while more && let Some(frame) = queue.frames.pop_front() {
            let weight = frame.weight(self.format);
            queue.bytes -= weight;
            queue.reply_bytes -= if frame.is_reply() { weight } else { 0 };
            more = wants_more(&frame);
        }
        if queue.bytes <= self.limit_bytes / 2
            && let Some(topic) = queue.owing.pop_front()
        {
            return Next::CatchUp(topic);
        }
        if queue.frames.is_empty() { Next::Wait } else { Next::TakeMore }
    }

    /// Gives back the memory that a burst took.
    pub fn shrink(&self) {
        let mut queue = self.queue.lock();
        queue.frames.shrink_to(4);
        queue.owing.shrink_to_fit();
    }
}

impl Wake for Outbox {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_stirred.store(true, Ordering::Release);
        wake(self.queue.lock());
    }
}

fn enqueue(mut queue: MutexGuard<'_, Queue>, frame: Frame, weight: usize) {
    queue.bytes += weight;
    queue.reply_bytes += if frame.is_reply() { weight } else { 0 };
    queue.frames.push_back(frame);
    wake(queue);
}

fn wake(mut queue: MutexGuard<'_, Queue>) {
    let waker = mem::take(&mut queue.waker);
    drop(queue);
    if let Some(waker) = waker {
        waker.wake();
    }
}
