//! Packing and unpacking `resume`, which renews many subscriptions in a few bytes each.

use std::hash::Hasher;

use fnv::FnvHasher;

use crate::{Error, Limits, Resume, Resumed};

/// Of each version. Two that differ pass for the same once in 4,096 times, which the digest shows.
pub const CHECK_BYTES: usize = 2;

/// Fewer copies save too little to be worth a second round trip for those that have changed.
pub const FEWEST_COPIES: usize = 4;

impl Resume {
    /// Takes topics and versions. Sorted topics take the least room. The last `automatic` of them
    /// are from automatic subscriptions.
    pub fn pack(copies: &[(String, String)], automatic: usize) -> Self {
        let mut resume = Self { automatic: automatic as u32, ..Self::default() };
        let mut last = "";
        for (topic, version) in copies {
            if topic.len() != last.len() {
                resume.steps.push(-(topic.len() as i32));
            }
            let shared = topic.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
            resume.steps.push(shared as i32);
            resume.endings.extend(&topic.as_bytes()[shared..]);
            resume.checks.push_str(version.get(..CHECK_BYTES).unwrap_or(".."));
            last = topic;
        }
        resume
    }

    /// Each topic, with the start of its version.
    pub fn unpack(&self, limits: &Limits) -> Result<Vec<(String, [u8; CHECK_BYTES])>, Error> {
        let count = self.steps.iter().filter(|&&step| step >= 0).count();
        let (checks, odd) = self.checks.as_bytes().as_chunks();
        if count > limits.subscriptions {
            return Err(Error::limit(format!("steps: names over {} topics", limits.subscriptions)));
        } else if checks.len() != count || !odd.is_empty() {
            return Err(Error::invalid("checks: must have two characters for each topic"));
        } else if self.automatic as usize > count {
            return Err(Error::invalid("automatic: is more than the number of topics"));
        }
        let misfit = || Error::invalid("steps: do not fit the endings");
        let mut topics = Vec::with_capacity(count);
        let mut endings = &self.endings[..];
        let mut name = Vec::new();
        let mut length = 0;
        for &step in &self.steps {
            let Ok(shared) = usize::try_from(step) else {
                length = step.unsigned_abs() as usize;
                continue;
            };
            if length > limits.name_bytes {
                return Err(Error::limit(format!(
                    "steps: a topic has over {} bytes",
                    limits.name_bytes
                )));
            }
            let added = length.checked_sub(shared).filter(|_| length > 0 && shared <= name.len());
            name.truncate(shared);
            name.extend(added.and_then(|added| endings.split_off(..added)).ok_or_else(misfit)?);
            let topic = String::from_utf8(name.clone());
            let topic = topic.map_err(|_| Error::invalid("endings: a topic is not UTF-8"))?;
            topics.push((topic, checks[topics.len()]));
        }
        if endings.is_empty() { Ok(topics) } else { Err(misfit()) }
    }
}

impl Resumed {
    /// Takes the version of each topic that is resumed, and `None` for each other.
    pub fn new(versions: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> Self {
        // FNV-1a, which every SDK can do in a few lines.
        let mut digest = FnvHasher::default();
        let mut left = Vec::new();
        for (version, place) in versions.into_iter().zip(0..) {
            match version {
                Some(text) => digest.write(text.as_ref().as_bytes()),
                None => left.push(place),
            }
        }
        Self { left, digest: digest.finish() }
    }

    /// For each of the copies that were packed, whether it is up to date and subscribed.
    pub fn outcomes(&self, copies: &[(String, String)]) -> Vec<bool> {
        let is_resumed = |place| self.left.binary_search(&place).is_err();
        let versions =
            copies.iter().zip(0..).map(|(copy, place)| is_resumed(place).then_some(&copy.1));
        let is_sound = Self::new(versions) == *self;
        (0..copies.len() as u32).map(|place| is_sound && is_resumed(place)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn copies(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
        pairs.iter().map(|&(topic, version)| (topic.into(), version.into())).collect()
    }

    #[test]
    fn the_manuals_example_holds() {
        let held = copies(&[("player:41", "AAAA"), ("player:47", "BBBB"), ("player:503", "CCCC")]);
        let Resume { steps, endings, checks, .. } = Resume::pack(&held, 0);
        assert_eq!(
            (&*steps, &*endings, &*checks),
            (&[-9, 0, 8, -10, 7][..], &b"player:417503"[..], "AABBCC")
        );
        assert_eq!(
            Resumed::new([None, Some("a")]),
            Resumed { left: vec![0], digest: 0xaf63_dc4c_8601_ec8c }
        );
    }

    #[test]
    fn a_version_that_only_begins_alike_resumes_nothing() {
        let held = copies(&[("a", "AAAA"), ("b", "BBBB"), ("c", "CCCC")]);
        assert_eq!(
            Resumed::new([Some("AAAA"), None, Some("CCCC")]).outcomes(&held),
            [true, false, true]
        );
        assert_eq!(Resumed::new([Some("AAAA"), None, Some("CCxx")]).outcomes(&held), [false; 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_topics_come_back(topics in prop::collection::vec("[aéè😀]{1,4}", 0..8)) {
            let held = Vec::from_iter(topics.iter().map(|topic| (topic.clone(), "XYZ".into())));
            let unpacked = Resume::pack(&held, 0).unpack(&Limits::default()).unwrap();
            prop_assert_eq!(unpacked, Vec::from_iter(topics.into_iter().map(|topic| (topic, *b"XY"))));
        }

        #[test]
        fn any_steps_give_whole_names_or_an_error(
            steps in prop::collection::vec(prop_oneof![9 => -3..3, 1 => any::<i32>()], 0..6),
            endings in prop::collection::vec(prop_oneof![9 => Just(b'a'), 1 => any::<u8>()], 0..5),
        ) {
            let checks = "XY".repeat(steps.iter().filter(|&&step| step >= 0).count());
            let unpacked = Resume { steps, endings, checks, automatic: 0 }.unpack(&Limits::default());
            for (topic, _) in unpacked.unwrap_or_default() {
                prop_assert!((1..=3).contains(&topic.len()));
            }
        }
    }
}
