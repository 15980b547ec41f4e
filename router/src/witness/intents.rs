//! The writes that a router has under way, and what its witness has heard of them.
//!
//! Time is cut into periods, one for each renewal of the lease. While the stored lease may name a
//! witness, no write begins until that witness has heard of its topic in the write's period or later.

use std::{mem, sync::Arc};

use foldhash::HashSet;
use parking_lot::Mutex;
use tidings_proto::link::Witness;
use tidings_store::StoreError;
use tokio::sync::{Notify, oneshot};

use super::digest;

/// The topics that are remembered as heard. Past it, the witness is told of some twice.
const HEARD_TOPICS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Intents {
    state: Mutex<State>,
    has_untold: Notify,
    wants_renewal: Notify,
}

#[derive(Default)]
struct State {
    period: u64,
    /// Each write of the period holds a clone.
    writes: Arc<()>,
    /// The same for the earlier periods that may have writes under way, oldest first.
    unfinished: Vec<(u64, Arc<()>)>,
    mode: Mode,
    /// In this period.
    heard: HashSet<u32>,
    untold: Vec<u32>,
    /// In order of arrival. The write budget and the number of shards bound them.
    waiting: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
enum Mode {
    #[default]
    Unwitnessed,
    Witnessed(Witness),
    /// The witness is lost, but the stored lease may still name it.
    Retracting,
}

/// Hold it until the write's deliveries are queued, or the write is known to have failed.
pub(crate) struct Intent {
    _period: Arc<()>,
    heard: Option<oneshot::Receiver<()>>,
}

/// What to tell the witness in one call.
pub(super) struct Batch {
    pub period: u64,
    pub topics: Vec<u32>,
    writes: usize,
}

/// What writes do.
impl Intents {
    pub fn declare<'a>(&self, topics: impl IntoIterator<Item = &'a str>) -> Intent {
        let state = &mut *self.state.lock();
        let must_wait = match state.mode {
            Mode::Unwitnessed => false,
            Mode::Retracting => true,
            Mode::Witnessed(_) => {
                let before = state.untold.len();
                let topics = topics.into_iter().map(digest);
                state.untold.extend(topics.filter(|topic| !state.heard.contains(topic)));
                state.untold.len() > before
            }
        };
        let heard = must_wait.then(|| {
            let (waiting, heard) = oneshot::channel();
            state.waiting.push(waiting);
            self.has_untold.notify_one();
            heard
        });
        Intent { _period: state.writes.clone(), heard }
    }
}

impl Intent {
    /// The write may begin only after this has succeeded.
    pub async fn heard(mut self) -> Result<Self, StoreError> {
        if let Some(heard) = self.heard.take() {
            heard.await.map_err(|_| StoreError::Failed("the lease cannot be renewed".into()))?;
        }
        Ok(self)
    }
}

/// What the lease does.
impl Intents {
    /// Begins a period. Returns the witness for the next lease, and the period to mark on links:
    /// the first that has writes under way, or zero if there is no witness.
    pub fn next_period(&self) -> (Option<Witness>, u64) {
        let state = &mut *self.state.lock();
        state.unfinished.push((state.period, mem::take(&mut state.writes)));
        state.unfinished.retain_mut(|(_, writes)| Arc::get_mut(writes).is_none());
        state.period += 1;
        state.heard.clear();
        let Mode::Witnessed(witness) = &state.mode else { return (None, 0) };
        (Some(witness.clone()), state.unfinished.first().map_or(state.period, |first| first.0))
    }

    /// Returns when writes are waiting for a lease that names no witness.
    pub async fn renewal_wanted(&self) {
        self.wants_renewal.notified().await;
    }

    /// The store holds a lease that names no witness.
    pub fn note_retracted(&self) {
        let state = &mut *self.state.lock();
        if let Mode::Retracting = state.mode {
            state.mode = Mode::Unwitnessed;
            state.release(state.waiting.len());
        }
    }

    /// Writes that wait for the lease fail, so that their callers try another router.
    pub fn note_failed_renewal(&self) {
        let state = &mut *self.state.lock();
        if let Mode::Retracting = state.mode {
            state.waiting.clear();
        }
    }
}

/// What the one task that talks to the witness does.
impl Intents {
    pub(super) fn period(&self) -> u64 {
        self.state.lock().period
    }

    pub(super) fn adopt(&self, name: &str) {
        let state = &mut *self.state.lock();
        assert!(matches!(state.mode, Mode::Unwitnessed), "the last witness is retracted");
        state.heard.clear();
        state.mode = Mode::Witnessed(Witness { name: name.into(), since: state.period + 1 });
    }

    /// Follow it with [`Intents::note_heard`] or [`Intents::retract`].
    pub(super) async fn next_batch(&self) -> Batch {
        loop {
            self.has_untold.notified().await;
            let state = &mut *self.state.lock();
            if !state.untold.is_empty() {
                let topics = mem::take(&mut state.untold);
                return Batch { period: state.period, topics, writes: state.waiting.len() };
            }
        }
    }

    pub(super) fn note_heard(&self, batch: Batch) {
        let state = &mut *self.state.lock();
        if batch.period == state.period && state.heard.len() < HEARD_TOPICS {
            state.heard.extend(batch.topics);
        }
        state.release(batch.writes);
    }

    /// Returns once writes go on without a witness.
    pub(super) async fn retract(&self) {
        {
            let state = &mut *self.state.lock();
            state.mode = Mode::Retracting;
            state.untold.clear();
        }
        self.wants_renewal.notify_one();
        while self.declare([]).heard().await.is_err() {}
    }
}

impl State {
    fn release(&mut self, writes: usize) {
        // A write may have been given up.
        self.waiting.drain(..writes).for_each(|write| _ = write.send(()));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn witnessed() -> Intents {
        let intents = Intents::default();
        intents.adopt("witness");
        intents.next_period();
        intents
    }

    fn may_begin(intent: &mut Intent) -> bool {
        intent.heard.as_mut().is_none_or(|heard| heard.try_recv().is_ok())
    }

    #[tokio::test]
    async fn a_topic_waits_for_the_witness_once_in_each_period() {
        let intents = witnessed();
        let mut first = intents.declare(["a"]);
        let batch = intents.next_batch().await;
        let mut second = intents.declare(["b"]);
        assert!(!may_begin(&mut first));
        intents.note_heard(batch);
        assert!(may_begin(&mut first) && !may_begin(&mut second));
        assert!(may_begin(&mut intents.declare(["a"])));

        let batch = intents.next_batch().await;
        intents.next_period();
        intents.note_heard(batch);
        assert!(may_begin(&mut second));
        assert!(!may_begin(&mut intents.declare(["a"])) && !may_begin(&mut intents.declare(["b"])));
    }

    #[test]
    fn a_write_under_way_holds_the_mark_back() {
        let intents = witnessed();
        let write = intents.declare(["a"]);
        assert_eq!([intents.next_period().1, intents.next_period().1], [1, 1]);
        drop(write);
        assert_eq!(intents.next_period().1, 4);
    }

    #[tokio::test]
    async fn no_write_goes_unwitnessed_until_the_lease_says_so() {
        let intents = witnessed();
        let failed = intents.declare(["a"]);
        let mut retracted = pin!(intents.retract());
        assert!((&mut retracted).now_or_never().is_none());
        assert_eq!(intents.next_period(), (None, 0));
        intents.note_failed_renewal();
        assert!(failed.heard().await.is_err());

        let mut write = intents.declare(["a"]);
        assert!(!may_begin(&mut write));
        intents.note_retracted();
        assert!(may_begin(&mut write));
        retracted.await;
    }
}
