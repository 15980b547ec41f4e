//! The store as of one batch: the memtables over the runs.

use std::{
    iter,
    ops::Bound::{self, Excluded, Included},
    sync::Arc,
};

use lsm_tree::Slice;
use prost::Message;

use super::{
    engine::Space,
    fault::Fault,
    layers::{Entries, Layer, Merged},
    memtable::Memtable,
    name::{self, List},
    record::Record,
    run::Run,
    tables::Runs,
};

/// The keys that a scan takes from a memtable at once, while the writer waits.
const SCAN_STEP: usize = 64;

pub(super) struct View {
    pub batch: u64,
    /// Newest first.
    memtables: Vec<Arc<Memtable>>,
    runs: Arc<Runs>,
}

type Range = (Bound<Slice>, Bound<Slice>);

/// An entry of one of the index's lists.
pub(super) struct Listed(Slice);

impl View {
    pub fn new(memtables: Vec<Arc<Memtable>>, runs: Arc<Runs>, batch: u64) -> Self {
        Self { batch, memtables, runs }
    }

    pub fn record(&self, name: &[u8]) -> Result<Option<Record<'static>>, Fault> {
        self.get(Space::Records, name)?.map(Record::decode).transpose()
    }

    pub fn row(&self, name: &[u8]) -> Result<Option<Slice>, Fault> {
        self.get(Space::Rows, name)
    }

    /// A summary or the ledger, which is all zeros until it is first written.
    pub fn figures<M: Message + Default>(&self, name: &[u8]) -> Result<M, Fault> {
        Ok(M::decode(self.get(Space::Records, name)?.as_deref().unwrap_or_default())?)
    }

    /// The rows between two names. Those that expire may be left out. It is quickest if about
    /// `wanted` are taken.
    pub fn rows(&self, start: &[u8], end: &[u8], descending: bool, wanted: usize) -> Entries {
        let step = wanted.clamp(1, SCAN_STEP);
        self.range(Space::Rows, (Excluded(start.into()), end.into()), descending, step)
    }

    /// The entries of a list from `start` up to but without `end`.
    pub fn scan(
        &self,
        list: List,
        start: &[u8],
        end: &[u8],
        descending: bool,
    ) -> impl Iterator<Item = Result<Listed, Fault>> + use<> {
        let [start, end] = [start, end].map(|name| Slice::from(name::listed(list, name)));
        let entries = self.range(Space::Index, (Included(start), end), descending, SCAN_STEP);
        entries.map(|entry| entry.map(|(key, _)| Listed(key)))
    }

    /// It does not need the view, whose every overwritten value would have to be kept.
    pub fn everything(&self, space: Space) -> Entries {
        let recent = self.memtables.iter().map(|table| table.copy(space).layer(space, self.batch));
        let stored = self.runs[space as usize].iter().map(Run::whole);
        Merged::new(recent.chain(stored), false).entries()
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Slice>, Fault> {
        if let Some(recent) =
            self.memtables.iter().find_map(|table| table.get(space, key, self.batch))
        {
            return Ok(recent);
        }
        let stored = self.runs[space as usize].iter().find_map(|run| run.get(key).transpose());
        Ok(stored.transpose()?.flatten())
    }

    /// The view must outlast the scan.
    fn range(
        &self,
        space: Space,
        (start, end): (Bound<Slice>, Slice),
        descending: bool,
        first_step: usize,
    ) -> Entries {
        if matches!(&start, Included(start) | Excluded(start) if start[..] >= end[..]) {
            return Merged::new([], descending).entries();
        }
        let range = (start, Excluded(end));
        let recent = self.memtables.iter().map(|table| {
            in_steps(table.clone(), space, range.clone(), descending, self.batch, first_step)
        });
        let stored =
            self.runs[space as usize].iter().map(|run| run.layer(range.clone(), descending));
        Merged::new(recent.chain(stored), descending).entries()
    }
}

fn in_steps(
    table: Arc<Memtable>,
    space: Space,
    range: Range,
    descending: bool,
    batch: u64,
    first_step: usize,
) -> Layer {
    let mut keys = first_step;
    let mut left = Some(range);
    let step = move || {
        let (start, end) = left.take()?;
        let bounds = (start.as_ref().map(|key| &key[..]), end.as_ref().map(|key| &key[..]));
        let changes = table.scan(space, bounds, descending, batch, keys);
        if let Some((last, _)) = changes.get(keys - 1) {
            let past = Excluded(last.clone());
            left = Some(if descending { (start, past) } else { (past, end) });
        }
        keys = SCAN_STEP.min(2 * keys);
        Some(changes)
    };
    Box::new(iter::from_fn(step).flatten().map(Ok))
}

impl std::ops::Deref for Listed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[1..]
    }
}
