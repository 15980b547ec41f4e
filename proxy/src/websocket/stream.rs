//! The socket under a WebSocket.
//!
//! tungstenite reads from it, but shared frames go around tungstenite: it would copy each into a
//! buffer of the connection's own that never shrinks. What tungstenite does write, pongs and the
//! close, is queued here between whole frames.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tidings_link::wire::Socket;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Control, Data, OpCode},
};

use super::{framing::Framing, pulse::Activity};
use crate::{
    frame::Format,
    outbox::{Next, Outbox},
};

/// Frames are gathered up to this size for one write. A larger one is written from where it is.
const BATCH_BYTES: usize = 32 << 10;

/// Pieces that may wait for the socket before a client's pings are left unread.
const UNSENT_PIECES: usize = 16;

thread_local! {
    /// One for each thread, not for each connection.
    static BATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Stream<S> {
    pub framing: Framing,
    socket: S,
    /// What the socket would not take. It goes before anything else.
    unsent: VecDeque<Bytes>,
    /// Bytes that may still be read.
    allowance: Option<usize>,
    is_full: bool,
    has_written: bool,
    has_heard: bool,
}

impl<S: Socket> Stream<S> {
    /// `unread` is what came with the HTTP request, and is given to tungstenite directly.
    pub fn new(socket: S, unread: &[u8], allowance: usize) -> Self {
        let mut framing = Framing::default();
        framing.follow(unread);
        let (unsent, allowance) = (VecDeque::new(), Some(allowance));
        Self {
            framing,
            socket,
            unsent,
            allowance,
            is_full: false,
            has_written: false,
            has_heard: false,
        }
    }

    pub fn lift_allowance(&mut self) {
        self.allowance = None;
    }

    /// Writes one batch from the outbox. `Next::Wait` means that all has been written.
    pub fn poll_send(&mut self, outbox: &Outbox, cx: &mut Context<'_>) -> Poll<io::Result<Next>> {
        ready!(self.poll_unsent(cx))?;
        let data = if outbox.format() == Format::Json { Data::Text } else { Data::Binary };
        let next = BATCH.with_borrow_mut(|batch| {
            batch.clear();
            let mut large = None;
            let next = outbox.take(|payload| {
                write_header(batch, OpCode::Data(data), payload.len());
                if payload.len() > BATCH_BYTES {
                    large = Some(payload.clone());
                    return false;
                }
                batch.extend_from_slice(payload);
                batch.len() < BATCH_BYTES
            });
            if !batch.is_empty() {
                let written = match self.poll_write_some(batch, cx) {
                    Poll::Ready(written) => written?,
                    Poll::Pending => 0,
                };
                if written < batch.len() {
                    self.unsent.push_back(Bytes::copy_from_slice(&batch[written..]));
                }
            }
            self.unsent.extend(large);
            io::Result::Ok(next)
        })?;
        Poll::Ready(Ok(if matches!(next, Next::Wait) && !self.unsent.is_empty() {
            Next::TakeMore
        } else {
            next
        }))
    }

    pub fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(mut piece) = self.unsent.pop_front() {
            let written = self.poll_write_some(&piece, cx)?;
            if let Poll::Ready(written) = written {
                piece.advance(written);
            }
            if !piece.is_empty() {
                self.unsent.push_front(piece);
            }
            ready!(written);
        }
        Poll::Ready(Ok(()))
    }

    pub fn queue_ping(&mut self) {
        let mut ping = Vec::new();
        write_header(&mut ping, OpCode::Control(Control::Ping), 0);
        self.unsent.push_back(ping.into());
    }

    pub fn has_room_for_pongs(&self) -> bool {
        self.unsent.len() < UNSENT_PIECES
    }

    pub fn take_activity(&mut self) -> Activity {
        let activity = Activity { heard: self.has_heard, stuck: self.is_full && !self.has_written };
        (self.has_heard, self.has_written) = (false, false);
        activity
    }

    /// Sends what is left, then reads to the end: closing a socket with unread input resets it,
    /// and the client may lose the reason.
    pub async fn finish(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_unsent(cx)).await?;
        self.socket.shutdown().await?;
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.map(drop)
    }

    fn poll_write_some(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes)?;
        if written == Poll::Ready(0) {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.has_written |= written.is_ready();
        self.has_heard |= written.is_ready() && self.is_full;
        self.is_full = written.is_pending();
        written.map(Ok)
    }
}

fn write_header(buffer: &mut Vec<u8>, opcode: OpCode, length: usize) {
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(length as u64, buffer).expect("a Vec takes any write");
}

impl<S: Socket> AsyncRead for Stream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.allowance == Some(0) {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.allowance =
            self.allowance.map(|left| left.saturating_sub(buffer.filled().len() - before));
        self.framing.follow(&buffer.filled()[before..]);
        self.has_heard = true;
        Poll::Ready(Ok(()))
    }
}

impl<S: Socket> AsyncWrite for Stream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        frames: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unsent.push_back(Bytes::copy_from_slice(frames));
        Poll::Ready(Ok(frames.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
