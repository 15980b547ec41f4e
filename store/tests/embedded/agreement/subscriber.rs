//! A client that follows a replica's diffs and checks the promises made to it.

use std::collections::BTreeMap;

use tidings_proto::{
    Cell, Micros, Scope,
    replica::{Diff, Replica, Version},
};

use super::model::{self, deletes, is_same_name};

type Name = (String, String);

/// The cells, and `more`.
type Shown = (Vec<Cell>, Option<bool>);

/// Everything that the store has been given so far.
pub struct History<'a> {
    pub posts: &'a [Vec<Cell>],
    pub now: Micros,
}

pub struct Subscriber {
    held: BTreeMap<Name, Cell>,
    window_start: Option<String>,
    /// What it would hold below its window if it read every page at every moment.
    pages: BTreeMap<Name, Cell>,
    greatest_ts: BTreeMap<Name, u64>,
    /// Each state that it has been in.
    versions: Vec<(Shown, Version)>,
}

impl Subscriber {
    pub fn new(replica: &Replica) -> Self {
        Self {
            held: replica.cells().map(|cell| (name(&cell), cell)).collect(),
            window_start: replica.window_start().map(Into::into),
            pages: BTreeMap::new(),
            greatest_ts: replica.cells().map(|cell| (name(&cell), cell.ts)).collect(),
            versions: Vec::new(),
        }
    }

    pub fn follow(&mut self, diff: Option<Diff>, replica: &Replica, history: &History) {
        if let Some(diff) = diff {
            let mut removed = Vec::new();
            for cell in diff.cells {
                if cell.delete {
                    removed.extend(self.delete(&cell, history));
                } else {
                    self.put(cell);
                }
            }
            self.window_start = replica.window_start().map(Into::into);
            let start = self.window_start.clone().unwrap_or_default();
            self.held.retain(|(key, _), _| *key >= start);
            self.assert_posts_are_whole(&removed, history);
        }
        assert_eq!(self.window_start.as_deref(), replica.window_start());
        assert_eq!(self.cells(), replica.cells().collect::<Vec<_>>());
        self.assert_version_names_cells(replica);

        let live = model::live(&history.posts.concat(), history.now);
        self.pages.extend(live.into_iter().map(|cell| (name(&cell), cell)));
        let start = self.window_start.clone().unwrap_or_default();
        self.pages.retain(|(key, _), _| *key < start);
    }

    pub fn assert_was_told_of(&self, delivered: &[Cell]) {
        for cell in self.pages.values() {
            let deletion = delivered.iter().find(|deletion| deletes(deletion, cell));
            assert_eq!(deletion, None, "was not told that {cell:?} is gone");
        }
    }

    fn put(&mut self, cell: Cell) {
        let greatest = self.greatest_ts.entry(name(&cell)).or_default();
        assert!(cell.ts >= *greatest, "{cell:?} goes back from {greatest}");
        *greatest = cell.ts;
        assert_ne!(self.held.insert(name(&cell), cell.clone()), Some(cell), "sent twice");
    }

    /// Returns the cells that it took from the window.
    fn delete(&mut self, deletion: &Cell, history: &History) -> Vec<Cell> {
        let is_real = if deletion.scope() == Scope::Field {
            history.ended(deletion)
        } else {
            history.posts.iter().any(|post| post.contains(deletion))
        };
        assert!(is_real, "{deletion:?} never happened");
        if deletion.scope() == Scope::Field && self.held.contains_key(&name(deletion)) {
            let greatest = self.greatest_ts.insert(name(deletion), deletion.ts).unwrap();
            assert!(deletion.ts >= greatest, "{deletion:?} goes back from {greatest}");
        }
        self.pages.retain(|_, cell| !deletes(deletion, cell));
        self.held.extract_if(.., |_, cell| deletes(deletion, cell)).map(|(_, cell)| cell).collect()
    }

    /// Once anything shows that only one post can account for, all of that post must show.
    fn assert_posts_are_whole(&self, removed: &[Cell], history: &History) {
        for (i, post) in history.posts.iter().enumerate() {
            let others = [&history.posts[..i], &history.posts[i + 1..]].concat();
            let others = History { posts: &others, now: history.now };
            let is_only_here = |cell| !others.posts.iter().any(|post| post.contains(cell));
            if self.held.values().any(is_only_here)
                || removed.iter().any(|cell| !others.ended(cell))
            {
                for cell in post {
                    assert!(self.shows(cell, history), "{post:?} came without {cell:?}");
                }
            }
        }
    }

    fn shows(&self, cell: &Cell, history: &History) -> bool {
        if cell.delete {
            return !self.held.values().any(|held| deletes(cell, held));
        }
        let is_outside = self.window_start.as_ref().is_some_and(|start| cell.key < *start);
        let held = self.held.get(&name(cell));
        is_outside || held.map_or_else(|| history.ended(cell), |held| held.ts >= cell.ts)
    }

    fn assert_version_names_cells(&mut self, replica: &Replica) {
        let (state, version) = ((self.cells(), replica.more()), replica.version().unwrap());
        for (earlier, its_version) in &self.versions {
            assert_eq!(version.same_cells(*its_version), state == *earlier);
        }
        self.versions.push((state, version));
        self.versions.dedup();
    }

    fn cells(&self) -> Vec<Cell> {
        self.held.values().cloned().collect()
    }
}

impl History<'_> {
    /// Whether a deletion or an expiry has reached this cell's name, at its `ts` or later.
    fn ended(&self, cell: &Cell) -> bool {
        self.posts.iter().flatten().any(|other| {
            let has_expired = model::has_expired(other, self.now);
            deletes(other, cell)
                || (has_expired && is_same_name(other, cell) && other.ts >= cell.ts)
        })
    }
}

fn name(cell: &Cell) -> Name {
    (cell.key.clone(), cell.field.clone())
}
