//! How much of a client's input is read at a time, and how long a frame may take.
//!
//! A client that sends little is read at once. One with a backlog or a large frame is read in
//! slices, each in a turn that it shares by cost with all such clients.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tidings_proto::Error;
use tokio::time::Instant;

use super::Input;
use crate::port::{Turn, Turns, take_turn_after_light_work};

/// A slice ends at either.
const SLICE_MESSAGES: u32 = 64;
const SLICE_TIME: Duration = Duration::from_micros(250);

/// A frame of more than this is read in turns.
pub(crate) const LIGHT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Intake {
    /// Read since the input last ran dry.
    messages: u32,
    needs_turn: bool,
    turn: Option<BoxFuture<'static, Turn>>,
    /// For the frame that has begun.
    deadline: Option<Instant>,
}

pub(super) struct Slice {
    _turn: Option<Turn>,
    ends_at: Instant,
}

impl Intake {
    pub fn poll_slice(
        &mut self,
        cx: &mut Context<'_>,
        turns: &Arc<Turns>,
        taker: u64,
    ) -> Poll<Slice> {
        let mut turn = None;
        if self.needs_turn {
            let waiting = self
                .turn
                .get_or_insert_with(|| take_turn_after_light_work(turns.clone(), taker).boxed());
            turn = Some(ready!(waiting.poll_unpin(cx)));
            self.turn = None;
        }
        Poll::Ready(Slice { _turn: turn, ends_at: Instant::now() + SLICE_TIME })
    }

    pub fn is_waiting(&self) -> bool {
        self.turn.is_some()
    }

    /// Whether a new one would do the same.
    pub fn is_idle(&self) -> bool {
        self.messages == 0 && !self.needs_turn && self.deadline.is_none()
    }

    pub fn give_up_turn(&mut self) {
        self.turn = None;
    }

    /// Call this after each message.
    pub fn may_go_on(&mut self, slice: &Slice) -> bool {
        self.messages = self.messages.wrapping_add(1);
        let is_over =
            self.messages.is_multiple_of(SLICE_MESSAGES) || Instant::now() >= slice.ends_at;
        self.needs_turn |= is_over;
        !is_over
    }

    pub fn end_frame(&mut self) {
        self.deadline = None;
    }

    /// Says whether there is a new deadline.
    pub fn run_dry(&mut self, input: Input, frame_timeout: Duration) -> bool {
        self.messages = 0;
        self.needs_turn = input.is_begun && input.bytes > LIGHT_BYTES;
        let is_new = input.is_begun && self.deadline.is_none();
        if is_new {
            self.deadline = Some(Instant::now() + frame_timeout);
        } else if !input.is_begun {
            self.deadline = None;
        }
        is_new
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn check_deadline(&self, now: Instant) -> Result<(), Error> {
        match self.deadline {
            Some(deadline) if deadline <= now => {
                Err(Error::unavailable("a frame began, and did not end within proxy.frame_timeout"))
            }
            _ => Ok(()),
        }
    }
}
