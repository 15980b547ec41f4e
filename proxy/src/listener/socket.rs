//! A client's TCP socket, whose small writes can share a system call with those of other sockets.
//!
//! A write that joins a batch is accepted at once, as the kernel would accept it. If the kernel
//! then does not take it all, the writer is woken, and its next flush sends the rest.

mod batch;
mod ring;

use std::{
    io::{self, IoSlice},
    net::Shutdown,
    os::fd::{AsFd, BorrowedFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use self::batch::Batch;

/// The most that a socket holds for a batch. More is written at once.
const HELD_BYTES: usize = 4 << 10;

pub(crate) struct ClientSocket {
    shared: Arc<Shared>,
    may_batch: bool,
}

/// A batch keeps it open until it has sent what it holds.
struct Shared {
    stream: TcpStream,
    held: Mutex<Option<Box<Held>>>,
}

/// What has been accepted and not yet sent.
struct Held {
    bytes: Vec<u8>,
    stage: Stage,
    writer: Waker,
    /// The writer waits for the send to end.
    is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Batched,
    /// The batch has taken the bytes, and any that are here came later.
    Sending,
    /// It is left to the writer.
    Returned,
}

impl ClientSocket {
    pub fn new(stream: TcpStream, may_batch: bool) -> Self {
        Self { shared: Arc::new(Shared { stream, held: Mutex::new(None) }), may_batch }
    }
}

impl Shared {
    /// Adds to what it holds, if a batch will see to that.
    fn hold_more(&self, pieces: &[IoSlice<'_>], length: usize, cx: &Context<'_>) -> bool {
        let mut held = self.held.lock();
        let Some(held) = held.as_mut() else { return false };
        let has_room = held.stage != Stage::Returned && held.bytes.len() + length <= HELD_BYTES;
        if has_room {
            append(&mut held.bytes, pieces);
            held.writer.clone_from(cx.waker());
        }
        has_room
    }

    /// Sends all that it holds, without waiting for its batch.
    fn poll_send_held(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut slot = self.held.lock();
        let Some(held) = slot.as_mut() else { return Poll::Ready(Ok(())) };
        if held.stage == Stage::Sending {
            held.writer.clone_from(cx.waker());
            held.is_awaited = true;
            return Poll::Pending;
        }
        held.stage = Stage::Returned;
        while !held.bytes.is_empty() {
            let sent = ready!(self.poll_send(&[IoSlice::new(&held.bytes)], cx))?;
            held.bytes.drain(..sent);
        }
        *slot = None;
        Poll::Ready(Ok(()))
    }

    fn poll_send(&self, pieces: &[IoSlice<'_>], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        until_done(
            || self.stream.poll_write_ready(cx),
            || match pieces {
                [piece] => self.stream.try_write(piece),
                pieces => self.stream.try_write_vectored(pieces),
            },
        )
    }

    /// `None` if the writer has sent them meanwhile.
    fn begin_sending(&self) -> Option<Vec<u8>> {
        let mut held = self.held.lock();
        let held = held.as_mut().filter(|held| held.stage == Stage::Batched)?;
        held.stage = Stage::Sending;
        Some(std::mem::take(&mut held.bytes))
    }

    fn end_sending(&self, unsent: &[u8]) {
        let mut slot = self.held.lock();
        let is_done = |held: &mut Box<Held>| held.bytes.is_empty() && !held.is_awaited;
        if unsent.is_empty() && slot.take_if(is_done).is_some() {
            return;
        }
        let held = slot.as_mut().expect("only its batch ends a send");
        held.bytes = [unsent, &held.bytes].concat();
        held.stage = Stage::Returned;
        let writer = held.writer.clone();
        drop(slot);
        writer.wake();
    }
}

impl AsFd for Shared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let stream = &self.shared.stream;
        until_done(|| stream.poll_read_ready(cx), || stream.try_read_buf(&mut *buffer)).map_ok(drop)
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let shared = &self.shared;
        if !self.may_batch {
            return shared.poll_send(pieces, cx);
        }
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        if shared.hold_more(pieces, length, cx) {
            return Poll::Ready(Ok(length));
        }
        ready!(shared.poll_send_held(cx))?;
        let Some(batch) = (length <= HELD_BYTES).then(Batch::current).flatten() else {
            let sent = shared.poll_send(pieces, cx);
            Batch::note_write();
            return sent;
        };
        let mut bytes = Vec::with_capacity(length);
        append(&mut bytes, pieces);
        let writer = cx.waker().clone();
        let held = Held { bytes, stage: Stage::Batched, writer, is_awaited: false };
        *shared.held.lock() = Some(Box::new(held));
        batch.add(shared.clone());
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.shared.held.lock().as_mut() {
            None => return Poll::Ready(Ok(())),
            Some(held) if held.stage != Stage::Returned => {
                held.writer.clone_from(cx.waker());
                return Poll::Ready(Ok(()));
            }
            Some(_) => {}
        }
        self.shared.poll_send_held(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.shared.poll_send_held(cx))?;
        Poll::Ready(SockRef::from(&self.shared.stream).shutdown(Shutdown::Write))
    }
}

fn append(bytes: &mut Vec<u8>, pieces: &[IoSlice<'_>]) {
    pieces.iter().for_each(|piece| bytes.extend_from_slice(piece));
}

fn until_done(
    mut poll_ready: impl FnMut() -> Poll<io::Result<()>>,
    mut attempt: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(poll_ready())?;
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return Poll::Ready(result),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicBool, Ordering::Relaxed},
        task::Wake,
    };

    use futures_util::FutureExt;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    async fn pair() -> (ClientSocket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        (ClientSocket::new(stream, true), peer)
    }

    async fn read_all(mut peer: TcpStream) -> Vec<u8> {
        let mut bytes = Vec::new();
        peer.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    #[tokio::test]
    async fn bytes_arrive_in_order_through_batches_large_writes_and_a_full_socket() {
        let (mut socket, peer) = pair().await;
        let mut random = fastrand::Rng::with_seed(1);
        let mut sent = Vec::new();
        let mut next_piece = |most: usize| {
            let piece = Vec::from_iter((0..random.usize(1..most)).map(|_| random.u8(..)));
            sent.extend_from_slice(&piece);
            piece
        };
        // Nobody reads yet, so at last a batch is left with bytes that the kernel has no room for.
        while socket.shared.held.lock().is_none() {
            let _batch = Batch::open();
            socket.write_all(&next_piece(HELD_BYTES)).await.unwrap();
        }
        let reading = tokio::spawn(read_all(peer));
        for _ in 0..200 {
            let _batch = Batch::open();
            for most in [100, 100, 2 * HELD_BYTES, 100] {
                socket.write_all(&next_piece(most)).await.unwrap();
            }
        }
        socket.shutdown().await.unwrap();
        assert!(reading.await.unwrap() == sent);
    }

    #[tokio::test]
    async fn what_is_written_during_a_send_follows_what_that_send_left() {
        let (mut socket, peer) = pair().await;
        let _batch = Batch::open();
        socket.write_all(b"ab").await.unwrap();
        let taken = socket.shared.begin_sending().unwrap();
        socket.write_all(b"c").await.unwrap();
        assert!(socket.write(&[0; HELD_BYTES]).now_or_never().is_none());
        socket.shared.end_sending(&taken);
        socket.shutdown().await.unwrap();
        assert_eq!(read_all(peer).await, b"abc");
    }

    #[tokio::test]
    async fn a_send_that_fails_wakes_the_writer_whose_flush_gets_the_error() {
        let (mut socket, _peer) = pair().await;
        socket.shutdown().await.unwrap();
        let woken = Arc::new(Woken::default());
        let waker = Waker::from(woken.clone());
        let batch = Batch::open();
        assert!(
            Pin::new(&mut socket).poll_write(&mut Context::from_waker(&waker), b"a").is_ready()
        );
        drop(batch);
        assert!(woken.0.load(Relaxed));
        assert!(socket.flush().await.is_err());
    }
}
