//! The writes that are not yet in a table.
//!
//! Most are only ever looked up by name, so they are hashed, and sorted once when they are flushed.
//! A key is overwritten in place, and its old value kept only for a read that is under way.

use std::{collections::BTreeSet, collections::hash_map::Entry, mem, ops::Bound};

use fjall::Slice;
use foldhash::{HashMap, HashMapExt};
use parking_lot::RwLock;

use super::engine::{Space, Write};

/// What a key takes beyond its bytes and its value's.
const ENTRY_BYTES: usize = 128;

/// A key with its value, or with `None` if it has been removed.
pub(super) type Change = (Slice, Option<Slice>);

#[derive(Default)]
pub(super) struct Memtable(RwLock<[Part; 3]>);

#[derive(Default)]
struct Part {
    latest: HashMap<Slice, Version>,
    /// Oldest first.
    earlier: HashMap<Slice, Vec<Version>>,
    scanned: BTreeSet<Slice>,
    bytes: usize,
}

struct Version {
    batch: u64,
    value: Option<Slice>,
    is_scanned: bool,
}

impl Memtable {
    /// An empty one that will not have to grow under the same load.
    pub fn sized_like(other: &Self) -> Self {
        let like = |part: &Part| Part {
            latest: HashMap::with_capacity(part.latest.len()),
            ..Part::default()
        };
        Self(RwLock::new(other.0.read().each_ref().map(like)))
    }

    /// `last_read` is the latest batch as of which a read is under way, if any is.
    pub fn apply(&self, batch: u64, writes: Vec<Write>, last_read: Option<u64>) {
        let mut parts = self.0.write();
        for Write { space, key, value, is_scanned } in writes {
            parts[space as usize].put(key, Version { batch, value, is_scanned }, last_read);
        }
    }

    /// `None` if it has no word of the key as of that batch.
    pub fn get(&self, space: Space, key: &[u8], batch: u64) -> Option<Option<Slice>> {
        self.0.read()[space as usize].get(key, batch).cloned()
    }

    /// The first `limit` changes in a range, among the keys that are scanned.
    pub fn scan(
        &self,
        space: Space,
        range: (Bound<&[u8]>, Bound<&[u8]>),
        descending: bool,
        batch: u64,
        limit: usize,
    ) -> Vec<Change> {
        let part = &self.0.read()[space as usize];
        let change = |key: &Slice| Some((key.clone(), part.get(key, batch)?.clone()));
        let changes = part.scanned.range::<[u8], _>(range).filter_map(change);
        if descending { changes.rev().take(limit).collect() } else { changes.take(limit).collect() }
    }

    pub fn sorted(&self, space: Space, batch: u64) -> Vec<Change> {
        let parts = self.0.read();
        let part = &parts[space as usize];
        let change = |(key, latest): (&Slice, _)| {
            Some((key.clone(), part.pick(key, latest, batch)?.clone()))
        };
        let mut changes: Vec<_> = part.latest.iter().filter_map(change).collect();
        drop(parts);
        changes.sort_unstable_by(|a, b| a.0[..].cmp(&b.0[..]));
        changes
    }

    /// Its keys in a keyspace, and the memory that they take.
    pub fn size(&self, space: Space) -> (usize, usize) {
        let part = &self.0.read()[space as usize];
        (part.latest.len(), part.bytes)
    }

    pub fn bytes(&self) -> usize {
        self.0.read().iter().map(|part| part.bytes).sum()
    }
}

impl Part {
    fn put(&mut self, key: Slice, mut version: Version, last_read: Option<u64>) {
        self.bytes += version.bytes();
        match self.latest.entry(key) {
            Entry::Vacant(place) => {
                self.bytes += ENTRY_BYTES + place.key().len();
                if version.is_scanned {
                    self.scanned.insert(place.key().clone());
                }
                place.insert(version);
            }
            Entry::Occupied(mut place) => {
                if version.is_scanned && !place.get().is_scanned {
                    self.scanned.insert(place.key().clone());
                }
                version.is_scanned |= place.get().is_scanned;
                let old = mem::replace(place.get_mut(), version);
                if last_read.is_some_and(|batch| old.batch <= batch) {
                    self.bytes += ENTRY_BYTES;
                    self.earlier.entry(place.key().clone()).or_default().push(old);
                } else {
                    self.bytes -= old.bytes();
                }
            }
        }
        if last_read.is_none() && !self.earlier.is_empty() {
            let forgotten = mem::take(&mut self.earlier).into_values().flatten();
            self.bytes -= forgotten.map(|old| ENTRY_BYTES + old.bytes()).sum::<usize>();
        }
    }

    fn get(&self, key: &[u8], batch: u64) -> Option<&Option<Slice>> {
        self.pick(key, self.latest.get(key)?, batch)
    }

    fn pick<'a>(
        &'a self,
        key: &[u8],
        latest: &'a Version,
        batch: u64,
    ) -> Option<&'a Option<Slice>> {
        if latest.batch <= batch {
            return Some(&latest.value);
        }
        Some(&self.earlier.get(key)?.iter().rfind(|old| old.batch <= batch)?.value)
    }
}

impl Version {
    fn bytes(&self) -> usize {
        self.value.as_ref().map_or(0, |value| value.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_value_is_kept_only_while_a_read_may_want_it() {
        let table = Memtable::default();
        let put = |batch: u64, last_read| {
            let value = Some(Slice::from(&batch.to_be_bytes()[..]));
            table.apply(batch, vec![Write::record(b"k", value)], last_read);
        };
        let as_of = |batch| Some(table.get(Space::Records, b"k", batch)??[7]);
        put(1, None);
        let one = table.bytes();
        (2..100).for_each(|batch| put(batch, Some(1)));
        assert_eq!([0, 1, 99].map(as_of), [None, Some(1), Some(99)]);
        assert!(table.bytes() < 2 * one);

        put(100, None);
        assert_eq!(table.bytes(), one);
    }
}
