//! Merges runs of like size, so that their number grows only with the logarithm of the store's size.

use std::{
    mem,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tidings_metrics::Trouble;

use super::{
    engine::{Size, Space},
    fault::Fault,
    folder::Folder,
    giving_way::giving_way,
    layers::Merged,
    manifest::RunName,
    run::{Draft, Run, Written},
    tables::Tables,
    task::Task,
};

/// The fewest runs that are worth merging.
const MERGED_RUNS: usize = 4;

/// Smaller runs count as this large.
const SMALL_BYTES: u64 = 256 << 10;

/// The merges under way, beside a rewrite. With two, a long one does not hold up the short ones.
const MERGES: usize = 2;

/// How many times its own CPU a merge may leave to other threads.
const MERGE_GIVES: u32 = 6;

/// The runs of a keyspace at which a flush waits for the merges under way.
const BACKLOG: usize = 24;

/// Left free on the disk during a merge, for the posts that come meanwhile.
pub(super) const SPARE_BYTES: u64 = 1 << 20;

static NO_ROOM: Trouble = Trouble::new("the store's disk has no room to merge its tables");

#[derive(Default)]
pub(super) struct Compaction {
    merges: Vec<Merge>,
    /// The keyspaces to merge into one run each, one after another.
    rewrites: Vec<Space>,
    /// The runs of merges that met damage. The rest of the store is still served.
    damaged: Vec<RunName>,
    expired_bytes: u64,
    is_closing: Arc<AtomicBool>,
}

struct Merge {
    runs: Vec<Arc<Run>>,
    is_rewrite: bool,
    task: Task<Written>,
}

impl Compaction {
    /// Puts the merges that have ended in the manifest, and begins those that are due.
    pub fn poll(&mut self, tables: &mut Tables, folder: &Folder) -> Result<(), Fault> {
        while let Some(ended) = self.merges.iter().position(|merge| !merge.task.is_running()) {
            let merge = self.merges.remove(ended);
            self.finish(merge, tables)?;
        }
        self.begin_rewrite(tables)?;
        Space::ALL.into_iter().try_for_each(|space| self.begin_merge(space, tables, folder))
    }

    /// Asks for a keyspace's runs to be rewritten without anything that is dead.
    pub fn rewrite(&mut self, space: Space) {
        self.rewrites.push(space);
    }

    pub fn is_rewriting(&self) -> bool {
        !self.rewrites.is_empty() || self.merges.iter().any(|merge| merge.is_rewrite)
    }

    pub fn is_backlogged(&self, tables: &Tables) -> bool {
        self.most_runs(tables) >= BACKLOG
    }

    /// How long to hold a batch back. It rises from half the backlog on, so that the merges get the
    /// time that they need a little from each post, and not all from one.
    pub fn delay(&self, tables: &Tables, batch_bytes: usize) -> Duration {
        let excess = self.most_runs(tables).min(BACKLOG).saturating_sub(BACKLOG / 2);
        Duration::from_nanos((batch_bytes * excess * excess) as u64)
    }

    #[cfg(test)]
    pub fn is_running(&self) -> bool {
        self.merges.iter().any(|merge| merge.task.is_running())
    }

    /// Notes the expired rows that a flush left out.
    pub fn add_expired_bytes(&mut self, bytes: u64) {
        self.expired_bytes += bytes;
    }

    /// The bytes of the expired rows that have been dropped since the last call.
    pub fn take_expired_bytes(&mut self) -> u64 {
        mem::take(&mut self.expired_bytes)
    }

    fn finish(&mut self, mut merge: Merge, tables: &mut Tables) -> Result<(), Fault> {
        match merge.task.wait() {
            Ok(written) => {
                let written = written.expect("a result is taken once");
                self.expired_bytes += written.expired_bytes;
                tables.replace(merge.runs, written.run)
            }
            Err(fault @ Fault::Damaged { .. }) => {
                tracing::error!(
                    "the store is damaged: {fault}; stop the server, and restore a backup or run `tidings salvage`"
                );
                self.damaged.extend(merge.runs.iter().map(|run| run.entry.name));
                Ok(())
            }
            Err(fault) => Err(fault),
        }
    }

    fn begin_rewrite(&mut self, tables: &Tables) -> Result<(), Fault> {
        while let Some(&space) = self.rewrites.first()
            && !self.is_merging(space)
            && !self.merges.iter().any(|merge| merge.is_rewrite)
        {
            self.rewrites.remove(0);
            let runs = tables.of(space);
            let now = tables.engine.clock.now();
            let is_stale = |run: &Arc<Run>| run.entry.stale_at.is_some_and(|at| at < now);
            if runs.len() > 1 || runs.iter().any(is_stale) {
                self.begin(tables, space, 0..runs.len(), true)?;
            }
        }
        Ok(())
    }

    fn begin_merge(&mut self, space: Space, tables: &Tables, folder: &Folder) -> Result<(), Fault> {
        let runs = tables.of(space);
        // A rewrite needs a moment when no run of its keyspace is being merged.
        let is_awaited = self.rewrites.first() == Some(&space) && runs.len() < BACKLOG / 2;
        if is_awaited || self.merges.iter().filter(|merge| !merge.is_rewrite).count() >= MERGES {
            return Ok(());
        }
        let free = runs.iter().take_while(|run| !self.is_taken(run.entry.name));
        let sizes = Vec::from_iter(free.map(|run| run.size.bytes));
        let Some(range) = choose(&sizes) else { return Ok(()) };
        let needed = sizes[range.clone()].iter().sum::<u64>() + SPARE_BYTES;
        if folder.free_bytes() < needed {
            NO_ROOM.report(format_args!("{} needs {needed} free bytes", folder.path().display()));
            return Ok(());
        }
        self.begin(tables, space, range, false)
    }

    fn begin(
        &mut self,
        tables: &Tables,
        space: Space,
        range: Range<usize>,
        is_rewrite: bool,
    ) -> Result<(), Fault> {
        let is_oldest = range.end == tables.of(space).len();
        let runs = tables.of(space)[range].to_vec();
        let newest = runs[0].entry.name;
        let name = RunName { rewrites: newest.rewrites + 1, ..newest };
        let draft = Draft { name, size: runs.iter().map(|run| run.size).sum::<Size>(), is_oldest };
        let changes = Merged::new(runs.iter().map(Run::whole), false);
        let is_closing = self.is_closing.clone();
        let unless_closing =
            move |change| if is_closing.load(Relaxed) { Err(Fault::Interrupted) } else { change };
        let engine = tables.engine.clone();
        let write =
            move || draft.write(&engine, giving_way(changes, MERGE_GIVES).map(unless_closing));
        self.merges.push(Merge { runs, is_rewrite, task: Task::spawn("tidings-compact", write)? });
        Ok(())
    }

    /// In any keyspace that is being merged.
    fn most_runs(&self, tables: &Tables) -> usize {
        let merged = Space::ALL.into_iter().filter(|&space| self.is_merging(space));
        merged.map(|space| tables.of(space).len()).max().unwrap_or(0)
    }

    fn is_merging(&self, space: Space) -> bool {
        self.merges.iter().any(|merge| merge.runs[0].entry.name.space() == space)
    }

    fn is_taken(&self, name: RunName) -> bool {
        let mut merging = self.merges.iter().flat_map(|merge| &merge.runs);
        self.damaged.contains(&name) || merging.any(|run| run.entry.name == name)
    }
}

impl Drop for Compaction {
    fn drop(&mut self) {
        self.is_closing.store(true, Relaxed);
    }
}

/// The newest neighbours of which none is much larger than those before it together.
fn choose(sizes: &[u64]) -> Option<Range<usize>> {
    (0..sizes.len()).find_map(|start| {
        let mut sum = sizes[start].max(SMALL_BYTES);
        let mut end = start + 1;
        while sizes.get(end).is_some_and(|&size| size <= sum + sum / 2) {
            sum += sizes[end].max(SMALL_BYTES);
            end += 1;
        }
        (end - start >= MERGED_RUNS).then_some(start..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_stay_few_and_a_byte_is_written_few_times() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut sizes = Vec::new();
        let mut flushed = 0;
        let mut merged = 0;
        for _ in 0..2000 {
            sizes.insert(0, random.u64(1 << 20..64 << 20));
            flushed += sizes[0];
            while let Some(range) = choose(&sizes) {
                let sum: u64 = sizes[range.clone()].iter().sum();
                merged += sum;
                sizes.splice(range, [sum]);
            }
            assert!(sizes.len() <= BACKLOG / 2, "{sizes:?}");
        }
        assert!(merged < 9 * flushed, "{}", merged / flushed);
    }
}
