//! A subscriber's copy of one topic. It panics at the first frame that breaks a promise.

use std::collections::BTreeMap;

use tidings_proto::{Cell, Scope, Snapshot, Update};

/// Key, then field, then value.
pub type Values = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Debug, Default)]
pub struct TopicCopy {
    pub cells: BTreeMap<(String, String), Cell>,
    pub version: String,
    pub more: Option<bool>,
    pub window_start: Option<String>,
    pub is_stale: bool,
    /// Why the server refused or ended the subscription.
    pub ended: Option<tidings_proto::Error>,
    pub counts: Counts,
    /// The snapshots or updates still due after `subscribed`. `None` until that reply.
    pub(super) owed: Option<u32>,
    /// `None` until this connection has had a snapshot or an update.
    pub(super) seq: Option<u64>,
    /// The least `ts` with which each cell ever held may be shown again.
    floors: BTreeMap<(String, String), u64>,
}

/// What was sent for a topic, over all connections.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Counts {
    pub snapshots: u64,
    pub updates: u64,
    /// Snapshots that took the place of updates on an open connection.
    pub skips: u64,
    pub cells: u64,
    /// Cells that changed nothing.
    pub idle_cells: u64,
    pub stale: u64,
    pub fresh: u64,
}

impl TopicCopy {
    pub fn values(&self) -> Values {
        values(self.cells.values())
    }

    /// Subscribed on this connection, caught up and not stale.
    pub fn is_current(&self) -> bool {
        self.owed == Some(0) && !self.is_stale && self.ended.is_none()
    }

    pub(super) fn replace(&mut self, snapshot: Snapshot) {
        let Snapshot { topic, seq, cells, version, more, window_start, patch } = snapshot;
        if let Some(last) = self.seq {
            assert!(seq > last, "{topic}: a snapshot at {seq} came after {last}");
            self.counts.skips += 1;
        }
        self.counts.snapshots += 1;
        self.advance(&topic, seq, version, more, window_start);
        let mut missing = self.cells.clone();
        missing.retain(|_, cell| patch.as_ref().is_none_or(|patch| !patch.keeps(cell)));
        for cell in cells {
            missing.remove(&(cell.key.clone(), cell.field.clone()));
            self.set(&topic, cell);
        }
        for (name, cell) in missing {
            if !self.is_below_window(&cell.key) {
                self.remove(&name, cell.ts);
            }
        }
        self.slide();
    }

    pub(super) fn apply(&mut self, update: Update) {
        let Update { topic, seq, cells, version, more, window_start } = update;
        assert!(!self.version.is_empty(), "{topic}: an update came before any snapshot");
        assert_eq!(seq, self.seq.map_or(seq, |last| last + 1), "{topic}: seq has a gap");
        self.counts.updates += 1;
        self.advance(&topic, seq, version, more, window_start);
        for cell in cells {
            if cell.delete { self.delete(&cell) } else { self.set(&topic, cell) }
        }
        self.slide();
    }

    fn advance(
        &mut self,
        topic: &str,
        seq: u64,
        version: String,
        more: Option<bool>,
        window_start: Option<String>,
    ) {
        assert!(!version.is_empty(), "{topic}: a frame has no version");
        let owed = self.owed.unwrap_or_else(|| panic!("{topic}: cells came before `subscribed`"));
        (self.owed, self.seq) = (Some(owed.saturating_sub(1)), Some(seq));
        (self.version, self.more, self.window_start) = (version, more, window_start);
    }

    fn set(&mut self, topic: &str, cell: Cell) {
        assert!(cell.value.is_some() && !cell.delete, "{topic}: {cell:?} is no value");
        let name = (cell.key.clone(), cell.field.clone());
        let floor = self.floors.insert(name.clone(), cell.ts).unwrap_or(0);
        assert!(cell.ts >= floor, "{topic}: {cell:?} went back from ts {floor}");
        self.counts.cells += 1;
        self.counts.idle_cells += u64::from(self.cells.insert(name, cell.clone()) == Some(cell));
    }

    fn delete(&mut self, deletion: &Cell) {
        let covers = |cell: &Cell| match deletion.scope() {
            Scope::Field => cell.key == deletion.key && cell.field == deletion.field,
            Scope::Key => cell.key == deletion.key,
            Scope::Topic => true,
        };
        let hit = self.cells.iter().filter(|(_, cell)| covers(cell) && cell.ts <= deletion.ts);
        let names: Vec<_> = hit.map(|(name, _)| name.clone()).collect();
        self.counts.cells += 1;
        self.counts.idle_cells += u64::from(names.is_empty());
        names.iter().for_each(|name| self.remove(name, deletion.ts));
    }

    /// A deletion wins its tie. An expired value can still lose one to a greater value.
    fn remove(&mut self, name: &(String, String), ts: u64) {
        let cell = self.cells.remove(name).unwrap();
        self.floors.insert(name.clone(), ts + u64::from(cell.expires_at.is_none()));
    }

    fn slide(&mut self) {
        if let Some(start) = &self.window_start {
            self.cells.retain(|(key, _), _| key >= start);
        }
    }

    fn is_below_window(&self, key: &str) -> bool {
        self.window_start.as_deref().is_some_and(|start| key < start)
    }
}

pub fn values<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Values {
    let mut values = Values::new();
    for cell in cells {
        values.entry(cell.key.clone()).or_default().insert(cell.field.clone(), cell.value().into());
    }
    values
}
