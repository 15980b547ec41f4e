//! Drives one session over any [`Transport`].
//!
//! Most connections are idle, and their task is then much of what they take. So whatever is needed
//! only at the start, at the end or while a command is in hand is boxed.

mod ending;
mod inlet;
mod intake;
mod jobs;
mod opening;
mod outlet;
mod pulse;

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use tidings_metrics::Charge;
use tidings_proto::Error;
use tokio::time::{Instant, Sleep, sleep};

pub(crate) use self::{
    inlet::Inlet, intake::LIGHT_BYTES, opening::Arrival, outlet::Outlet, pulse::Activity,
};
use self::{intake::Intake, jobs::Jobs, pulse::Pulse};
use crate::{
    Proxy,
    frame::Format,
    outbox::{Next, Outbox},
    session::Session,
};

/// What a client may send before its `connect` is complete. Past it, it is closed.
pub(crate) const CONNECT_BYTES: usize = 64 << 10;

/// What the libraries and the kernel hold for one direction of a connection once it has backed up.
const BACKLOG_BYTES: usize = 192 << 10;

/// How long a client has to take the reason for a close.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Carries frames between the proxy and one client.
pub(crate) trait Transport: Send {
    /// For a client that is refused before it has sent a frame.
    const FORMAT: Format = Format::Protobuf;

    /// What is charged while its output is backed up.
    const OUTPUT_BACKLOG_BYTES: usize = BACKLOG_BYTES;

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Received>;

    fn input(&self) -> Input;

    /// The client has shown a token, so [`CONNECT_BYTES`] holds no longer.
    fn sign_in(&mut self);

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

/// What a transport holds of the client's frames.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    pub bytes: usize,
    /// Part of a frame has come.
    pub is_begun: bool,
}

pub(crate) enum End {
    /// The client closed the connection, or it broke.
    Gone,
    /// With the id of the command to blame, if any.
    Refused(u32, Error),
    /// Its memory is needed at once.
    Evicted,
}

struct Connection<T> {
    transport: T,
    session: Session,
    busy: Option<Box<Busy>>,
    /// For its buffers and subscriptions. Each job has a charge of its own.
    charge: Charge,
    pulse: Pulse,
    has_more_input: bool,
    is_backed_up: bool,
}

/// What an idle connection does without.
#[derive(Default)]
struct Busy {
    jobs: Jobs,
    intake: Intake,
    /// For a deadline that comes before the next heartbeat: a frame's, or the token's.
    alarm: Option<Pin<Box<Sleep>>>,
}

/// Not an `async fn`, whose future would keep room for its arguments too.
pub(crate) fn serve<T: Transport>(
    proxy: Arc<Proxy>,
    mut transport: T,
    arrival: Box<Arrival>,
) -> impl Future<Output = ()> {
    let opening = Box::pin(async move {
        let session = opening::open(&proxy, &mut transport, *arrival).await?;
        Some(Connection::new(transport, session))
    });
    async move {
        let Some(mut connection) = opening.await else { return };
        let end = {
            let mut heartbeat = pin!(sleep(connection.session.heartbeat()));
            connection.set_alarm(heartbeat.deadline());
            let connection = &mut connection;
            poll_fn(move |cx| match connection.work(heartbeat.as_mut(), cx) {
                Ok(()) => Poll::Pending,
                Err(end) => Poll::Ready(end),
            })
            .await
        };
        Box::pin(connection.close(end)).await;
    }
}

impl<T: Transport> Connection<T> {
    fn new(transport: T, session: Session) -> Self {
        Self {
            transport,
            charge: session.outbox().holder.charge(0),
            session,
            busy: None,
            pulse: Pulse::default(),
            has_more_input: true,
            is_backed_up: false,
        }
    }

