//! Reads a client's messages with tungstenite. A connection that is between messages has no reader.
//!
//! Shared frames go around tungstenite, which would copy each into a buffer of its own. What it
//! does write, pongs and the close, is queued in the outlet between whole frames.

use std::{
    io::{self, Read, Write},
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use tidings_link::wire::Socket;
use tokio::io::{AsyncRead, ReadBuf};
use tokio_tungstenite::tungstenite::{
    self, Message,
    protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext},
};

use super::framing::Framing;
use crate::{
    connection::{Input, LIGHT_BYTES, Outlet},
    port::yield_task,
};

const READ_BYTES: usize = 512;

pub(super) struct Reader {
    protocol: WebSocketContext,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    framing: Framing,
    /// Bytes that may still be read.
    allowance: Option<usize>,
    has_begun_large_frame: bool,
}

/// The socket as tungstenite takes it: a read that would wait is an error, and a write never waits.
struct Stream<'a, 'w, S> {
    outlet: &'a mut Outlet<S>,
    progress: &'a mut Progress,
    cx: &'a mut Context<'w>,
}

impl Reader {
    /// `unread` is what has been taken from the socket already.
    pub fn new(unread: Vec<u8>, message_bytes: usize) -> Box<Self> {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .write_buffer_size(0)
            .max_message_size(Some(message_bytes))
            .max_frame_size(Some(message_bytes));
        let mut progress = Progress::default();
        progress.framing.follow(&unread);
        let protocol = WebSocketContext::from_partially_read(unread, Role::Server, Some(config));
        Box::new(Self { protocol, progress })
    }

    /// Reading past it fails with `QuotaExceeded`.
    pub fn set_allowance(&mut self, bytes: Option<usize>) {
        self.progress.allowance = bytes;
    }

    pub fn has_allowance(&self) -> bool {
        self.progress.allowance.is_some()
    }

    pub fn input(&self) -> Input {
        self.progress.framing.input()
    }

    /// When it is pending and no frame has begun, it holds no input and owes no pong.
    pub fn poll_message<S: Socket>(
        &mut self,
        outlet: &mut Outlet<S>,
        cx: &mut Context<'_>,
    ) -> Poll<tungstenite::Result<Message>> {
        match self.protocol.read(&mut Stream { outlet, progress: &mut self.progress, cx }) {
            Err(tungstenite::Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }

    /// Queues the frame or, with none, the answer to the client's own if it sent one.
    pub fn close<S: Socket>(&mut self, outlet: &mut Outlet<S>, frame: Option<CloseFrame>) {
        let cx = &mut Context::from_waker(Waker::noop());
        let mut stream = Stream { outlet, progress: &mut self.progress, cx };
        // An error says only that the connection is closed.
        let _ = match frame {
            Some(frame) => self.protocol.close(&mut stream, Some(frame)),
            None => self.protocol.flush(&mut stream),
        };
    }
}

impl<S: Socket> Read for Stream<'_, '_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Progress { framing, allowance, has_begun_large_frame } = &mut *self.progress;
        if *allowance == Some(0) {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        // tungstenite would read on to its end, and a large frame is read in turns.
        if std::mem::take(has_begun_large_frame) {
            yield_task(self.cx);
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let mut buffer = ReadBuf::new(buffer);
        let socket = Pin::new(&mut self.outlet.socket);
        if AsyncRead::poll_read(socket, self.cx, &mut buffer)?.is_pending() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let bytes = buffer.filled();
        let was_light = framing.input().bytes <= LIGHT_BYTES;
        framing.follow(bytes);
        *has_begun_large_frame = was_light && framing.input().bytes > LIGHT_BYTES;
        *allowance = allowance.map(|left| left.saturating_sub(bytes.len()));
        self.outlet.note_input();
        Ok(bytes.len())
    }
}

impl<S: Socket> Write for Stream<'_, '_, S> {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.outlet.queue(Bytes::copy_from_slice(frames));
        Ok(frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
