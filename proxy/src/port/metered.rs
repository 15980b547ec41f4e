//! A socket that tells its carrier what is read, and takes turns once it has sent much in a row.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::BufMut;
use tidings_link::wire::Socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::task::AbortOnDropHandle;

use super::{Carrier, take_turn_after_light_work};

/// Up to this, copying pieces together costs less than the kernel's longer path for several.
const JOINED_BYTES: usize = 512;

pub(super) struct Metered<S> {
    pub socket: S,
    carrier: Arc<Carrier>,
    /// Read since the socket ran dry or had a turn.
    in_a_row: usize,
    /// A task, so that the turn passes on even if the socket is not read again.
    turn: Option<AbortOnDropHandle<()>>,
}

impl<S> Metered<S> {
    pub fn new(socket: S, carrier: Arc<Carrier>) -> Self {
        Self { socket, carrier, in_a_row: 0, turn: None }
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { carrier, turn, .. } = self;
        let waiting = turn.get_or_insert_with(|| {
            let turn = take_turn_after_light_work(carrier.input_turns.clone(), carrier.number);
            AbortOnDropHandle::new(tokio::spawn(async { drop(turn.await) }))
        });
        let _ = ready!(Pin::new(waiting).poll(cx));
        self.turn = None;
        self.in_a_row = 0;
        Poll::Ready(())
    }
}

impl<S: Socket> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let slice_bytes = self.carrier.slice_bytes();
        if self.turn.is_some() || self.in_a_row >= slice_bytes {
            ready!(self.poll_turn(cx));
        }
        let before = buffer.filled().len();
        let mut slice = (&mut self.socket).take(slice_bytes as u64);
        if Pin::new(&mut slice).poll_read(cx, buffer)?.is_pending() {
            self.in_a_row = 0;
            return Poll::Pending;
        }
        let bytes = &buffer.filled()[before..];
        self.in_a_row += bytes.len();
        self.carrier.note_read(bytes);
        Poll::Ready(Ok(()))
    }
}

impl<S: Socket> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let socket = Pin::new(&mut self.socket);
        let length = pieces.iter().map(|piece| piece.len()).sum();
        if length > JOINED_BYTES {
            return socket.poll_write_vectored(cx, pieces);
        }
        let mut joined = [0; JOINED_BYTES];
        let mut room = &mut joined[..];
        pieces.iter().for_each(|piece| room.put_slice(piece));
        socket.poll_write(cx, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
