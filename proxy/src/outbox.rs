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
use tidings_metrics::{Holder, Owner};
use tidings_proto::{Error, server_frame::Body};

use crate::{
    frame::{Format, Frame},
    topic::Topic,
};

/// Unsent replies past which a client's further commands are left unread.
const REPLY_BYTES: usize = 256 << 10;

pub(crate) struct Outbox {
    /// The client's account of memory.
    pub holder: Arc<Holder>,
    format: Format,
    limit_bytes: u32,
    /// A topic that grants this client access has changed.
    is_alerted: AtomicBool,
    /// The connection has been woken through this, for something other than frames to send.
    is_stirred: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// It goes before those of the backlog. Most frames find the queue empty, and so allocate nothing.
    first: Option<Frame>,
    backlog: Option<Box<Backlog>>,
    bytes: usize,
    /// These two count the frame that is being sent, too.
    reply_bytes: usize,
    own_bytes: usize,
    /// Taken on waking, so that a burst of frames wakes the connection once.
    waker: Option<Waker>,
}

/// What an idle client does without.
#[derive(Default)]
struct Backlog {
    frames: VecDeque<Frame>,
    /// A frame that is written from where it is, and so lasts until it has been.
    sending: Option<Frame>,
    /// Snapshots that are being sent beside the queue.
    aside_bytes: usize,
    /// Topics that owe this client something and are waiting for room, each at most once.
    owing: VecDeque<Arc<Topic>>,
    closing: Option<Error>,
}

/// What the connection should do once it has sent the frames that it took.
pub(crate) enum Next {
    /// Nothing; it will be woken.
    Wait,
    TakeMore,
    CatchUp(Arc<Topic>),
}

/// What became of a frame that was handed over.
pub(crate) enum Taken {
    Copied {
        wants_more: bool,
    },
    /// It will have been written by the next call.
    Borrowed,
}

impl Outbox {
    pub fn new(holder: Arc<Holder>, format: Format, limit_bytes: usize) -> Arc<Self> {
        let outbox = Arc::new(Self {
            holder,
            format,
            limit_bytes: limit_bytes.try_into().unwrap_or(u32::MAX),
            is_alerted: AtomicBool::new(false),
            is_stirred: AtomicBool::new(false),
            queue: Mutex::default(),
        });
        outbox.holder.set_owner(Arc::<Self>::downgrade(&outbox));
        outbox
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Queues the frame even past the limit. The caller must bound how often it does that.
    pub fn push(&self, frame: Frame) {
        let weight = frame.weight(self.format);
        enqueue(self.queue.lock(), frame, weight);
    }

    pub fn reply(&self, id: u32, body: Body) {
        self.push(Frame::reply(self.format, id, body));
    }

    pub fn notify(&self, body: Body) {
        self.push(Frame::notice(self.format, body));
    }

    pub fn push_if_room(&self, frame: &Frame) -> bool {
        let weight = frame.weight(self.format);
        let queue = self.queue.lock();
        let has_room = queue.bytes < self.limit_bytes as usize;
        if has_room {
            enqueue(queue, frame.clone(), weight);
        }
        has_room
    }

    pub fn has_room(&self) -> bool {
        self.queue.lock().bytes < self.limit_bytes as usize
    }

    pub fn has_room_for_replies(&self) -> bool {
        self.queue.lock().reply_bytes < REPLY_BYTES
    }

    /// Has the connection come back to the topic when there is room.
    pub fn call_back(&self, topic: Arc<Topic>) {
        let mut queue = self.queue.lock();
        queue.backlog().owing.push_back(topic);
        wake(queue);
    }

    pub fn cancel_call_back(&self, topic: &Arc<Topic>) {
        self.queue.lock().backlog().owing.retain(|owing| !Arc::ptr_eq(owing, topic));
    }

    pub fn cancel_call_backs(&self) {
        self.queue.lock().backlog().owing.clear();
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
        queue.backlog().closing = Some(reason);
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
        queue.backlog.as_mut().and_then(|backlog| backlog.closing.take()).map_or(Ok(()), Err)
    }

    /// Hands over frames in order, for as long as `send` wants more.
    pub fn take(&self, mut send: impl FnMut(&Frame) -> Taken) -> Next {
        let mut queue = self.queue.lock();
        if let Some(sent) = queue.backlog.as_mut().and_then(|backlog| backlog.sending.take()) {
            queue.let_go(&sent, sent.weight(self.format));
        }
        while let Some(frame) = queue.pop() {
            let weight = frame.weight(self.format);
            queue.bytes -= weight;
            let Taken::Copied { wants_more } = send(&frame) else {
                queue.backlog().sending = Some(frame);
                return Next::TakeMore;
            };
            queue.let_go(&frame, weight);
            if !wants_more {
                break;
            }
        }
        if queue.bytes <= self.limit_bytes as usize / 2
            && let Some(topic) =
                queue.backlog.as_mut().and_then(|backlog| backlog.owing.pop_front())
        {
            return Next::CatchUp(topic);
        }
        if queue.first.is_some() {
            return Next::TakeMore;
        }
        queue.backlog.take_if(|backlog| backlog.aside_bytes == 0 && backlog.closing.is_none());
        Next::Wait
    }

    /// What this client alone makes it hold.
    pub fn own_bytes(&self) -> usize {
        let queue = self.queue.lock();
        let places = queue.backlog.as_ref().map(|it| it.frames.capacity() + it.owing.capacity());
        queue.own_bytes + places.unwrap_or(0) * size_of::<usize>()
    }

    /// Its part of the topics' frames that it keeps in memory.
    pub fn shared_bytes(&self) -> usize {
        let queue = self.queue.lock();
        let backlog = queue.backlog.as_deref();
        let later = backlog.into_iter().flat_map(|it| it.frames.iter().chain(&it.sending));
        let frames = queue.first.iter().chain(later);
        backlog.map_or(0, |it| it.aside_bytes) + frames.map(Frame::share_of_each).sum::<usize>()
    }

    pub fn set_aside_bytes(&self, bytes: usize) {
        self.queue.lock().backlog().aside_bytes = bytes;
    }

    /// For a connection whose session has ended, so that nothing is sent after the gap.
    pub fn clear(&self) {
        *self.queue.lock() = Queue::default();
    }

    fn stir(&self) {
        self.is_stirred.store(true, Ordering::Release);
        wake(self.queue.lock());
    }
}

impl Queue {
    fn backlog(&mut self) -> &mut Backlog {
        self.backlog.get_or_insert_default()
    }

