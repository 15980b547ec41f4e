//! Entries in order of name, with their sums.

use std::{
    collections::BTreeSet,
    mem,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use super::entry::{Entry, Name, Named};
use crate::memory;

/// Most topics have no marker and hardly a cell, and a tree's first node has room for eleven.
#[derive(Default)]
pub(super) enum Entries {
    #[default]
    None,
    One(Arc<Entry>),
    Many(Box<Tree>),
}

/// It holds only pointers, so how full its nodes are makes little difference to its memory.
/// Sums do not depend on order and can be undone, so they are kept up as entries come and go.
#[derive(Default)]
pub(super) struct Tree {
    set: BTreeSet<Arc<Entry>>,
    weight: usize,
    memory: usize,
    digest: u64,
}

impl Entries {
    pub fn get(&self, name: Name) -> Option<&Arc<Entry>> {
        match self {
            Self::None => None,
            Self::One(entry) => Some(entry).filter(|entry| entry.sort_key() == name.sort_key()),
            Self::Many(tree) => tree.set.get::<dyn Named>(&name),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Entry>> + use<'_> {
        self.starting_at(("", ""))
    }

    pub fn starting_at<'a>(&'a self, name: Name) -> impl Iterator<Item = &'a Arc<Entry>> + use<'a> {
        let (one, many) = match self {
            Self::None => (None, Default::default()),
            Self::One(entry) => (
                Some(entry).filter(|entry| entry.sort_key() >= name.sort_key()),
                Default::default(),
            ),
            Self::Many(tree) => {
                (None, tree.set.range::<dyn Named, _>((Included(&name as &dyn Named), Unbounded)))
            }
        };
        one.into_iter().chain(many)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.starting_at((key, "")).next().is_some_and(|entry| entry.key() == key)
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, entry: Arc<Entry>) -> Option<Arc<Entry>> {
        match self {
            Self::None => *self = Self::One(entry),
            Self::One(old) if *old == entry => return Some(mem::replace(old, entry)),
            Self::One(other) => {
                let mut tree = Box::<Tree>::default();
                tree.insert(other.clone());
                tree.insert(entry);
                *self = Self::Many(tree);
            }
            Self::Many(tree) => return tree.insert(entry),
        }
        None
    }

    pub fn remove(&mut self, name: Name) -> Option<Arc<Entry>> {
        let Self::Many(tree) = self else {
            return self.get(name).cloned().inspect(|_| *self = Self::None);
        };
        let old = tree.set.take::<dyn Named>(&name)?;
        tree.subtract(&old);
        if tree.set.len() == 1 {
            *self = tree.set.pop_first().map_or(Self::None, Self::One);
        }
        Some(old)
    }

    pub fn len(&self) -> usize {
        self.sum(|_| 1, |tree| tree.set.len())
    }

    pub fn weight(&self) -> usize {
        self.sum(Entry::weight, |tree| tree.weight)
    }

    pub fn memory(&self) -> usize {
        self.sum(Entry::memory, |tree| {
            let nodes = memory::tree::<Arc<Entry>>(tree.set.len());
            memory::block(size_of::<Tree>()) + nodes + tree.memory
        })
    }

    pub fn digest(&self) -> u64 {
        self.sum(|entry| entry.hash, |tree| tree.digest)
    }

    fn sum<T: Default>(&self, of_one: impl Fn(&Entry) -> T, of_many: impl Fn(&Tree) -> T) -> T {
        match self {
            Self::None => T::default(),
            Self::One(entry) => of_one(entry),
            Self::Many(tree) => of_many(tree),
        }
    }
}

impl Tree {
    fn insert(&mut self, entry: Arc<Entry>) -> Option<Arc<Entry>> {
        self.weight += entry.weight();
        self.memory += entry.memory();
        self.digest = self.digest.wrapping_add(entry.hash);
        self.set.replace(entry).inspect(|old| self.subtract(old))
    }

    fn subtract(&mut self, entry: &Entry) {
        self.weight -= entry.weight();
        self.memory -= entry.memory();
        self.digest = self.digest.wrapping_sub(entry.hash);
    }
}
