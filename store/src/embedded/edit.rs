//! Changes to records, gathered into one batch with all that follows from them.

use std::{collections::hash_map::Entry, sync::Arc};

use foldhash::HashMap;
use prost::Message;
use tidings_proto::{Cell, Micros, link::Post};

use super::{
    fault::Fault,
    name::{self, List, Name},
    record::{Head, Ledger, Record, Summary},
    stamps::Stamps,
    sure_clock::Now,
    view::View,
    writes::Writes,
};

const USUAL_WRITE_BYTES: usize = 192;

pub(super) struct Edit<'a> {
    pub view: &'a View,
    pub now: Now,
    pub marker_retention: Micros,
    ledger: Ledger,
    /// One slot a name, so that many writes to a cell in one group cost one write.
    slots: HashMap<Name, Slot<'a>>,
}

#[derive(Default)]
pub(super) struct Slot<'a> {
    pub record: Option<Record<'a>>,
    pub is_changed: bool,
    /// Its entry in the due list has been dealt with.
    pub is_swept: bool,
    stored: Option<Head>,
    stored_bytes: usize,
}

/// An edit, ready to commit.
pub(super) struct Batch {
    pub writes: Writes,
    pub ledger: Ledger,
    /// The least of the entries that it puts in the due list.
    pub first_due: Option<Vec<u8>>,
}

impl<'a> Edit<'a> {
    pub fn new(view: &'a View, ledger: Ledger, now: Now, marker_retention: Micros) -> Self {
        Self { view, now, marker_retention, ledger, slots: HashMap::default() }
    }

    pub fn reserve(&mut self, cells: usize) {
        self.slots.reserve(cells);
    }

    pub fn merge(&mut self, posts: &'a [Arc<Post>], stamps: &Stamps) -> Result<(), Fault> {
        let cells =
            || posts.iter().flat_map(|post| post.cells.iter().map(move |cell| (post, cell)));
        let mut names = Vec::with_capacity(posts.len());
        names.extend(cells().map(|(post, cell)| name::of_cell(&post.topic, cell)));
        let mut each = stamps.heads(&names).zip(names).zip(cells());
        each.try_for_each(|((known, name), (_, cell))| self.merge_cell(name, cell, known))
    }

    /// Deleting a key or a topic writes only its marker. Reads skip what that covers until the
    /// sweeper has removed it.
    fn merge_cell(&mut self, name: Name, cell: &'a Cell, known: Option<Head>) -> Result<(), Fault> {
        let now = self.now;
        if cell.ts <= self.ledger.greatest_marker_ts && self.is_covered(&name, cell.ts)? {
            return Ok(());
        }
        let is_newer = |stored: &Head| stored.ts < cell.ts && cell.is_live(now.sure);
        let slot = match known.filter(is_newer) {
            stored @ Some(_) => {
                self.slots.entry(name).or_insert(Slot { stored, ..Slot::default() })
            }
            None => self.slot(name)?,
        };
        if slot.record.as_ref().is_none_or(|record| record.loses_to(cell)) {
            slot.record = Some(Record::posted(cell, now));
            slot.is_changed = true;
            if cell.delete {
                self.ledger.greatest_marker_ts = self.ledger.greatest_marker_ts.max(cell.ts);
            }
        }
        Ok(())
    }

