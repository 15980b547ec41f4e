//! The store as of one batch: the memtables over a snapshot of the tables.

use std::{
    cmp::Ordering,
    iter::{self, Peekable},
    ops::Bound::{self, Excluded, Included},
    sync::Arc,
};

use fjall::{Guard, Readable, SeqNo, Slice, Snapshot};
use prost::Message;

use super::{
    engine::{Engine, Fault, Space},
    memtable::{Change, Memtable},
    name::{self, List},
    record::Record,
};

/// The keys that a scan takes from a memtable at once, while the writer waits.
const SCAN_STEP: usize = 64;

pub(super) struct View {
    pub batch: u64,
    /// Newest first.
    memtables: Vec<Arc<Memtable>>,
    tables: Snapshot,
    engine: Arc<Engine>,
}

/// Keys and values in order, from layers of which the first to name a key counts.
pub(super) struct Entries {
    layers: Vec<Peekable<Layer>>,
    descending: bool,
    _open: Arc<Engine>,
}

type Layer = Box<dyn Iterator<Item = Result<Change, Fault>> + Send>;

type Range = (Bound<Slice>, Bound<Slice>);

/// An entry of one of the index's lists.
pub(super) struct Listed(Slice);

impl View {
    pub fn new(engine: Arc<Engine>, memtables: Vec<Arc<Memtable>>, batch: u64) -> Self {
        Self { batch, memtables, tables: engine.database.snapshot(), engine }
    }

    pub fn seqno(&self) -> SeqNo {
        self.tables.seqno()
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

    /// The rows between two names. Those that expire may be left out.
    pub fn rows(&self, start: &[u8], end: &[u8], descending: bool) -> Entries {
        self.range(Space::Rows, Excluded(start.into()), end.into(), descending)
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
        let entries = self.range(Space::Index, Included(start), end, descending);
        entries.map(|entry| entry.map(|(key, _)| Listed(key)))
    }

    /// It does not need the view, whose every overwritten value would have to be kept.
    pub fn everything(&self, space: Space) -> Entries {
        let sorted = |table: &Arc<Memtable>| {
            table
                .copy(space)
                .in_order(space, self.batch, |all| Vec::from_iter(all))
                .into_iter()
                .map(Ok)
        };
        let recent = self.memtables.iter().map(|table| Box::new(sorted(table)) as Layer);
        self.over_tables(recent, self.tables.iter(self.engine.keyspace(space)), false)
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Slice>, Fault> {
        match self.memtables.iter().find_map(|table| table.get(space, key, self.batch)) {
            Some(recent) => Ok(recent),
            None => Ok(self.tables.get(self.engine.keyspace(space), key)?),
        }
    }

    /// The view must outlast the scan.
    fn range(&self, space: Space, start: Bound<Slice>, end: Slice, descending: bool) -> Entries {
        if matches!(&start, Included(start) | Excluded(start) if start[..] >= end[..]) {
            return Entries { layers: Vec::new(), descending, _open: self.engine.clone() };
        }
        let range = (start, Excluded(end));
        let recent = self
            .memtables
            .iter()
            .map(|table| in_steps(table.clone(), space, range.clone(), descending, self.batch));
        let stored = self.tables.range::<Slice, _>(self.engine.keyspace(space), range.clone());
        self.over_tables(recent, stored, descending)
    }

    fn over_tables(
        &self,
        recent: impl Iterator<Item = Layer>,
        stored: fjall::Iter,
        descending: bool,
    ) -> Entries {
        let change =
            |entry: Guard| Ok(entry.into_inner().map(|(key, value)| (key, Some(value)))?);
        let stored: Layer = match descending {
            true => Box::new(stored.rev().map(change)),
            false => Box::new(stored.map(change)),
        };
        let layers = recent.chain([stored]).map(Iterator::peekable).collect();
        Entries { layers, descending, _open: self.engine.clone() }
    }
}

fn in_steps(
    table: Arc<Memtable>,
    space: Space,
    range: Range,
    descending: bool,
    batch: u64,
) -> Layer {
    let mut left = Some(range);
    let step = move || {
        let (start, end) = left.take()?;
        let bounds = (start.as_ref().map(|key| &key[..]), end.as_ref().map(|key| &key[..]));
        let changes = table.scan(space, bounds, descending, batch, SCAN_STEP);
        if let Some((last, _)) = changes.get(SCAN_STEP - 1) {
            let past = Excluded(last.clone());
            left = Some(if descending { (start, past) } else { (past, end) });
        }
        Some(changes)
    };
    Box::new(iter::from_fn(step).flatten().map(Ok))
}

impl Entries {
    fn next_change(&mut self) -> Option<Result<Change, Fault>> {
        let descending = self.descending;
        let heads = self.layers.iter_mut().enumerate();
        let heads = heads.filter_map(|(nth, layer)| Some((nth, layer.peek()?)));
        let (first, _) = heads.min_by(|(_, a), (_, b)| match (a, b) {
            (Ok((a, _)), Ok((b, _))) if descending => b[..].cmp(&a[..]),
            (Ok((a, _)), Ok((b, _))) => a[..].cmp(&b[..]),
            (Err(_), _) => Ordering::Less,
            (_, Err(_)) => Ordering::Greater,
        })?;
        let change = self.layers[first].next()?;
        if let Ok((key, _)) = &change {
            for below in &mut self.layers[first + 1..] {
                below.next_if(|hidden| hidden.as_ref().is_ok_and(|(name, _)| name == key));
            }
        }
        Some(change)
    }
}

impl Iterator for Entries {
    type Item = Result<(Slice, Slice), Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        iter::from_fn(|| self.next_change())
            .find_map(|change| change.map(|(key, value)| Some((key, value?))).transpose())
    }
}

impl std::ops::Deref for Listed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[1..]
    }
}
