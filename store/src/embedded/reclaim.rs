//! Gives the space of dead cells back to the disk.
//!
//! fjall compacts only as new tables pile up, so a store that has gone quiet would keep what
//! expired for ever, and its scans would keep stepping over removed entries.

use std::time::{Duration, Instant};

use fjall::SeqNo;

use super::{
    buffer::{Buffer, Task},
    engine::{Engine, Fault, Space},
    folder::Folder,
    journal::DeadRows,
    record::Ledger,
};

/// The records, or journals' rows, are rewritten once this many bytes, and this share of them, are dead.
const DEAD_RECORD_BYTES: u64 = 1 << 20;
const DEAD_RECORD_SHARE: u64 = 4;

/// The same for the entries of the index, which is small and is slowed by each dead one.
const DEAD_INDEX_ENTRIES: u64 = 2048;
const DEAD_INDEX_SHARE: u64 = 32;

/// A rewrite is followed by a rest this many times as long.
const REST_FACTOR: u32 = 5;

/// Left free on the disk during a rewrite, for the posts that come meanwhile.
const SPARE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Reclaimer {
    phase: Phase,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Until what has died is in the tables.
    Flushing(Plan),
    /// Until no read still sees what had died by this view.
    Waiting(Plan, SeqNo),
    Rewriting(Plan, Task<Duration>),
    Resting(Instant),
}

/// How much of each keyspace is dead. One with zero is left alone.
#[derive(Clone, Copy)]
struct Plan {
    record_bytes: u64,
    index_entries: u64,
    row_bytes: u64,
}

/// The newest view and the oldest that a read still uses.
pub(super) struct Views {
    pub newest: SeqNo,
    pub oldest: SeqNo,
}

impl Reclaimer {
    /// Moves on if it can, and takes what has been reclaimed off the ledger.
    pub fn poll(
        &mut self,
        buffer: &mut Buffer,
        folder: &Folder,
        views: &Views,
        ledger: &mut Ledger,
        dead_rows: &mut DeadRows,
    ) -> Result<(), Fault> {
        let engine = buffer.engine.clone();
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::Idle if !buffer.is_flushing() => {
                dead_rows.forget(engine.expiry.take_dropped_bytes());
                let Some(plan) = Plan::new(buffer, folder, ledger, dead_rows) else {
                    return Ok(());
                };
                buffer.begin_flush(views.oldest)?;
                Phase::Flushing(plan)
            }
            Phase::Flushing(plan) if !buffer.is_flushing() => Phase::Waiting(plan, views.newest),
            Phase::Waiting(plan, view) if view <= views.oldest => {
                let rewrite = move || plan.carry_out(&engine, view);
                Phase::Rewriting(plan, Task::spawn("tidings-reclaim", rewrite)?)
            }
            Phase::Rewriting(plan, mut task) => match task.poll()? {
                None => Phase::Rewriting(plan, task),
                Some(took) => {
                    ledger.dead_record_bytes -= plan.record_bytes;
                    ledger.dead_index_entries -= plan.index_entries;
                    dead_rows.forget(plan.row_bytes.max(engine.expiry.take_dropped_bytes()));
                    Phase::Resting(Instant::now() + took * REST_FACTOR)
                }
            },
            Phase::Resting(until) if until <= Instant::now() => Phase::Idle,
            unchanged => unchanged,
        };
        Ok(())
    }
}

impl Plan {
    fn new(
        buffer: &Buffer,
        folder: &Folder,
        ledger: &Ledger,
        dead_rows: &DeadRows,
    ) -> Option<Self> {
        let [(_, records), (entries, index), (_, rows)] =
            Space::ALL.map(|space| buffer.size(space));
        let at_least = |dead: u64, least: u64| if dead >= least { dead } else { 0 };
        let record_bytes =
            at_least(ledger.dead_record_bytes, DEAD_RECORD_BYTES.max(records / DEAD_RECORD_SHARE));
        let index_entries =
            at_least(ledger.dead_index_entries, DEAD_INDEX_ENTRIES.max(entries / DEAD_INDEX_SHARE));
        let row_bytes = at_least(dead_rows.bytes, DEAD_RECORD_BYTES.max(rows / DEAD_RECORD_SHARE));
        // What lives on is on the disk twice for a moment, and that must not fill it.
        let kept = |all: u64, dead| if dead > 0 { all.saturating_sub(dead) } else { 0 };
        let copied =
            buffer.unflushed_bytes() + index + kept(records, record_bytes) + kept(rows, row_bytes);
        (record_bytes + index_entries + row_bytes > 0 && folder.free_bytes() > copied + SPARE_BYTES)
            .then_some(Self { record_bytes, index_entries, row_bytes })
    }

    fn carry_out(self, engine: &Engine, oldest_view: SeqNo) -> Result<Duration, Fault> {
        let start = Instant::now();
        let dead = [self.record_bytes, self.index_entries, self.row_bytes];
        for (space, _) in Space::ALL.into_iter().zip(dead).filter(|&(_, dead)| dead > 0) {
            engine.rewrite(space, oldest_view)?;
        }
        Ok(start.elapsed())
    }
}
