//! A client's copy of one topic. The server has done the merging, so cells apply as given.

use std::{collections::BTreeMap, mem, sync::Arc};

use tidings_proto::{Cell, Scope, Snapshot, Update, patch};

use super::{Changes, Hole};

/// A topic's live cells, or its window's, at one moment.
///
/// Clones are cheap. One that is kept while the topic changes makes the client copy the cells once.
#[derive(Debug, Clone, PartialEq)]
pub struct TopicCopy(Arc<State>);

#[derive(Debug, Clone, PartialEq)]
struct State {
    topic: String,
    /// Boxed, since even a key with one field takes a whole tree node.
    keys: BTreeMap<String, BTreeMap<String, Box<Cell>>>,
    version: String,
    window_start: Option<String>,
}

impl TopicCopy {
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    pub fn value(&self, key: &str, field: &str) -> Option<&str> {
        self.cell(key, field).map(Cell::value)
    }

    pub fn cell(&self, key: &str, field: &str) -> Option<&Cell> {
        self.0.keys.get(key)?.get(field).map(Box::as_ref)
    }

    /// In (key, field) order.
    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &Cell> {
        self.0.keys.values().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.0.keys.keys().map(String::as_str)
    }

    /// One key's cells, in field order.
    pub fn fields(&self, key: &str) -> impl Iterator<Item = &Cell> + use<'_> {
        self.0.keys.get(key).into_iter().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    /// Set when there are keys below the window: those that sort before this.
    pub fn window_start(&self) -> Option<&str> {
        self.0.window_start.as_deref()
    }

    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// They let the server leave out of a snapshot what the copy already has.
    pub(super) fn digests(&self) -> Vec<u64> {
        patch::digests(self.0.keys.values().flat_map(BTreeMap::values).map(Box::as_ref))
    }

    pub(super) fn new(snapshot: Snapshot) -> Self {
        let Snapshot { topic, cells, version, window_start, .. } = snapshot;
        let mut state = State { topic, keys: BTreeMap::new(), version, window_start };
        cells.into_iter().for_each(|cell| state.insert(cell));
        Self(Arc::new(state))
    }

    /// Neither is given if the update changed nothing.
    pub(super) fn apply(&mut self, update: Update) -> (Option<Changes>, Option<Hole>) {
        let Update { topic, cells, version, window_start, .. } = update;
        let hole = self.hole_before(window_start.as_deref());
        let mut changes = Changes { topic, more: window_start.is_some(), ..Changes::default() };
        let state = Arc::make_mut(&mut self.0);
        for cell in cells {
            if !cell.delete {
                changes.set.push(cell.clone());
                state.insert(cell);
            } else if cell.scope() == Scope::Field && state.remove(&cell) {
                changes.removed.push(cell);
            } else {
                changes.deleted_below.push(cell);
            }
        }
        while let Some(first) = state.keys.first_entry()
            && Some(first.key()) < window_start.as_ref()
        {
            changes.slid_out.push(first.remove_entry().0);
        }
        state.version = version;
        let had_more = mem::replace(&mut state.window_start, window_start).is_some();
        (changes.unless_empty(had_more), hole)
    }

    /// As [`Self::apply`], for the difference that the snapshot makes.
    pub(super) fn replace(&mut self, mut snapshot: Snapshot) -> (Option<Changes>, Option<Hole>) {
        if let Some(patch) = &snapshot.patch {
            snapshot.cells.extend(self.cells().filter(|cell| patch.keeps(cell)).cloned());
        }
        let old = mem::replace(self, Self::new(snapshot));
        let is_below = |key: &str| Some(key) < self.window_start();
        let is_gone =
            |cell: &&Cell| !is_below(&cell.key) && self.cell(&cell.key, &cell.field).is_none();
        let is_new = |cell: &&Cell| old.cell(&cell.key, &cell.field) != Some(cell);
        let deletion = |cell: &Cell| Cell::delete_field(&cell.key, &cell.field, cell.ts);
        let changes = Changes {
            topic: self.topic().to_owned(),
            deleted_below: Vec::new(),
            removed: old.cells().filter(is_gone).map(deletion).collect(),
            set: self.cells().filter(is_new).cloned().collect(),
            slid_out: old.keys().take_while(|key| is_below(key)).map(str::to_owned).collect(),
            more: self.window_start().is_some(),
        };
        (changes.unless_empty(old.window_start().is_some()), old.hole_before(self.window_start()))
    }

    fn hole_before(&self, new_start: Option<&str>) -> Option<Hole> {
        let before = new_start?;
        let greatest = self.keys().next_back();
        (greatest.or(self.window_start()) < new_start).then(|| Hole {
            topic: self.topic().to_owned(),
            after: greatest.map(str::to_owned),
            before: before.to_owned(),
        })
    }
}

impl State {
    fn insert(&mut self, cell: Cell) {
        self.keys.entry(cell.key.clone()).or_default().insert(cell.field.clone(), cell.into());
    }

    fn remove(&mut self, cell: &Cell) -> bool {
        let Some(fields) = self.keys.get_mut(&cell.key) else { return false };
        let was_held = fields.remove(&cell.field).is_some();
        if fields.is_empty() {
            self.keys.remove(&cell.key);
        }
        was_held
    }
}

impl Changes {
    fn unless_empty(self, had_more: bool) -> Option<Self> {
        let cells = self.deleted_below.len() + self.removed.len() + self.set.len();
        (cells + self.slid_out.len() > 0 || self.more != had_more).then_some(self)
    }
}
