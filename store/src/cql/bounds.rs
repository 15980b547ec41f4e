//! Where in a topic live cells can be, so that a read can skip the expired ones.
//!
//! Values are grouped into slots by their expiry, and the topic's partition records the least and
//! greatest key of each slot. A post widens those bounds in the same batch as its cells, unless
//! this process knows that they are wide enough.

use std::{collections::HashMap, mem, time::Duration};

use parking_lot::Mutex;
use tidings_proto::Micros;

use super::layout::{LAST, round_up};

/// The time by which all of a slot's values have expired.
pub type Slot = Micros;

/// The slot of rows that have no TTL.
pub const LASTING: Slot = Micros::MAX;

/// How long a slot is kept after its time, for readers whose clocks are behind.
pub const SLOT_GRACE: Duration = Duration::from_secs(3600);

/// A slot is at most this fraction of a value's lifetime wide, or else about a second.
const SLOTS_PER_LIFETIME: u64 = 32;

/// The memory for known bounds. Past it, the half used longest ago is forgotten, which costs each
/// of those topics one more statement.
const KNOWN_BYTES: usize = 64 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 192;

/// Both ends are included.
#[derive(Debug, Clone, PartialEq)]
pub struct Bounds {
    pub least: Vec<u8>,
    pub greatest: Vec<u8>,
}

/// Bounds that the database is known to hold. There they only ever widen.
#[derive(Default)]
pub struct KnownBounds(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashMap<(String, Slot), Bounds>,
    old: HashMap<(String, Slot), Bounds>,
    young_bytes: usize,
}

pub fn slot(expires_at: Micros, now: Micros) -> Slot {
    round_up(expires_at, now, SLOTS_PER_LIFETIME)
}

impl Bounds {
    pub fn of(key: &[u8]) -> Self {
        Self { least: key.into(), greatest: key.into() }
    }

    pub fn include(&mut self, key: &[u8]) {
        if key < &self.least[..] {
            self.least = key.into();
        } else if key > &self.greatest[..] {
            self.greatest = key.into();
        }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.least[..] <= key && key <= &self.greatest[..]
    }

    fn weight(&self) -> usize {
        self.least.len() + self.greatest.len()
    }
}

impl KnownBounds {
    /// The bounds to write so that `needed` is covered, if any.
    pub fn missing(&self, topic: &str, slot: Slot, mut needed: Bounds) -> Option<Bounds> {
        let mut generations = self.0.lock();
        let Some(known) = generations.get((topic.into(), slot)) else { return Some(needed) };
        if known.contains(&needed.least) && known.contains(&needed.greatest) {
            return None;
        }
        // Keys that rise one post at a time, as in a chat, are given room ahead.
        if needed.least == needed.greatest && needed.greatest > known.greatest {
            let shared = needed.least.iter().zip(&known.greatest).take_while(|(a, b)| a == b);
            needed.greatest = [&needed.least[..=shared.count()], LAST].concat();
        }
        Some(needed)
    }

    /// Call only once the database has acknowledged the bounds.
    pub fn record(&self, topic: &str, slot: Slot, mut written: Bounds) {
        let (mut generations, name) = (self.0.lock(), (topic.to_owned(), slot));
        if let Some(known) = generations.remove(&name) {
            written.include(&known.least);
            written.include(&known.greatest);
        }
        generations.insert(name, written);
    }
}

impl Generations {
    fn get(&mut self, name: (String, Slot)) -> Option<&Bounds> {
        if let Some(bounds) = self.old.remove(&name) {
            self.insert(name.clone(), bounds);
        }
        self.young.get(&name)
    }

    fn insert(&mut self, name: (String, Slot), bounds: Bounds) {
        if self.young_bytes >= KNOWN_BYTES / 2 {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += ENTRY_OVERHEAD_BYTES + name.0.len() + bounds.weight();
        self.young.insert(name, bounds);
    }

    fn remove(&mut self, name: &(String, Slot)) -> Option<Bounds> {
        let Some(bounds) = self.young.remove(name) else { return self.old.remove(name) };
        self.young_bytes -= ENTRY_OVERHEAD_BYTES + name.0.len() + bounds.weight();
        Some(bounds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_ends_soon_after_its_values() {
        let now = 1_800_000_000_123_456;
        for ttl in (0..50).map(|power| (1 << power) + 12_345) {
            let late = slot(now + ttl, now) - (now + ttl);
            assert!(late <= (ttl / SLOTS_PER_LIFETIME).max(1 << 20), "{ttl}");
        }
    }

    #[test]
    fn idle_topics_are_forgotten_and_busy_ones_kept() {
        let (known, bounds) = (KnownBounds::default(), Bounds::of(&[b'k'; 4096]));
        known.record("busy", LASTING, bounds.clone());
        for topic in 0..KNOWN_BYTES / bounds.weight() + 1 {
            known.record(&topic.to_string(), LASTING, bounds.clone());
            assert_eq!(known.missing("busy", LASTING, bounds.clone()), None);
        }
        assert_eq!(known.missing("0", LASTING, bounds.clone()), Some(bounds));
    }
}