    pub fn slot(&mut self, name: Name) -> Result<&mut Slot<'a>, Fault> {
        Ok(match self.slots.entry(name) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(slot) => {
                let record = self.view.record(slot.key())?;
                slot.insert(Slot {
                    stored: record.as_ref().map(|record| record.head),
                    stored_bytes: record.as_ref().map_or(0, |record| record.body.len()),
                    record,
                    is_changed: false,
                    is_swept: false,
                })
            }
        })
    }

    pub fn finish(mut self, stamps: &mut Stamps) -> Result<Batch, Fault> {
        let writes = Writes::with_capacity(self.slots.len() * USUAL_WRITE_BYTES);
        let mut batch = Batch { writes, ledger: self.ledger, first_due: None };
        let mut summaries = HashMap::default();
        let mut buffer = Vec::new();
        for (name, mut slot) in std::mem::take(&mut self.slots) {
            if slot.is_changed {
                self.schedule(&mut slot);
                stamps.note(&name, slot.head());
                self.summarize(&mut summaries, &name, &slot)?;
                batch.update_index(&name, &slot);
                batch.update_record(&name, &slot, &mut buffer);
            }
        }
        for (name, summary) in summaries {
            let value = (summary.markers > 0).then(|| summary.encode_to_vec());
            batch.writes.record(&name, value.as_deref());
        }
        Ok(batch)
    }

    fn is_covered(&mut self, name: &[u8], ts: u64) -> Result<bool, Fault> {
        for above in name::above(name) {
            if self.slot(above.to_vec())?.head().is_some_and(|marker| ts <= marker.ts) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An entry that comes too early is left for the sweeper to move, so that overwriting a value
    /// that expires does not touch the due list.
    fn schedule(&self, slot: &mut Slot) {
        let Some(record) = &mut slot.record else { return };
        let pending = slot.stored.and_then(|head| head.due).filter(|_| !slot.is_swept);
        let needed = record.head.next_step(self.marker_retention).map(|at| at.max(self.now.sure));
        record.head.due = pending.into_iter().chain(needed).min();
    }

    fn summarize(
        &self,
        summaries: &mut HashMap<Name, Summary>,
        name: &[u8],
        slot: &Slot,
    ) -> Result<(), Fault> {
        let [old, new] = [slot.stored, slot.head()]
            .map(|head| head.filter(|head| !head.is_value()).map(|marker| marker.ts));
        if old != new {
            let summary = match summaries.entry(name::summary_of(name).to_vec()) {
                Entry::Occupied(summary) => summary.into_mut(),
                Entry::Vacant(summary) => {
                    summary.insert(self.view.figures(name::summary_of(name))?)
                }
            };
            summary.markers += u64::from(new.is_some());
            summary.markers = summary.markers.saturating_sub(old.is_some().into());
            summary.greatest_marker_ts = summary.greatest_marker_ts.max(new.unwrap_or(0));
        }
        Ok(())
    }
}

impl Slot<'_> {
    pub fn head(&self) -> Option<Head> {
        self.record.as_ref().map(|record| record.head)
    }

    pub fn remove(&mut self) {
        self.record = None;
        self.is_changed = true;
    }
}

impl Batch {
    fn update_index(&mut self, name: &[u8], slot: &Slot) {
        let heads = [slot.stored, slot.head()];
        let lists = heads.map(|head| head.map(|head| head.list()));
        if lists[0] != lists[1] {
            self.move_entry(lists.map(|list| Some(name::listed(list?, name))));
        }
        let times = heads.map(|head| head?.due);
        if times[0] != times[1] {
            let key = |at| name::listed(List::Due, &name::due(at, name));
            self.move_entry(times.map(|at| at.map(key)));
        }
        if let Some(at) = times[1].filter(|_| slot.is_swept || times[0] != times[1]) {
            self.first_due = self.first_due.take().into_iter().chain([name::due(at, name)]).min();
        }
    }

    fn move_entry(&mut self, [from, to]: [Option<Vec<u8>>; 2]) {
        if let Some(key) = from {
            self.writes.index(&key, false);
            self.ledger.dead_index_entries += 1;
        }
        if let Some(key) = to {
            self.writes.index(&key, true);
        }
    }

    fn update_record(&mut self, name: &[u8], slot: &Slot, buffer: &mut Vec<u8>) {
        self.writes.record(name, slot.record.as_ref().map(|record| record.encode(buffer)));
        // Overwritten values are left to ordinary compaction, which such writes keep going.
        if let Some(stored) = slot.stored.filter(|_| !slot.head().is_some_and(|h| h.is_value())) {
            let bytes = name.len() + stored.encoded_len() + slot.stored_bytes;
            self.ledger.dead_record_bytes += bytes as u64;
        }
    }
}
