//! Followed topics whose subscription has ended. They are not begun again unasked.

use std::collections::BTreeSet;

#[derive(Default)]
#[allow(clippy::box_collection, reason = "most connections decline none")]
pub(super) struct Declined(Option<Box<BTreeSet<String>>>);

impl Declined {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |names| names.len())
    }

    pub fn insert(&mut self, name: &str) {
        self.0.get_or_insert_default().insert(name.into());
    }

    /// Says whether it was there.
    pub fn remove(&mut self, name: &str) -> bool {
        let was_there = self.0.as_mut().is_some_and(|names| names.remove(name));
        self.0.take_if(|names| names.is_empty());
        was_there
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        if let Some(names) = &mut self.0 {
            names.retain(|name| keep(name));
        }
        self.0.take_if(|names| names.is_empty());
    }
}
