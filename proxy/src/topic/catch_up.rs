//! The snapshots and patches that bring a copy up to date when the history cannot.

use std::sync::Arc;

use tidings_proto::{
    Cell, Patch, Snapshot, memory,
    patch::{Fingerprint, MOST_PARTS},
    replica::Replica,
    server_frame::Body,
};

use crate::{
    frame::Frame,
    memory::{Memory, Share, THRIFTY},
    port::run_aside,
};

/// A patch is made for one client, so a larger one gives way to the snapshot that all share.
const PATCH_BYTES: usize = 256 << 10;

/// What has been made of the replica since it last changed.
#[derive(Default)]
pub(super) struct Made {
    pub snapshot: Option<Frame>,
    /// In the order of the cells. A crowd that returns together needs them once.
    fingerprints: Vec<Fingerprint>,
}

/// The digests of a client's copy, which count among the replicas while it awaits its answer.
pub(super) struct Digests {
    parts: Vec<u64>,
    _share: Share,
}

/// A replica, with the name and number that its frames carry.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub topic: &'a str,
    pub seq: u64,
    pub replica: &'a Replica,
    pub memory: &'a Arc<Memory>,
}

impl Digests {
    /// They only save bytes, so they are let go if memory is short.
    pub fn hold(parts: Vec<u64>, memory: &Arc<Memory>) -> Option<Self> {
        ((1..=MOST_PARTS).contains(&parts.len()) && !memory.is_past(THRIFTY))
            .then(|| Self { _share: memory.share(memory::list(&parts)), parts })
    }
}

impl Made {
    pub const NOTHING: Self = Self { snapshot: None, fingerprints: Vec::new() };

    /// A patch if that is much smaller, and otherwise the snapshot.
    pub fn frame_for(&mut self, digests: Option<&Digests>, source: Source) -> Frame {
        let work_bytes = source.replica.memory();
        let patch = digests.filter(|_| !source.memory.is_past(THRIFTY));
        let patch = patch.and_then(|held| run_aside(work_bytes, || self.patch(held, source)));
        let make =
            || run_aside(work_bytes, || source.frame(source.replica.cells().collect(), None));
        patch.unwrap_or_else(|| self.snapshot.get_or_insert_with(make).clone())
    }

    pub fn is_empty(&self) -> bool {
        self.snapshot.is_none() && self.fingerprints.is_empty()
    }

    /// Without the snapshot, which has a share of its own.
    pub fn memory(&self) -> usize {
        memory::list(&self.fingerprints)
    }

    fn patch(&mut self, digests: &Digests, source: Source) -> Option<Frame> {
        if self.fingerprints.is_empty() {
            self.fingerprints = source.replica.cells().map(|cell| Fingerprint::of(&cell)).collect();
        }
        let patch = Patch::between(&self.fingerprints, &digests.parts);
        if patch.changed.len() > digests.parts.len() / 2 {
            return None;
        }
        let is_brought = self.fingerprints.iter().map(|&cell| patch.brings(cell));
        let mut room = PATCH_BYTES;
        let fit = |cell: Cell| {
            room = room.checked_sub(cell.weight())?;
            Some(cell)
        };
        let cells = source.replica.chosen_cells(is_brought).map(fit).collect::<Option<_>>()?;
        Some(source.frame(cells, Some(patch)))
    }
}

impl Source<'_> {
    fn frame(self, cells: Vec<Cell>, patch: Option<Patch>) -> Frame {
        let snapshot = Snapshot {
            topic: self.topic.to_owned(),
            seq: self.seq,
            cells,
            version: self.replica.version_text(),
            more: self.replica.more(),
            window_start: self.replica.window_start().map(str::to_owned),
            patch,
        };
        Frame::shared(Body::Snapshot(snapshot), self.memory)
    }
}
