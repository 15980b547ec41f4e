//! Drives one session over any [`Transport`].

mod inlet;
mod outlet;
mod pulse;

use std::{
    future::poll_fn,
    io,
    net::IpAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tidings_proto::{Code, Error, server_frame::Body};
use tokio::time::{Instant, Sleep, sleep, timeout};

use self::pulse::Pulse;
pub(crate) use self::{inlet::Inlet, outlet::Outlet, pulse::Activity};
use crate::{
    Proxy,
    connections::stopping,
    decode::Unreadable,
    frame::{Format, Frame},
    outbox::{Next, Outbox},
    session::{Job, Session},
};

/// What a client may send before its `connect` is complete. Past it, it is closed.
pub(crate) const CONNECT_BYTES: usize = 64 << 10;

/// A client's posts and reads under way, and their size. At either, its input is left unread.
const JOBS: usize = 16;
const JOB_BYTES: usize = 1 << 20;

/// What a read counts for, since a client that never takes its pages holds all that it started.
const READ_BYTES: usize = JOB_BYTES / 4;

/// Commands taken before their replies are sent.
const COMMANDS_PER_TURN: usize = 64;

/// How long a client has to take the reason for a close.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Carries frames between the proxy and one client.
pub(crate) trait Transport: Send {
    /// For a client that is refused before it has sent a frame.
    const FORMAT: Format = Format::Protobuf;

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Received>;

    /// The first frame has come, so [`CONNECT_BYTES`] holds no longer.
    fn lift_allowance(&mut self);

    /// Writes one batch from the outbox. `Next::Wait` means that all has been written.
    fn poll_send(&mut self, outbox: &Outbox, cx: &mut Context<'_>) -> Poll<io::Result<Next>>;

    fn take_activity(&mut self) -> Activity;

    /// Only for a transport whose library sends no pings of its own.
    fn ping(&mut self) {}

    /// Whether it can hold what it would answer by itself to further input.
    fn has_room_to_answer(&self) -> bool {
        true
    }

    /// Returns when the client has taken all that was sent. The reason has gone out as a frame.
    fn close(&mut self, reason: Option<Error>) -> impl Future<Output = io::Result<()>> + Send;
}

/// `None` for the transport's own business, such as a ping.
pub(crate) type Received = Result<Option<(Bytes, Format)>, End>;

pub(crate) enum End {
    /// The client closed the connection, or it broke.
    Gone,
    /// With the id of the command to blame, if any.
    Refused(u32, Error),
}

struct Connection<'a, T> {
    transport: &'a mut T,
    outbox: &'a Outbox,
    session: Session,
    jobs: FuturesUnordered<BoxFuture<'static, Frame>>,
    /// The size of the commands started since no job was under way.
    job_bytes: usize,
    /// Given to the input, the timer and the jobs, so that a delivery need not look at them.
    stir: Waker,
    has_more_input: bool,
    pulse: Pulse,
    timer: Pin<&'a mut Sleep>,
}

pub(crate) async fn serve(proxy: &Arc<Proxy>, transport: &mut impl Transport, from: IpAddr) {
    // The start and the end are boxed, so that their memory is not held in between.
    let (outbox, session) = Box::pin(open(proxy, transport, from)).await;
    let end = match session {
        Ok(session) => {
            let pulse = Pulse::new(proxy.settings.heartbeat, Instant::now());
            let timer = pin!(sleep(Duration::ZERO));
            let mut connection = Connection {
                transport,
                outbox: &outbox,
                session,
                jobs: FuturesUnordered::new(),
                job_bytes: 0,
                stir: outbox.clone().into(),
                has_more_input: true,
                pulse,
                timer,
            };
            poll_fn(|cx| connection.work(cx).err().map_or(Poll::Pending, Poll::Ready)).await
        }
        Err(end) => end,
    };
    let _ = Box::pin(timeout(CLOSE_TIMEOUT, close(transport, &outbox, end))).await;
}

async fn open<T: Transport>(
    proxy: &Arc<Proxy>,
    transport: &mut T,
    from: IpAddr,
) -> (Arc<Outbox>, Result<Session, End>) {
    let patience = proxy.settings.connect_timeout;
    let first = async {
        loop {
            if let Some(first) = poll_fn(|cx| transport.poll_receive(cx)).await.transpose() {
                return first;
            }
        }
    };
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
    let format = first.as_ref().map_or(T::FORMAT, |(_, format)| *format);
    let outbox = Outbox::new(format, proxy.settings.client_queue_bytes);
    let session = match first {
        Ok((frame, _)) => {
            transport.lift_allowance();
            let session = Session::open(proxy.clone(), outbox.clone(), &frame, from).await;
            session.map_err(|Unreadable { id, error }| End::Refused(id, error))
        }
        Err(end) => Err(end),
    };
    (outbox, session)
}

impl<T: Transport> Connection<'_, T> {
    /// Does all that can be done now, after which the task will be woken for more.
    fn work(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        loop {
            if self.outbox.take_stir() || self.has_more_input {
                self.attend(&mut Context::from_waker(&self.stir.clone()))?;
            }
            self.outbox.wake_on_change(cx.waker())?;
            self.session.review_rights()?;
            self.send_output(cx)?;
            if !(self.has_more_input && self.wants_input()) {
                return Ok(());
            }
        }
    }

    fn attend(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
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
        self.has_more_input = input?;
        Ok(())
    }

    fn check_time(&mut self) -> Result<(), End> {
        self.session.check_token()?;
        let now = Instant::now();
        if self.pulse.due() <= now {
            if self.pulse.beat(now, self.transport.take_activity())? {
                self.transport.ping();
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
            && self.transport.has_room_to_answer()
            && self.outbox.has_room_for_replies()
    }

    /// True unless the transport has been read dry.
    fn take_input(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        for _ in 0..COMMANDS_PER_TURN {
            if !self.wants_input() {
                break;
            }
            let Poll::Ready(message) = self.transport.poll_receive(cx) else { return Ok(false) };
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
        while let Poll::Ready(next) = self.transport.poll_send(self.outbox, cx) {
            match next.map_err(|_| End::Gone)? {
                Next::Wait => break,
                Next::TakeMore => {}
                Next::CatchUp(topic) => self.session.catch_up(&topic),
            }
        }
        Ok(())
    }
}

async fn close(transport: &mut impl Transport, outbox: &Outbox, end: End) -> io::Result<()> {
    let End::Refused(id, error) = end else { return transport.close(None).await };
    // What is said of a malformed frame may quote it, and it may hold a token.
    let reason = if error.code() == Code::InvalidArgument { "malformed" } else { &error.message };
    tracing::debug!(reason, "closing a connection");
    outbox.push(Frame::reply(id, Body::Error(error.clone())));
    while !matches!(poll_fn(|cx| transport.poll_send(outbox, cx)).await?, Next::Wait) {}
    transport.close(Some(error)).await
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Refused(0, error)
    }
}
