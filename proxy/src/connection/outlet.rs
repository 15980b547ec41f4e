//! Writes a client's frames in batches, through a buffer that belongs to the thread.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

use super::Activity;
use crate::{
    frame::Frame,
    outbox::{Next, Outbox, Taken},
    port::yield_task,
};

/// Frames are gathered up to this size for one write. A larger one is written from where it is.
const BATCH_BYTES: usize = 32 << 10;

/// The most that is written of a large frame before other tasks have their turn.
const SLICE_BYTES: usize = 128 << 10;

thread_local! {
    /// One for each thread, not for each connection.
    static BATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Outlet<W> {
    pub socket: W,
    /// What the socket would not take. It goes before anything else.
    #[allow(clippy::box_collection, reason = "an idle connection has none")]
    unsent: Option<Box<VecDeque<Bytes>>>,
    is_full: bool,
    has_written: bool,
    has_heard: bool,
}

impl<W: AsyncWrite + Unpin> Outlet<W> {
    pub fn new(socket: W) -> Self {
        Self { socket, unsent: None, is_full: false, has_written: false, has_heard: false }
    }

    /// The piece goes out ahead of the outbox's frames.
    pub fn queue(&mut self, piece: Bytes) {
        self.unsent.get_or_insert_default().push_back(piece);
    }

    pub fn unsent_pieces(&self) -> usize {
        self.unsent.as_ref().map_or(0, |unsent| unsent.len())
    }

    /// The client has sent something.
    pub fn note_input(&mut self) {
        self.has_heard = true;
    }

    /// Writes one batch from the outbox. `Next::Wait` means that all has been written.
    ///
    /// `header` is given each frame's length. `divert` may give a frame to send in place of another.
    pub fn poll_send(
        &mut self,
        outbox: &Outbox,
        cx: &mut Context<'_>,
        header: impl Fn(&mut Vec<u8>, usize),
        mut divert: impl FnMut(&Frame) -> Option<Frame>,
    ) -> Poll<io::Result<Next>> {
        ready!(self.poll_unsent(cx))?;
        let next = BATCH.with_borrow_mut(|batch| {
            batch.clear();
            let mut large = None;
            let next = outbox.take(|frame| {
                let stand_in = divert(frame);
                let payload = stand_in.as_ref().unwrap_or(frame).bytes(outbox.format());
                header(batch, payload.len());
                if payload.len() > BATCH_BYTES {
                    large = Some(payload.clone());
                    return Taken::Borrowed;
                }
                batch.extend_from_slice(payload);
                Taken::Copied { wants_more: batch.len() < BATCH_BYTES }
            });
            if !batch.is_empty() {
                let written = match self.poll_write_some(batch, cx) {
                    Poll::Ready(written) => written?,
                    Poll::Pending => 0,
                };
                if written < batch.len() {
                    self.queue(Bytes::copy_from_slice(&batch[written..]));
                }
            }
            if let Some(large) = large {
                self.queue(large);
            }
            io::Result::Ok(next)
        })?;
        if matches!(next, Next::Wait) {
            ready!(self.poll_unsent(cx))?;
        }
        Poll::Ready(Ok(next))
    }

    pub fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(mut piece) = self.unsent.as_mut().and_then(|unsent| unsent.pop_front()) {
            let written = self.poll_write_some(&piece[..piece.len().min(SLICE_BYTES)], cx)?;
            if let Poll::Ready(written) = written {
                piece.advance(written);
            }
            if !piece.is_empty() {
                self.unsent.get_or_insert_default().push_front(piece);
            }
            if ready!(written) == SLICE_BYTES {
                yield_task(cx);
                return Poll::Pending;
            }
        }
        self.unsent = None;
        // TLS takes more than its socket has room for.
        let flushed = Pin::new(&mut self.socket).poll_flush(cx);
        if self.is_full || flushed.is_pending() {
            self.note(flushed.is_ready());
        }
        flushed
    }

    /// What the socket did since the last call.
    pub fn take_activity(&mut self) -> Activity {
        let activity = Activity { heard: self.has_heard, stuck: self.is_full && !self.has_written };
        (self.has_heard, self.has_written) = (false, false);
        activity
    }

    fn poll_write_some(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes)?;
        if written == Poll::Ready(0) {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.note(written.is_ready());
        written.map(Ok)
    }

    fn note(&mut self, was_taken: bool) {
        self.has_written |= was_taken;
        self.has_heard |= was_taken && self.is_full;
        self.is_full = !was_taken;
    }
}
