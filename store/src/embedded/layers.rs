//! Merges sorted layers, of which the first to name a key counts.

use std::{
    cmp::Ordering,
    iter::{self, Peekable},
};

use lsm_tree::Slice;

use super::{fault::Fault, memtable::Change};

pub(super) type Layer = Box<dyn Iterator<Item = Result<Change, Fault>> + Send>;

pub(super) struct Merged {
    layers: Vec<Peekable<Layer>>,
    descending: bool,
    /// Scratch: the later layers that have the next key too.
    hidden: Vec<usize>,
}

/// Keys and values in order, without the removals.
pub(super) struct Entries(Merged);

impl Merged {
    pub fn new(layers: impl IntoIterator<Item = Layer>, descending: bool) -> Self {
        Self {
            layers: layers.into_iter().map(Iterator::peekable).collect(),
            descending,
            hidden: Vec::new(),
        }
    }

    pub fn entries(self) -> Entries {
        Entries(self)
    }
}

impl Iterator for Merged {
    type Item = Result<Change, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut first: Option<(usize, &[u8])> = None;
        self.hidden.clear();
        for (nth, layer) in self.layers.iter_mut().enumerate() {
            let key: &[u8] = match layer.peek() {
                Some(Ok((key, _))) => key,
                Some(Err(_)) => {
                    first = Some((nth, &[][..]));
                    self.hidden.clear();
                    break;
                }
                None => continue,
            };
            let order = first.map_or(Ordering::Less, |(_, first)| {
                if self.descending { first.cmp(key) } else { key.cmp(first) }
            });
            match order {
                Ordering::Less => {
                    first = Some((nth, key));
                    self.hidden.clear();
                }
                Ordering::Equal => self.hidden.push(nth),
                Ordering::Greater => {}
            }
        }
        let (first, _) = first?;
        for &below in &self.hidden {
            self.layers[below].next();
        }
        self.layers[first].next()
    }
}

impl Iterator for Entries {
    type Item = Result<(Slice, Slice), Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        iter::from_fn(|| self.0.next())
            .find_map(|change| change.map(|(key, value)| Some((key, value?))).transpose())
    }
}
