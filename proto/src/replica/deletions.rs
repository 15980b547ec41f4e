//! Posted deletions, which subscribers need for the pages that they have read below a window.

use std::collections::BTreeMap;

use crate::{Cell, memory};

#[derive(Default)]
pub(super) struct Deletions {
    cells: Vec<Cell>,
    bytes: usize,
    /// What the cells point to.
    memory: usize,
}

impl Deletions {
    pub const NONE: Self = Self { cells: Vec::new(), bytes: 0, memory: 0 };

    pub fn add(&mut self, post: &[Cell]) {
        for cell in post.iter().filter(|cell| cell.delete).cloned() {
            self.bytes += cell.weight();
            self.memory += memory::cell(&cell);
            self.cells.push(cell);
        }
    }

    pub fn first(mut self, count: usize) -> Self {
        for cell in self.cells.drain(count..) {
            self.bytes -= cell.weight();
            self.memory -= memory::cell(&cell);
        }
        self
    }

    pub fn then(mut self, later: Self) -> Self {
        self.bytes += later.bytes;
        self.memory += later.memory;
        self.cells.extend(later.cells);
        self
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory(&self) -> usize {
        memory::list(&self.cells) + self.memory
    }

    /// Those that reach below the window, then the changes that they do not already tell of.
    ///
    /// They are not judged first: one that a read has already brought in changes nothing in the
    /// replica, and is still news to a subscriber.
    pub fn below_window(
        self,
        is_below: impl Fn(&str) -> bool,
        changes: impl Iterator<Item = Cell>,
    ) -> Vec<Cell> {
        let mut cells = self.cells;
        // A topic's deletion has the empty key, which is below every window.
        cells.retain(|cell| is_below(&cell.key));
        if cells.is_empty() {
            return changes.collect();
        }
        let told: BTreeMap<_, _> =
            cells.iter().map(|cell| ((&*cell.key, &*cell.field), cell.ts)).collect();
        let is_told = |change: &Cell| {
            let names = [("", ""), (&*change.key, ""), (&*change.key, &*change.field)];
            is_below(&change.key) && names.iter().any(|name| told.get(name) >= Some(&change.ts))
        };
        let changes: Vec<_> = changes.filter(|change| !is_told(change)).collect();
        cells.extend(changes);
        cells
    }
}
