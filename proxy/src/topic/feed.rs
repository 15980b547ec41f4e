//! A replica as clients see it: numbered frames, and what brings any copy up to date.

use std::{collections::VecDeque, sync::Arc};

use tidings_metrics::METRICS;
use tidings_proto::{
    Error, Micros, Update,
    link::{Query, Slice},
    memory,
    rare::{Blank, Rare},
    replica::{Diff, Replica, TooLarge, Version},
    server_frame::Body,
};

use super::{
    Topic,
    catch_up::{Digests, Made, Source},
    history::History,
};
use crate::{
    frame::Frame,
    memory::{Memory, Share},
};

/// What a topic counts for beyond its replica and history. The number is for its name, and its
/// places in the proxy's table and in the agenda.
const TOPIC_OVERHEAD_BYTES: usize = memory::shared(size_of::<Topic>()) - size_of::<Replica>() + 176;

/// A snapshot of a replica this small is quickly made again.
const SMALL_BYTES: usize = 4 << 10;

/// Updates that weigh much more than their topic are not worth keeping, since a snapshot does the
/// same for less. A few are kept even so, because they spare a returning client's read.
const SHORTEST_HISTORY_BYTES: usize = 2 << 10;

/// Versions that clients came with. A crowd that returns together shares a few.
const PAST_VERSIONS: usize = 16;

pub(super) struct Feed {
    pub topic: Arc<str>,
    pub replica: Replica,
    pub seq: u64,
    staleness: Option<Staleness>,
    /// For the replica. Its frames have shares of their own.
    pub share: Share,
    history_bytes: u32,
    recent: Rare<Recent>,
    /// Reads are numbered from 1.
    read_begun: u64,
    read_finished: u64,
}

/// What a topic has only once it has changed, or a client has returned to it.
#[derive(Default)]
struct Recent {
    history: History,
    made: Made,
    /// Each with the number of the first read that is sure to be no older.
    past_versions: VecDeque<(Version, u64)>,
    read_promised: u64,
    /// Why the topic cannot be subscribed to.
    refusal: Option<Box<Error>>,
}

impl Blank for Recent {
    const BLANK: &'static Self = &Self {
        history: History::EMPTY,
        made: Made::NOTHING,
        past_versions: VecDeque::new(),
        read_promised: 0,
        refusal: None,
    };

    fn is_blank(&self) -> bool {
        self.history.bytes() == 0
            && self.made.is_empty()
            && self.past_versions.is_empty()
            && self.read_promised == 0
            && self.refusal.is_none()
    }
}

/// Counts a topic as stale for as long as it exists.
struct Staleness;

impl Drop for Staleness {
    fn drop(&mut self) {
        METRICS.stale_topics.dec();
    }
}

