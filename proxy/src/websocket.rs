//! Drives one session over a WebSocket.

mod framing;
mod pulse;
mod stream;

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tidings_link::wire::Socket;
use tidings_proto::{Code, Error, server_frame::Body};
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Bytes, Message,
        error::ProtocolError,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use self::{pulse::Pulse, stream::Stream};
use crate::{
    Proxy,
    connections::stopping,
    decode::Unreadable,
    frame::{Format, Frame},
    outbox::{Next, Outbox},
    session::{Job, Session},
};

/// Small, because every connection has one and most only listen.
const READ_BUFFER_BYTES: usize = 512;

/// What a client may send before its `connect` is complete. Past it, it is closed.
const CONNECT_BYTES: usize = 64 << 10;

/// A client's posts and reads under way, and their size. At either, its input is left unread.
const JOBS: usize = 16;
const JOB_BYTES: usize = 1 << 20;

/// What a read counts for, since a client that never takes its pages holds all that it started.
const READ_BYTES: usize = JOB_BYTES / 4;

/// Commands taken before their replies are sent.
const COMMANDS_PER_TURN: usize = 64;

/// How long a client has to take the reason for a close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

type WebSocket<S> = WebSocketStream<Stream<S>>;

enum End {
    /// The client closed the connection, or it broke.
    Gone,
    /// With the id of the command to blame, if any.
    Refused(u32, Error),
}

struct Connection<'a, S> {
    socket: WebSocket<S>,
    outbox: &'a Outbox,
    session: Session,
    jobs: FuturesUnordered<BoxFuture<'static, Frame>>,
    /// The size of the commands started since no job was under way.
    job_bytes: usize,
    pulse: Pulse,
    timer: Pin<&'a mut Sleep>,
}

/// Why a connection's work is broken off.
enum Pause {
    /// A large frame has left its read buffer large.
    Shrink,
    End(End),
}

pub(crate) async fn serve<S: Socket>(proxy: Arc<Proxy>, socket: S, unread: Vec<u8>, from: IpAddr) {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_message_size(Some(proxy.limits.post_bytes))
        .max_frame_size(Some(proxy.limits.post_bytes));
    let stream = Stream::new(socket, &unread, CONNECT_BYTES);
    let mut socket =
        Box::pin(WebSocket::from_partially_read(stream, unread, Role::Server, Some(config))).await;

    // The start and the end are boxed, so that their memory is not held in between.
    let (outbox, session) = Box::pin(open(&proxy, &mut socket, from)).await;
    let end = match session {
        Ok(session) => {
            let pulse = Pulse::new(proxy.settings.heartbeat, Instant::now());
            let timer = pin!(sleep(Duration::ZERO));
            let (outbox, jobs) = (&*outbox, FuturesUnordered::new());
            let mut connection =
                Connection { socket, outbox, session, jobs, job_bytes: 0, pulse, timer };
            loop {
                if let Pause::End(end) = poll_fn(|cx| connection.poll_pause(cx)).await {
                    socket = connection.socket;
                    break end;
                }
                let stream = connection.socket.into_inner();
                connection.socket =
                    Box::pin(WebSocket::from_raw_socket(stream, Role::Server, Some(config))).await;
            }
        }
        Err(end) => end,
    };
    let _ = Box::pin(timeout(CLOSE_TIMEOUT, close(&mut socket, &outbox, end))).await;
}

async fn open<S: Socket>(
    proxy: &Arc<Proxy>,
    socket: &mut WebSocket<S>,
    from: IpAddr,
) -> (Arc<Outbox>, Result<Session, End>) {
    let patience = proxy.settings.connect_timeout;
    let first = poll_fn(|cx| {
        loop {
            let message = ready!(poll_message(socket, cx));
            if let Some(message) = message.transpose() {
                return Poll::Ready(message);
            }
            // Answers a ping.
            let _ = socket.get_mut().poll_unsent(cx);
        }
    });
    let first = match proxy.connections.draining.run_until_cancelled(timeout(patience, first)).await
    {
        None => Err(stopping().into()),
        Some(Err(_)) => Err(Error::new(
            Code::Unauthenticated,
            format!("no connect frame came within {patience:?}"),
        )
        .into()),
        Some(Ok(first)) => first,
    };
    let format = first.as_ref().map_or(Format::Json, |(_, format)| *format);
    let outbox = Outbox::new(format, proxy.settings.client_queue_bytes);
    let session = match first {
        Ok((frame, _)) => {
            socket.get_mut().lift_allowance();
            let session = Session::open(proxy.clone(), outbox.clone(), &frame, from).await;
            session.map_err(|Unreadable { id, error }| End::Refused(id, error))
        }
        Err(end) => Err(end),
    };
    (outbox, session)
}

