//! Which topics this router has written under each version of the router list.
//!
//! A proxy that begins to follow a topic here after a change of the list asks whether it missed
//! anything. If not, it need not read the topic.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use dashmap::DashMap;
use tidings_link::Ring;
use xxhash_rust::xxh3::xxh3_64;

/// Past it, any topic may have been written under the present list. By then proxies have asked.
const TOPICS: usize = 200_000;

#[derive(Default)]
pub(super) struct Written {
    /// By a topic's digest, the last version under which it was written.
    lists: DashMap<u64, u64>,
    /// Of `lists`, whose own count takes all its locks.
    count: AtomicUsize,
    /// Any topic may have been written under the versions up to this. It rises before `lists` is cleared.
    forgotten: AtomicU64,
}

impl Written {
    /// Calls that overlap must have the same list.
    pub fn note(&self, topic: &str, ring: &Ring) {
        let list = ring.topology().version;
        if list <= self.forgotten.load(Relaxed) {
            return;
        }
        // A router that is alone has been handed nothing.
        if self.count.load(Relaxed) >= TOPICS || ring.topology().members.len() <= 1 {
            self.forgotten.fetch_max(list, Relaxed);
            self.count.store(0, Relaxed);
            self.lists.clear();
            self.lists.shrink_to_fit();
        } else if self.lists.insert(xxh3_64(topic.as_bytes()), list).is_none() {
            self.count.fetch_add(1, Relaxed);
        }
    }

    pub fn is_untouched_since(&self, topic: &str, list: u64) -> bool {
        let last = self.lists.get(&xxh3_64(topic.as_bytes())).map_or(0, |last| *last);
        last.max(self.forgotten.load(Relaxed)) <= list
    }
}

#[cfg(test)]
mod tests {
    use tidings_proto::link::{Member, Topology};

    use super::*;

    fn list(version: u64) -> Ring {
        Ring::new(Topology { version, members: vec![Member::default(); 2], ..Topology::default() })
    }

    #[test]
    fn what_is_forgotten_counts_as_written() {
        let written = Written::default();
        written.note("early", &list(1));
        written.note("late", &list(2));
        assert!(written.is_untouched_since("early", 1) && written.is_untouched_since("never", 0));
        assert!(!written.is_untouched_since("late", 1));

        let second = list(2);
        (0..TOPICS).for_each(|number| written.note(&number.to_string(), &second));
        assert!(written.lists.is_empty());
        assert!(!written.is_untouched_since("never", 1) && written.is_untouched_since("late", 2));

        written.note("late", &list(3));
        assert!(!written.is_untouched_since("late", 2) && written.is_untouched_since("never", 2));
    }
}