    fn push(&mut self, frame: Frame) {
        if self.first.is_none() {
            self.first = Some(frame);
        } else {
            self.backlog().frames.push_back(frame);
        }
    }

    fn pop(&mut self) -> Option<Frame> {
        let second = self.backlog.as_mut().and_then(|backlog| backlog.frames.pop_front());
        mem::replace(&mut self.first, second)
    }

    fn let_go(&mut self, frame: &Frame, weight: usize) {
        self.reply_bytes -= if frame.is_reply() { weight } else { 0 };
        self.own_bytes -= if frame.is_shared() { 0 } else { weight };
    }
}

impl Wake for Outbox {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.stir();
    }
}

impl Owner for Outbox {
    fn hear_of_eviction(&self) {
        self.stir();
    }
}

fn enqueue(mut queue: MutexGuard<'_, Queue>, frame: Frame, weight: usize) {
    queue.bytes += weight;
    queue.reply_bytes += if frame.is_reply() { weight } else { 0 };
    queue.own_bytes += if frame.is_shared() { 0 } else { weight };
    queue.push(frame);
    wake(queue);
}

fn wake(mut queue: MutexGuard<'_, Queue>) {
    let waker = mem::take(&mut queue.waker);
    drop(queue);
    if let Some(waker) = waker {
        waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tidings_metrics::{Budget, Pool};
    use tidings_proto::{Pong, ServerFrame};

    use super::*;

    fn outbox() -> Arc<Outbox> {
        Outbox::new(Pool::new(Budget::Clients, 1 << 20).holder(), Format::Protobuf, 1 << 20)
    }

    #[test]
    fn frames_leave_in_order_and_leave_nothing_behind() {
        let outbox = outbox();
        let mut sent = Vec::new();
        let mut take_one = || {
            outbox.take(|frame| {
                let id = ServerFrame::decode(&frame.bytes(Format::Protobuf)[..]).unwrap().id;
                sent.push(id);
                if id.is_multiple_of(2) {
                    Taken::Borrowed
                } else {
                    Taken::Copied { wants_more: false }
                }
            })
        };
        for id in 0..10_u32 {
            outbox.reply(id, Body::Pong(Pong {}));
            if id.is_multiple_of(3) {
                take_one();
            }
        }
        while !matches!(take_one(), Next::Wait) {}
        assert_eq!(sent, Vec::from_iter(0..10));
        assert_eq!(outbox.own_bytes(), 0);
        assert!(outbox.queue.lock().backlog.is_none());
    }

    #[test]
    fn an_idle_outbox_keeps_a_close_and_hears_of_an_eviction() {
        let outbox = outbox();
        outbox.close(Error::unavailable("stopping"));
        outbox.take(|_| Taken::Borrowed);
        assert!(outbox.wake_on_change(Waker::noop()).is_err());
        outbox.holder.evict();
        assert!(outbox.take_stir());
    }
}