impl<S: Socket> Connection<'_, S> {
    fn poll_pause(&mut self, cx: &mut Context<'_>) -> Poll<Pause> {
        match self.work(cx) {
            Err(end) => Poll::Ready(Pause::End(end)),
            Ok(true) if self.socket.get_mut().framing.take_chance_to_shrink() => {
                Poll::Ready(Pause::Shrink)
            }
            Ok(_) => Poll::Pending,
        }
    }

    /// Does all that can be done now, after which the task will be woken for more. Says whether
    /// the socket has been read dry.
    fn work(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        loop {
            while self.timer.as_mut().poll(cx).is_ready() {
                self.check_time()?;
            }
            // Its error waits until the posts that came before it have been started.
            let input = self.take_input(cx);
            while !self.jobs.is_empty()
                && let Poll::Ready(Some(reply)) = self.jobs.poll_next_unpin(cx)
            {
                self.outbox.push(reply);
            }
            let has_more_input = input?;
            self.outbox.watch(cx.waker())?;
            self.session.review_rights()?;
            self.send_output(cx)?;
            if !(has_more_input && self.wants_input()) {
                return Ok(!has_more_input);
            }
        }
    }

    fn check_time(&mut self) -> Result<(), End> {
        self.session.check_token()?;
        let now = Instant::now();
        if self.pulse.due() <= now {
            let stream = self.socket.get_mut();
            if self.pulse.beat(now, stream.take_activity())? {
                stream.queue_ping();
            }
            self.outbox.shrink();
        }
        self.set_timer();
        Ok(())
    }

    fn set_timer(&mut self) {
        let now = Instant::now();
        let wait = (self.pulse.due() - now).min(self.session.token_life());
        self.timer.as_mut().reset(now + wait);
    }

    fn wants_input(&self) -> bool {
        self.jobs.len() < JOBS
            && (self.jobs.is_empty() || self.job_bytes < JOB_BYTES)
            && self.socket.get_ref().has_room_for_pongs()
            && self.outbox.has_room_for_replies()
    }

    /// True unless the socket has been read dry.
    fn take_input(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        for _ in 0..COMMANDS_PER_TURN {
            if !self.wants_input() {
                break;
            }
            let Poll::Ready(message) = poll_message(&mut self.socket, cx) else { return Ok(false) };
            let Some((frame, format)) = message? else { continue };
            let expiry = self.session.expires_at();
            if let Some(Job { reply, is_read }) = self.session.handle(&frame, format)? {
                let bytes = frame.len() + if is_read { READ_BYTES } else { 0 };
                self.job_bytes = bytes + if self.jobs.is_empty() { 0 } else { self.job_bytes };
                self.jobs.push(reply);
            }
            if expiry != self.session.expires_at() {
                self.set_timer();
            }
        }
        Ok(true)
    }

    fn send_output(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        while let Poll::Ready(next) = self.socket.get_mut().poll_send(self.outbox, cx) {
            match next.map_err(|_| End::Gone)? {
                Next::Wait => break,
                Next::TakeMore => {}
                Next::CatchUp(topic) => self.session.catch_up(&topic),
            }
        }
        Ok(())
    }
}

/// `None` for a ping or a pong.
fn poll_message<S: Socket>(
    socket: &mut WebSocket<S>,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<(Bytes, Format)>, End>> {
    use tungstenite::Error::{Capacity, Io, Protocol, Utf8};
    Poll::Ready(match ready!(socket.poll_next_unpin(cx)) {
        Some(Ok(Message::Text(text))) => Ok(Some((text.into(), Format::Json))),
        Some(Ok(Message::Binary(bytes))) => Ok(Some((bytes, Format::Protobuf))),
        Some(
            Ok(Message::Close(_)) | Err(Protocol(ProtocolError::ResetWithoutClosingHandshake)),
        ) => Err(End::Gone),
        Some(Ok(_)) => Ok(None),
        Some(Err(Capacity(error))) => Err(Error::limit(error.to_string()).into()),
        Some(Err(Io(error))) if error.kind() == std::io::ErrorKind::QuotaExceeded => {
            Err(Error::limit(format!("more than {CONNECT_BYTES} bytes came before connect")).into())
        }
        Some(Err(error @ (Protocol(_) | Utf8(_)))) => Err(Error::invalid(error.to_string()).into()),
        Some(Err(_)) | None => Err(End::Gone),
    })
}

async fn close<S: Socket>(
    socket: &mut WebSocket<S>,
    outbox: &Outbox,
    end: End,
) -> std::io::Result<()> {
    let End::Refused(id, error) = end else {
        // Sends the answer to the client's own close frame, if it sent one.
        let _ = futures_util::SinkExt::flush(socket).await;
        return socket.get_mut().finish().await;
    };
    // What is said of a malformed frame may quote it, and it may hold a token.
    let reason = if error.code() == Code::InvalidArgument { "malformed" } else { &error.message };
    tracing::debug!(reason, "closing a connection");
    let code = match error.code() {
        Code::InvalidArgument => CloseCode::Invalid,
        Code::LimitExceeded => CloseCode::Size,
        Code::Unavailable => CloseCode::Again,
        Code::Internal => CloseCode::Error,
        _ => CloseCode::Policy,
    };
    // A close frame has room for 123 bytes of reason; the error frame before it has the rest.
    let reason = error.message[..error.message.floor_char_boundary(123)].into();
    outbox.push(Frame::reply(id, Body::Error(error)));
    while !matches!(poll_fn(|cx| socket.get_mut().poll_send(outbox, cx)).await?, Next::Wait) {}
    let _ = socket.close(Some(CloseFrame { code, reason })).await;
    socket.get_mut().finish().await
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Refused(0, error)
    }
}
