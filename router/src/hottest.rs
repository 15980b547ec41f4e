//! The topics that get the most posts.

use std::{cmp::Reverse, mem, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tidings_proto::HotTopic;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(2);

/// The first this many topics of a period are counted. A hot one is all but sure to be among them.
const COUNTED: usize = 1024;

const SHOWN: usize = 10;

#[derive(Default)]
pub(crate) struct Hottest {
    counts: Mutex<HashMap<String, u32>>,
    /// The last whole period's result, and when that ended.
    shown: Mutex<(Vec<HotTopic>, Option<Instant>)>,
}

impl Hottest {
    pub fn count(&self, topic: &str) {
        let mut counts = self.counts.lock();
        if let Some(count) = counts.get_mut(topic) {
            *count = count.saturating_add(1);
        } else if counts.len() < COUNTED {
            counts.insert(topic.into(), 1);
        }
    }

    pub fn report(&self, now: Instant) -> Vec<HotTopic> {
        let (shown, since) = &mut *self.shown.lock();
        let length = now - *since.get_or_insert(now);
        if length >= PERIOD {
            let counts = mem::take(&mut *self.counts.lock());
            let mut ranked = Vec::from_iter(counts.into_iter().map(|(name, n)| (Reverse(n), name)));
            ranked.sort_unstable();
            let describe = |(Reverse(posts), topic): (Reverse<u32>, String)| HotTopic {
                topic,
                write_rate: (f64::from(posts) / length.as_secs_f64()).ceil() as u32,
            };
            (*shown, *since) = (ranked.into_iter().take(SHOWN).map(describe).collect(), Some(now));
        }
        shown.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_topic_is_found_among_many_cold_ones_and_cools_off() {
        let (hottest, start) = (Hottest::default(), Instant::now());
        hottest.report(start);
        for number in 0..100_000 {
            hottest.count(&if number % 100 == 50 { "hot".into() } else { number.to_string() });
        }
        assert_eq!(hottest.counts.lock().len(), COUNTED);
        let report = hottest.report(start + PERIOD);
        assert_eq!((&*report[0].topic, report[0].write_rate, report.len()), ("hot", 500, SHOWN));
        assert_eq!(hottest.report(start + PERIOD * 3 / 2), report);
        assert_eq!(hottest.report(start + PERIOD * 2), []);
    }
}
