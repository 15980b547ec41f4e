//! Whose turn at the store a topic's read takes.

use super::State;
use crate::{port::Turns, rates::PlayerKey};

/// Who is waiting for a read of the store.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    Player(PlayerKey),
    /// Somebody cannot sign in without it.
    Rights,
}

/// Whose turn a refresh is still waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queued {
    No,
    AsItsReader,
    AsAnEarlierReader,
}

impl State {
    /// Of two players who wait for one read, the one whose turn comes sooner lends it.
    pub fn read_for(&mut self, reader: Reader, turns: &Turns) {
        let is_sooner = match (reader, self.reader) {
            (_, Some(Reader::Rights)) => false,
            (Reader::Player(new), Some(Reader::Player(old))) if self.is_awaited() => {
                turns.is_ahead(new.0, old.0)
            }
            _ => true,
        };
        if is_sooner && self.reader.replace(reader) != Some(reader) && self.queued != Queued::No {
            self.queued = Queued::AsAnEarlierReader;
        }
    }

    pub(super) fn has_a_sooner_turn(&self) -> bool {
        self.queued == Queued::AsAnEarlierReader && self.is_awaited()
    }
}
