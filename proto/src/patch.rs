//! Patches: snapshots that leave out the parts of a topic that the client already holds.
//!
//! A client deals its copy's cells into parts by their names, and sends a digest of each part. No
//! history is needed to compare those, so they work on any server and after any absence.

use std::hash::Hasher;

use fnv::FnvHasher;

use crate::{Cell, Patch};

/// The usual weight of a part. Its digest adds a 128th of that to a request.
const PART_BYTES: usize = 1024;

/// A smaller copy is cheap to send whole.
const FEWEST_PARTS: usize = 8;

pub const MOST_PARTS: usize = 4096;

/// What a cell adds to the digests.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    name: u32,
    content: u64,
}

impl Fingerprint {
    pub fn of(cell: &Cell) -> Self {
        let mut hasher = hash_name(cell);
        let name = hasher.finish() as u32;
        let times = [cell.ts, cell.expires_at.unwrap_or(0)].map(|time| time.to_string());
        hash_texts(&mut hasher, [&times[0], &times[1], cell.value()]);
        // Without the square, small changes to two cells could cancel out in a sum.
        Self { name, content: hasher.finish().wrapping_pow(2) }
    }
}

/// What a client sends with the version of its copy. A small copy has none.
pub fn digests<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Vec<u64> {
    let bytes: usize = cells.clone().map(Cell::weight).sum();
    match (bytes / PART_BYTES).min(MOST_PARTS) {
        ..FEWEST_PARTS => Vec::new(),
        parts => sum_by_part(cells.map(Fingerprint::of), parts),
    }
}

impl Patch {
    /// The parts in which a topic differs from a copy. There must be some `digests`.
    pub fn between(topic: &[Fingerprint], digests: &[u64]) -> Self {
        let own = sum_by_part(topic.iter().copied(), digests.len());
        let differs = |&part: &u32| own[part as usize] != digests[part as usize];
        let parts = digests.len() as u32;
        Self { parts, changed: (0..parts).filter(differs).collect() }
    }

    /// Whether the patch brings this cell of the topic.
    pub fn brings(&self, cell: Fingerprint) -> bool {
        self.has_changed(cell.name)
    }

    /// Whether this cell of the client's copy stays.
    pub fn keeps(&self, cell: &Cell) -> bool {
        !self.has_changed(hash_name(cell).finish() as u32)
    }

    fn has_changed(&self, name: u32) -> bool {
        name.checked_rem(self.parts).is_none_or(|part| self.changed.binary_search(&part).is_ok())
    }
}

fn sum_by_part(cells: impl Iterator<Item = Fingerprint>, parts: usize) -> Vec<u64> {
    let mut sums = vec![0_u64; parts];
    for Fingerprint { name, content } in cells {
        let sum = &mut sums[name as usize % parts];
        *sum = sum.wrapping_add(content);
    }
    sums
}

/// FNV-1a, which every SDK can do in a few lines.
fn hash_name(cell: &Cell) -> FnvHasher {
    let mut hasher = FnvHasher::default();
    hash_texts(&mut hasher, [&*cell.key, &*cell.field]);
    hasher
}

/// Each is ended by a byte that UTF-8 never has.
fn hash_texts<'a>(hasher: &mut FnvHasher, texts: impl IntoIterator<Item = &'a str>) {
    for text in texts {
        hasher.write(text.as_bytes());
        hasher.write_u8(0xff);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_manuals_example_holds() {
        let Fingerprint { name, content } = Fingerprint::of(&Cell::put("score", "red", "1", 7));
        assert_eq!((name, content), (1_458_794_078, 149_089_173_424_347_017));
    }

    #[test]
    fn opposite_changes_to_two_cells_do_not_cancel() {
        for number in 1..2000 {
            let cells = |a: u64, b: u64| {
                let cell = |key, value: u64| Cell::put(key, "f", value.to_string(), 1);
                [cell("a", a), cell("b", b)].map(|cell| Fingerprint::of(&cell))
            };
            let held = sum_by_part(cells(number, number).into_iter(), 1);
            assert_eq!(Patch::between(&cells(number + 1, number - 1), &held).changed, [0]);
        }
    }

    fn topic() -> impl Strategy<Value = BTreeMap<(String, String), (u64, Option<u64>, String)>> {
        let content = (1..3_u64, prop::option::of(1..3_u64), "[x\u{0}]?");
        prop::collection::btree_map(("[aé\u{0}]{1,2}", "[a\u{0}]{1,2}"), content, 0..40)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_patched_copy_equals_the_topic(
            both in topic(),
            held in topic(),
            stored in topic(),
            (differences, parts) in (0..4_usize, 1..20_usize),
        ) {
            let [held, stored] = [held, stored].map(|own| {
                let mut all = both.clone();
                all.extend(own.into_iter().take(differences));
                Vec::from_iter(all.into_iter().map(|((key, field), (ts, expires_at, value))| {
                    Cell { expires_at, ..Cell::put(key, field, value, ts) }
                }))
            });
            let digests = sum_by_part(held.iter().map(Fingerprint::of), parts);
            let patch = Patch::between(&Vec::from_iter(stored.iter().map(Fingerprint::of)), &digests);
            prop_assert!(patch.changed.len() <= 2 * differences);

            let brought = stored.iter().filter(|cell| patch.brings(Fingerprint::of(cell)));
            let kept = held.iter().filter(|cell| patch.keeps(cell));
            let mut patched = Vec::from_iter(kept.chain(brought).cloned());
            patched.sort_by(|a, b| (&a.key, &a.field).cmp(&(&b.key, &b.field)));
            prop_assert_eq!(patched, stored);
        }
    }
}
