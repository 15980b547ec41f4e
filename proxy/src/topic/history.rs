//! A topic's latest updates, for clients that missed them.

use std::collections::VecDeque;

use tidings_proto::replica::Version;

use crate::frame::{Format, Frame};

#[derive(Default)]
pub(super) struct History {
    /// Each update with the version that it starts from.
    updates: VecDeque<(Version, Frame)>,
    bytes: usize,
}

impl History {
    pub const EMPTY: Self = Self { updates: VecDeque::new(), bytes: 0 };

    pub fn push(&mut self, from: Version, update: Frame, limit_bytes: usize) {
        self.bytes += update.weight(Format::Protobuf);
        // Most topics seldom change, and room for four would be much of what they take.
        self.updates.reserve_exact(self.updates.is_empty().into());
        self.updates.push_back((from, update));
        while self.bytes > limit_bytes
            && let Some((_, oldest)) = self.updates.pop_front()
        {
            self.bytes -= oldest.weight(Format::Protobuf);
        }
    }

    /// How many updates ago the topic was last at a version that `matches`.
    pub fn age_of(&self, matches: impl Fn(Version) -> bool) -> Option<u64> {
        self.updates.iter().rev().position(|(from, _)| matches(*from)).map(|index| index as u64 + 1)
    }

    pub fn latest(&self, count: u64) -> Option<impl Iterator<Item = &Frame>> {
        let first = self.updates.len().checked_sub(count.try_into().ok()?)?;
        Some(self.updates.range(first..).map(|(_, update)| update))
    }

    /// Without the frames.
    pub fn table_bytes(&self) -> usize {
        self.updates.capacity() * size_of::<(Version, Frame)>()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
