//! What a witness has heard, and what a dead router's successor makes of it.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tidings_proto::link::{Intended, Mark, Record, Topology};
use tokio::time::Instant;

use super::digest;

/// What is kept of one router. Past either, its oldest period is dropped, and a proxy that was
/// that far behind reads all its topics.
const PERIODS: usize = 32;
const TOPICS: usize = 1 << 20;

/// By the epoch of the router that writes.
#[derive(Default)]
pub(crate) struct Records(Mutex<BTreeMap<u64, Kept>>);

struct Kept {
    /// `None` once its successor has taken it.
    record: Option<Record>,
    heard_at: Instant,
}

pub(crate) struct LastWrites {
    epoch: u64,
    /// The first period of which all writes are known.
    since: u64,
    /// By a topic's digest, the last period in which a write may have begun.
    periods: HashMap<u32, u64>,
}

impl Records {
    /// False if the router has been replaced. It then renews its lease, and learns of that.
    pub fn hear(&self, intended: Intended) -> bool {
        let mut records = self.0.lock();
        let heard_at = Instant::now();
        let kept = records.entry(intended.epoch).or_insert_with(|| {
            let record = Record { since: intended.period.saturating_add(1), periods: Vec::new() };
            Kept { record: Some(record), heard_at }
        });
        kept.heard_at = heard_at;
        let Some(Record { since, periods }) = &mut kept.record else { return false };
        match periods.last_mut() {
            Some(last) if last.period >= intended.period => last.topics.extend(intended.topics),
            _ => periods.push(intended),
        }
        let count = |periods: &[Intended]| periods.iter().map(|it| it.topics.len()).sum::<usize>();
        while periods.len() > PERIODS || count(periods) > TOPICS {
            *since = periods.remove(0).period.saturating_add(1).max(*since);
        }
        true
    }

    pub fn take(&self, epoch: u64) -> Option<Record> {
        self.0.lock().get_mut(&epoch)?.record.take()
    }

    pub(super) fn forget_unlisted(&self, list: &Topology, age: Duration) {
        self.0.lock().retain(|&epoch, kept| {
            if list.members.iter().any(|member| member.epoch == epoch) {
                kept.heard_at = Instant::now();
            }
            kept.heard_at.elapsed() < age
        });
    }
}

impl LastWrites {
    /// `since` is that of the witness in the router's last lease.
    pub(super) fn new(epoch: u64, since: u64, record: Record) -> Self {
        let mut periods = HashMap::new();
        for Intended { period, topics, .. } in record.periods {
            periods.extend(topics.into_iter().map(|topic| (topic, period)));
        }
        Self { epoch, since: since.max(record.since), periods }
    }

    pub(super) fn had_delivered(&self, topic: &str, mark: Mark) -> bool {
        mark.epoch == self.epoch
            && mark.period >= self.since
            && self.periods.get(&digest(topic)).is_none_or(|&period| period < mark.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: u64 = 7;

    fn hear(records: &Records, period: u64, topic: &str) -> bool {
        records.hear(Intended { epoch: EPOCH, period, topics: vec![digest(topic)] })
    }

    fn mark(period: u64) -> Mark {
        Mark { epoch: EPOCH, period }
    }

    #[test]
    fn only_what_began_at_the_mark_or_later_is_in_doubt() {
        let records = Records::default();
        for (period, topic) in [(1, "late"), (4, "early"), (5, "late")] {
            assert!(hear(&records, period, topic));
        }
        let writes = LastWrites::new(EPOCH, 3, records.take(EPOCH).unwrap());
        assert!(writes.had_delivered("early", mark(5)) && writes.had_delivered("idle", mark(3)));
        assert!(!writes.had_delivered("late", mark(5)) && !writes.had_delivered("idle", mark(2)));
        assert!(!writes.had_delivered("idle", Mark { epoch: EPOCH + 1, period: 5 }));
        assert!(!hear(&records, 6, "after its successor asked"));
    }

    #[test]
    fn nothing_is_vouched_for_in_a_period_that_was_dropped() {
        let records = Records::default();
        (1..=PERIODS as u64 + 5).for_each(|period| assert!(hear(&records, period, "busy")));
        let writes = LastWrites::new(EPOCH, 0, records.take(EPOCH).unwrap());
        assert!(!writes.had_delivered("idle", mark(5)) && writes.had_delivered("idle", mark(6)));
    }
}
