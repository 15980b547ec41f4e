//! A client's commands that are under way, and whether it may start more.

use std::task::{Context, Poll};

use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::{
    outbox::Outbox,
    session::{Job, JobKind},
};

/// A client's posts and reads under way, and their size. At either, its input is left unread.
const JOBS: usize = 16;
const JOB_BYTES: usize = 1 << 20;

/// The same for its calls, which count apart. The rules refuse calls well before this.
const CALLS: usize = 256;

/// What a read counts for, since a client that never takes its pages holds all that it started.
const READ_BYTES: usize = JOB_BYTES / 4;

#[derive(Default)]
pub(super) struct Jobs {
    all: FuturesUnordered<Job>,
    /// How many of them are calls.
    calls: usize,
    /// The size of the other commands started since none of them was under way.
    bytes: usize,
}

impl Jobs {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.own() < JOBS && (self.own() == 0 || self.bytes < JOB_BYTES) && self.calls < CALLS
    }

    pub fn add(&mut self, job: Job, frame_bytes: usize) {
        if job.kind == JobKind::Call {
            self.calls += 1;
        } else {
            let bytes = frame_bytes + if job.kind == JobKind::Read { READ_BYTES } else { 0 };
            self.bytes = bytes + if self.own() == 0 { 0 } else { self.bytes };
        }
        self.all.push(job);
    }

    /// Queues the replies of those that finish.
    pub fn advance(&mut self, outbox: &Outbox, cx: &mut Context<'_>) {
        while !self.is_empty()
            && let Poll::Ready(Some((reply, kind))) = self.all.poll_next_unpin(cx)
        {
            self.calls -= usize::from(kind == JobKind::Call);
            outbox.push(reply);
        }
    }

    /// Those that wait only for Tidings.
    fn own(&self) -> usize {
        self.all.len() - self.calls
    }
}