impl Feed {
    pub fn new(
        topic: Arc<str>,
        replica: Replica,
        history_bytes: usize,
        memory: &Arc<Memory>,
    ) -> Self {
        Self {
            share: memory.share(TOPIC_OVERHEAD_BYTES),
            topic,
            replica,
            seq: 0,
            staleness: None,
            history_bytes: history_bytes.try_into().unwrap_or(u32::MAX),
            recent: Rare::default(),
            read_begun: 0,
            read_finished: 0,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        self.recent.refusal.as_deref().cloned().map_or(Ok(()), Err)
    }

    pub fn is_refused(&self) -> bool {
        self.recent.refusal.is_some()
    }

    pub fn is_stale(&self) -> bool {
        self.staleness.is_some()
    }

    /// Says whether that is a change.
    pub fn set_stale(&mut self, is_stale: bool) -> bool {
        let was_stale = self.is_stale();
        self.staleness = is_stale.then(|| {
            METRICS.stale_topics.inc();
            Staleness
        });
        was_stale != is_stale
    }

    pub fn record(&mut self, diff: Diff) -> Frame {
        self.seq += 1;
        let update = Body::Update(Update {
            topic: self.topic.to_string(),
            seq: self.seq,
            cells: diff.cells,
            version: self.replica.version_text(),
            more: self.replica.more(),
            window_start: self.replica.window_start().map(str::to_owned),
        });
        let update = Frame::shared(update, &self.share.memory);
        let recent = self.recent.fill();
        recent.made = Made::NOTHING;
        let worth_bytes = (2 * self.replica.bytes()).max(SHORTEST_HISTORY_BYTES);
        recent.history.push(
            diff.from,
            update.clone(),
            worth_bytes.min(self.history_bytes as usize),
        );
        update
    }

    /// The frames for a copy that is `age` updates behind, or is of no known age.
    pub fn frames_for(&mut self, age: Option<u64>, digests: Option<&Digests>) -> Vec<Frame> {
        let missed = age
            .and_then(|age| self.recent.history.latest(age))
            .map(|updates| updates.cloned().collect());
        missed.unwrap_or_else(|| vec![self.snapshot(digests)])
    }

    /// The number of the first read whose result is sure to be no older than the client's copy.
    /// An unknown version may come from a proxy that is ahead of this one.
    pub fn read_needed_for(&mut self, version: Option<Version>) -> u64 {
        let is_known = version.is_some_and(|version| {
            self.replica.version() == Some(version)
                || self.recent.history.age_of(|old| old == version).is_some()
        });
        if is_known {
            return 1;
        }
        let next = self.read_begun + 1;
        let read = version.map_or(next, |version| self.remember(version, next));
        self.recent.fill().read_promised = self.recent.read_promised.max(read);
        read
    }

    pub fn has_read(&self, number: u64) -> bool {
        self.read_finished >= number
    }

    pub fn owes_read(&self) -> bool {
        self.recent.read_promised > self.read_finished
    }

    /// How many updates behind a copy is. It must be known not to be ahead.
    pub fn age_of(&mut self, version: Version) -> Option<u64> {
        if self.replica.version() == Some(version) {
            return Some(0);
        }
        self.remember(version, 1);
        if self.replica.version().is_some_and(|current| current.same_cells(version)) {
            return Some(0);
        }
        // Only an exact match will do: replaying from an earlier visit to the same cells would
        // show changes that the client has already seen undone.
        self.recent.history.age_of(|old| old == version)
    }

    pub fn begin_read(&mut self) -> Query {
        self.read_begun += 1;
        self.replica.begin_read(&self.topic)
    }

    pub fn finish_read(&mut self, slice: Slice, now: Micros) -> Result<Option<Diff>, TooLarge> {
        let change = self.replica.finish_read(slice, now)?;
        if !self.replica.dropped_last_read() {
            self.read_finished = self.read_begun;
        }
        Ok(change)
    }

    pub fn refuse(&mut self, refusal: Error) {
        *self = Self::new(self.topic.clone(), Replica::new(None, 0), 0, &self.share.memory);
        self.recent.fill().refusal = Some(Box::new(refusal));
    }

    /// Brings its share up to date, and says whether the topic grew.
    pub fn recharge(&mut self) -> bool {
        let before = self.share.bytes();
        let Recent { history, made, .. } = &*self.recent;
        let recent = self.recent.box_memory() + history.table_bytes() + made.memory();
        self.share.resize(TOPIC_OVERHEAD_BYTES + self.replica.memory() + recent);
        self.share.bytes() > before
    }

    /// All that ending the topic would free, once its frames have been sent.
    pub fn bytes(&self) -> usize {
        let snapshot = self.recent.made.snapshot.as_ref().map_or(0, Frame::share_of_each);
        self.share.bytes() + self.recent.history.bytes() + snapshot
    }

    pub fn drop_small_snapshot(&mut self) {
        if let Some(recent) = self.recent.filled().filter(|_| self.replica.memory() <= SMALL_BYTES)
        {
            recent.made = Made::NOTHING;
            self.recent.free_if_blank();
            self.recharge();
        }
    }

    /// About what a snapshot would add.
    pub fn unmade_snapshot_bytes(&self) -> usize {
        if self.recent.made.snapshot.is_some() { 0 } else { self.replica.memory() }
    }

    /// Returns the read that covers the version: `read`, unless an earlier client had it too.
    fn remember(&mut self, version: Version, read: u64) -> u64 {
        let past_versions = &mut self.recent.fill().past_versions;
        if let Some(&(_, earlier)) = past_versions.iter().find(|(old, _)| *old == version) {
            return earlier;
        }
        past_versions.truncate(PAST_VERSIONS - 1);
        past_versions.reserve_exact(1);
        past_versions.push_front((version, read));
        read
    }

    fn snapshot(&mut self, digests: Option<&Digests>) -> Frame {
        let Self { topic, seq, replica, share, recent, .. } = self;
        let source = Source { topic, seq: *seq, replica, memory: &share.memory };
        let frame = recent.fill().made.frame_for(digests, source);
        self.recharge();
        frame
    }
}

#[cfg(test)]
mod tests {
    use tidings_proto::Cell;

    use super::*;

    #[test]
    fn a_small_topic_keeps_few_updates_and_a_large_one_many() {
        let kept = |keys: u64| {
            let replica = Replica::new(None, u32::MAX);
            let mut feed = Feed::new("t".into(), replica, 32 << 10, &Memory::new(1 << 20));
            feed.begin_read();
            feed.finish_read(Slice::default(), 0).unwrap();
            for ts in 1..1000 {
                let post = vec![Cell::put((ts % keys).to_string(), "f", "v".repeat(100), ts)];
                let diff = feed.replica.apply(post, 0).unwrap();
                feed.record(diff.unwrap());
            }
            feed.recent.history.bytes()
        };
        assert!((1 << 10..=2 << 10).contains(&kept(1)));
        assert!((31 << 10..=32 << 10).contains(&kept(500)));
    }

    #[test]
    fn a_read_that_the_replica_drops_does_not_answer_an_unknown_version() {
        let mut feed = Feed::new("t".into(), Replica::new(None, 1024), 0, &Memory::new(1 << 20));
        feed.begin_read();
        feed.finish_read(Slice::default(), 0).unwrap();
        let needed = feed.read_needed_for(None);

        // Subscribers are given a post that the answer's floor then puts in doubt.
        feed.begin_read();
        feed.replica.apply(vec![Cell::put("k", "f", "v", 5)], 0).unwrap();
        feed.finish_read(Slice { floor: 9, ..Slice::default() }, 0).unwrap();
        assert!(!feed.has_read(needed));

        feed.begin_read();
        feed.finish_read(Slice { floor: 9, ..Slice::default() }, 0).unwrap();
        assert!(feed.has_read(needed));
    }
}
