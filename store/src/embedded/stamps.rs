//! The `ts` of recently written plain values, which is all that a later post needs to know of one.
//!
//! It spares that post a search of the tables, in a sixth of the memory that their blocks would take.
//! It is in many parts, since the writer waits while one grows.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{name::Name, record::Head};

/// A part's places when it is full grown, and the bytes of each.
const PART_PLACES: usize = 1 << 14;
const PLACE_BYTES: usize = size_of::<Known>() + 1;

pub(super) struct Stamps {
    parts: Vec<HashTable<Known>>,
    seed: u64,
    /// Rather than grow past it, a part forgets all.
    part_bytes: usize,
}

struct Known {
    digest: u64,
    ts: u64,
}

impl Stamps {
    pub fn new(max_bytes: usize) -> Self {
        // Beside its places, a table has a few bytes of its own.
        let count = (max_bytes / (PART_PLACES * PLACE_BYTES + 64)).max(1);
        Self {
            parts: (0..count).map(|_| HashTable::new()).collect(),
            seed: RandomState::new().hash_one(()),
            part_bytes: max_bytes / count,
        }
    }

    /// Each stored head that is known. Looking many up at once lets the waits for memory overlap.
    pub fn heads(&self, names: &[Name]) -> impl Iterator<Item = Option<Head>> + use<> {
        let places = Vec::from_iter(names.iter().map(|name| self.locate(name)));
        let find = |(part, digest): (usize, u64)| {
            Some(self.parts[part].find(digest, |known| known.digest == digest)?.ts)
        };
        Vec::from_iter(places.into_iter().map(find)).into_iter().map(|ts| ts.map(plain))
    }

    /// Must be told of every change to a record.
    pub fn note(&mut self, name: &[u8], head: Option<Head>) {
        let (part, digest) = self.locate(name);
        let part = &mut self.parts[part];
        let ts = head.filter(|head| *head == plain(head.ts)).map(|head| head.ts);
        match (part.find_entry(digest, |known| known.digest == digest), ts) {
            (Ok(known), Some(ts)) => known.into_mut().ts = ts,
            (Ok(known), None) => drop(known.remove()),
            (Err(_), None) => {}
            (Err(_), Some(ts)) => {
                if part.len() == part.capacity() && 2 * part.allocation_size() > self.part_bytes {
                    part.clear();
                }
                part.insert_unique(digest, Known { digest, ts }, |known| known.digest);
            }
        }
    }

    /// A name's part, and its digest there. The two are independent and the seed is secret, so a name
    /// passes for another less than once in 10^15 times, however many parts there are.
    fn locate(&self, name: &[u8]) -> (usize, u64) {
        let hash = xxh3_128_with_seed(name, self.seed);
        ((((hash >> 64) * self.parts.len() as u128) >> 64) as usize, hash as u64)
    }
}

/// A value that never expires, and that the sweeper has no date with.
fn plain(ts: u64) -> Head {
    Head { ts, ..Head::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fills_its_memory_before_it_forgets_and_never_passes_it() {
        const BYTES: usize = 1200 << 10;
        let names = Vec::from_iter((0..BYTES as u64 / 8).map(|n| n.to_be_bytes().to_vec()));
        let mut stamps = Stamps::new(BYTES);
        let mut known_of = |names: &[Name]| {
            (1..).zip(names).for_each(|(ts, name)| stamps.note(name, Some(plain(ts))));
            assert!(stamps.parts.iter().map(HashTable::allocation_size).sum::<usize>() <= BYTES);
            let known = (1..).zip(stamps.heads(names)).filter_map(|(ts, head)| Some((ts, head?)));
            known.inspect(|(ts, head)| assert_eq!(head.ts, *ts)).count()
        };
        assert_eq!(known_of(&names[..BYTES / 24]), BYTES / 24);
        assert!(known_of(&names) < names.len());
    }
}