    /// Does all that can be done now, after which the task will be woken for more.
    fn work(&mut self, mut heartbeat: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Result<(), End> {
        loop {
            let is_stirred = self.session.outbox().take_stir() || self.has_more_input;
            if is_stirred {
                // Given to the input, the timers and the jobs, so that a delivery need not look at them.
                let stir = Waker::from(self.session.outbox().clone());
                self.attend(heartbeat.as_mut(), &mut Context::from_waker(&stir))?;
            }
            self.session.outbox().wake_on_change(cx.waker())?;
            self.session.review_rights()?;
            let was_backed_up = self.is_backed_up;
            self.is_backed_up = self.send_output(cx)?.is_pending();
            // A delivery that is written at once leaves nothing to charge.
            if is_stirred || was_backed_up || self.is_backed_up {
                self.recharge();
            }
            let awaits_turn = self.busy.as_ref().is_some_and(|busy| busy.intake.is_waiting());
            if !(self.has_more_input && self.wants_input()) || awaits_turn {
                return Ok(());
            }
        }
    }

    fn attend(&mut self, mut heartbeat: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Result<(), End> {
        if self.charge.holder().is_evicted() {
            return Err(End::Evicted);
        }
        while heartbeat.as_mut().poll(cx).is_ready() {
            heartbeat.as_mut().reset(Instant::now() + self.session.heartbeat());
            self.check_deadlines(heartbeat.deadline())?;
            if self.pulse.beat(self.transport.take_activity())? {
                self.transport.ping();
            }
        }
        let next_beat = heartbeat.deadline();
        self.poll_alarm(next_beat, cx)?;
        // Its error waits until the posts that came before it have been started.
        let input = self.take_input(next_beat, cx);
        self.busy.get_or_insert_default().jobs.advance(self.session.outbox(), cx);
        self.has_more_input = input?;
        // The input may have set it anew.
        self.poll_alarm(next_beat, cx)?;
        self.busy.take_if(|busy| busy.is_idle());
        Ok(())
    }

    fn busy(&mut self) -> &mut Busy {
        self.busy.get_or_insert_default()
    }

    fn recharge(&mut self) {
        let is_unread = self.has_more_input && !self.wants_input();
        let backlog = T::OUTPUT_BACKLOG_BYTES * usize::from(self.is_backed_up)
            + BACKLOG_BYTES * usize::from(is_unread);
        let buffers = self.transport.input().bytes + self.session.outbox().own_bytes();
        self.charge.resize(backlog + buffers + self.session.bytes());
    }

    fn poll_alarm(&mut self, next_beat: Instant, cx: &mut Context<'_>) -> Result<(), Error> {
        while self.busy().alarm.as_mut().is_some_and(|alarm| alarm.as_mut().poll(cx).is_ready()) {
            self.check_deadlines(next_beat)?;
        }
        Ok(())
    }

    fn check_deadlines(&mut self, next_beat: Instant) -> Result<(), Error> {
        self.session.check_token()?;
        self.busy().intake.check_deadline(Instant::now())?;
        self.set_alarm(next_beat);
        Ok(())
    }

    fn set_alarm(&mut self, next_beat: Instant) {
        let now = Instant::now();
        let token_life = self.session.token_life();
        let busy = self.busy();
        let wait = busy.intake.deadline().map_or(token_life, |at| token_life.min(at - now));
        busy.alarm = (wait < next_beat - now).then(|| Box::pin(sleep(wait)));
    }

    fn wants_input(&self) -> bool {
        self.busy.as_ref().is_none_or(|busy| busy.jobs.has_room())
            && self.transport.has_room_to_answer()
            && self.session.outbox().has_room_for_replies()
    }

    /// True unless the transport has been read dry.
    fn take_input(&mut self, next_beat: Instant, cx: &mut Context<'_>) -> Result<bool, End> {
        if !self.wants_input() {
            self.busy().intake.give_up_turn();
            return Ok(true);
        }
        let (turns, taker) = self.session.input_turns();
        let intake = &mut self.busy.get_or_insert_default().intake;
        let Poll::Ready(slice) = intake.poll_slice(cx, turns, taker) else {
            return Ok(true);
        };
        while self.wants_input() {
            let Poll::Ready(message) = self.transport.poll_receive(cx) else {
                let input = self.transport.input();
                let frame_timeout = self.session.frame_timeout();
                if self.busy().intake.run_dry(input, frame_timeout) {
                    self.set_alarm(next_beat);
                }
                return Ok(false);
            };
            if let Some((frame, format)) = message? {
                self.busy().intake.end_frame();
                self.start(&frame, format, next_beat)?;
            }
            if !self.busy().intake.may_go_on(&slice) {
                break;
            }
        }
        Ok(true)
    }

    fn start(&mut self, frame: &[u8], format: Format, next_beat: Instant) -> Result<(), End> {
        let expiry = self.session.expires_at();
        if let Some(job) = self.session.handle(frame, format)? {
            self.busy().jobs.add(job, frame.len());
        }
        if expiry != self.session.expires_at() {
            self.set_alarm(next_beat);
        }
        Ok(())
    }

    fn send_output(&mut self, cx: &mut Context<'_>) -> Result<Poll<()>, End> {
        while let Poll::Ready(next) = self.transport.poll_send(self.session.outbox(), cx) {
            match next.map_err(|_| End::Gone)? {
                Next::Wait => return Ok(Poll::Ready(())),
                Next::TakeMore => {}
                Next::CatchUp(topic) => self.session.catch_up(&topic),
            }
        }
        Ok(Poll::Pending)
    }

    async fn close(self, end: End) {
        let Self { mut transport, session, busy, charge, .. } = self;
        let outbox = session.outbox().clone();
        drop((session, busy));
        ending::close(&mut transport, &outbox, end).await;
        // The buffers stay charged until the connection has closed.
        drop(charge);
    }
}

impl Busy {
    fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.intake.is_idle() && self.alarm.is_none()
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Refused(0, error)
    }
}
