//! The events that the game has yet to read. A slow reader is skipped ahead, and told so.

use std::collections::VecDeque;

use tidings_proto::{Cell, Error};

use crate::ClientEvent;

/// What any event counts for, beside its cells.
const EVENT_OVERHEAD_BYTES: usize = 256;

pub(super) struct EventQueue {
    /// Each with its weight.
    events: VecDeque<(ClientEvent, usize)>,
    bytes: usize,
    max_bytes: usize,
    mode: Mode,
    failure: Option<Error>,
}

#[derive(PartialEq)]
enum Mode {
    Keeping,
    /// Only `Ended` is kept, since the present state cannot show why a topic is gone.
    Lagging,
    /// Nobody will read.
    Discarding,
}

impl EventQueue {
    pub fn new(max_bytes: usize) -> Self {
        Self { events: VecDeque::new(), bytes: 0, max_bytes, mode: Mode::Keeping, failure: None }
    }

    pub fn push(&mut self, event: ClientEvent) {
        if self.mode == Mode::Keeping && self.bytes > self.max_bytes {
            self.mode = Mode::Lagging;
            self.events.retain(|(event, _)| matches!(event, ClientEvent::Ended { .. }));
            self.events.shrink_to_fit();
            self.bytes = self.events.iter().map(|(_, bytes)| bytes).sum();
        }
        let keep = match self.mode {
            Mode::Keeping => true,
            Mode::Lagging => {
                matches!(event, ClientEvent::Ended { .. }) && self.bytes <= self.max_bytes
            }
            Mode::Discarding => false,
        };
        if keep {
            let bytes = weight(&event);
            self.bytes += bytes;
            self.events.push_back((event, bytes));
        }
    }

    /// The failure comes out last, whatever was let go before it.
    pub fn finish(&mut self, failure: Error) {
        self.failure = Some(failure);
    }

    pub fn pop<I>(&mut self, present_state: impl FnOnce() -> I) -> Option<ClientEvent>
    where
        I: Iterator<Item = ClientEvent>,
    {
        if self.mode == Mode::Lagging {
            self.mode = Mode::Keeping;
            // These weigh nothing, or copies larger than the limit could never be caught up with.
            self.events.extend(present_state().map(|event| (event, 0)));
            return Some(ClientEvent::Lagged);
        }
        let Some((event, bytes)) = self.events.pop_front() else {
            return self.failure.take().map(ClientEvent::Failed);
        };
        self.bytes -= bytes;
        Some(event)
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.mode != Mode::Lagging && self.failure.is_none()
    }

    pub fn discard(&mut self) {
        *self = Self { mode: Mode::Discarding, ..Self::new(0) };
    }
}

fn weight(event: &ClientEvent) -> usize {
    let content = match event {
        ClientEvent::Loaded(copy) => copy.cells().map(Cell::weight).sum(),
        ClientEvent::Changed(changes) => {
            let cells = changes.set.iter().chain(&changes.removed).chain(&changes.deleted_below);
            cells.map(Cell::weight).chain(changes.slid_out.iter().map(String::len)).sum()
        }
        ClientEvent::Disconnected { reason } | ClientEvent::Ended { reason, .. } => {
            reason.message.len()
        }
        _ => 0,
    };
    EVENT_OVERHEAD_BYTES + content
}
