//! For a feature's unit tests: its entities on a real shard, with no I/O and a clock that stands still.

mod store;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tidings_proto::{
    Cell, Clock, Error, ManualClock, Micros,
    link::{Answer, Command, Commands},
    micros,
};

use self::store::{MemoryStore, Topic};
use super::{
    Addressed, Entity, Import, Kinds, Time,
    fence::Turns,
    messages::{EntityRow, Job, Wait, decode},
    outbox::{Jobs, Outbox},
    reply_of,
    shard::{Outcome, Round, Shard, Shared, Verdict},
};

/// 2027-01-04, a Monday, at 00:00 UTC.
const START: Micros = 1_799_020_800_000_000;

/// The seed decides in which order effects are carried out, and which are repeated.
///
/// Its methods panic if an effect fails in a way that a server would retry for ever.
pub struct Sandbox {
    pub rng: fastrand::Rng,
    store: Arc<MemoryStore>,
    shared: Arc<Shared>,
    shard: Shard,
    unfinished: Jobs,
    topics: BTreeMap<String, Topic>,
}

impl Sandbox {
    pub fn new(kinds: Kinds, seed: u64) -> Self {
        let clock = Arc::new(ManualClock::new(START));
        let store = Arc::new(MemoryStore { clock: clock.clone(), contents: Default::default() });
        let kinds = Arc::new(kinds);
        let turns = Turns::default();
        let shared = Arc::new(Shared {
            store: store.clone(),
            kinds,
            clock,
            epoch: 1,
            turns,
            intents: Arc::default(),
        });
        Self {
            rng: fastrand::Rng::with_seed(seed),
            shard: Shard::new(shared.clone(), 0),
            store,
            shared,
            unfinished: Jobs::new(),
            topics: BTreeMap::new(),
        }
    }

    /// As a caller that waits: the effects that it would wait for are carried out.
    pub fn send<E: Entity>(&mut self, command: Addressed<E>) -> Result<E::Reply, Error> {
        reply_of::<E>(self.apply_and_wait(command.into()))
    }

    /// As a caller that dies once the command is stored. Some earlier effects are carried out first.
    pub fn begin<E: Entity>(&mut self, command: Addressed<E>) -> Result<E::Reply, Error> {
        while !self.unfinished.is_empty() && self.rng.bool() {
            self.try_any_job();
        }
        reply_of::<E>(self.apply(command.into()))
    }

    /// Finishes all effects, moves the clock on in one step, and finishes all that is then due.
    pub fn settle(&mut self, seconds: u64) {
        self.finish_jobs();
        self.store.clock.advance(Duration::from_secs(seconds));
        loop {
            let now = self.now();
            self.run(Round { fire_timers: true, flush: true, ..Round::default() });
            self.finish_jobs();
            if self.shard.timers_due(now).is_none_or(|due| due > now) {
                break;
            }
        }
        self.run(Round { tidy: true, ..Round::default() });
    }

    pub fn set_back(&mut self, seconds: u64) {
        self.store.clock.set(self.now().0 - micros(Duration::from_secs(seconds)));
    }

    /// As a crash: only what is stored remains.
    pub fn restart(&mut self) {
        self.shard = Shard::new(self.shared.clone(), 0);
        self.unfinished.clear();
        self.run(Round::default());
    }

    pub fn import(&mut self, import: Import) {
        let stored = import.store_in(&mut self.shard, 1).now_or_never();
        stored.expect("nothing waits").expect("the import is taken");
        self.restart();
    }

    pub fn now(&self) -> Time {
        Time(self.store.clock.now())
    }

    /// As it is stored.
    pub fn state<E: Entity>(&self, id: &str) -> E {
        decode(self.stored_state(&[E::KIND, ":", id].concat())).expect("it is of that kind")
    }

    /// The live cells, in order.
    pub fn cells(&self, topic: &str) -> Vec<Cell> {
        match self.shared.kinds.name(topic).filter(|name| name.kind.is_topic) {
            Some(name) => {
                let state = (name.kind.decode)(self.stored_state(topic)).expect("it is whole");
                state.view().into_iter().filter(|cell| cell.is_live(self.now().0)).collect()
            }
            None => {
                self.topics.get(topic).map_or(Vec::new(), |topic| topic.live_cells(self.now().0))
            }
        }
    }

    /// Empty if there is none.
    pub fn value(&self, topic: &str, key: &str, field: &str) -> String {
        let cell =
            self.cells(topic).into_iter().find(|cell| cell.key == key && cell.field == field);
        cell.and_then(|cell| cell.value).unwrap_or_default()
    }

    pub fn rows_read(&self) -> usize {
        self.store.contents.lock().rows_read
    }

    pub fn written_bytes(&self) -> usize {
        self.store.contents.lock().written_bytes
    }

    pub fn stored_bytes(&self) -> usize {
        self.store.contents.lock().stored_bytes(self.now().0)
    }

    fn stored_state(&self, entity: &str) -> bytes::Bytes {
        let key = self.shared.kinds.name(entity).expect("its kind was added").state();
        let row = self.store.contents.lock().get(&key, self.now().0).unwrap_or_default();
        decode::<EntityRow>(row).expect("it is whole").state
    }

    fn run(&mut self, round: Round) -> Outcome {
        let outcome = self.shard.run(&round).now_or_never().expect("nothing waits");
        let mut outcome = outcome.expect("the store never fails");
        self.unfinished.append(&mut outcome.jobs);
        let backlog = self.outbox().take_backlog(usize::MAX);
        self.unfinished.extend(backlog);
        outcome
    }

    fn apply(&mut self, command: Command) -> Answer {
        let call = Commands { shards: 1, commands: vec![command], ..Commands::default() };
        match self.run(Round { calls: vec![&call], ..Round::default() }).verdicts.pop() {
            Some(Verdict::Answered(mut answers)) => answers.remove(0),
            _ => unreachable!("nothing overtakes it"),
        }
    }

    fn apply_and_wait(&mut self, command: Command) -> Answer {
        let earlier = self.unfinished.len();
        let mut answer = self.apply(command);
        let is_awaited = |(_, job): &mut (_, Arc<Job>)| job.wait() != Wait::Never;
        for (id, job) in Vec::from_iter(self.unfinished.extract_if(earlier.., is_awaited)) {
            let error = self.carry_out(&job, Self::apply_and_wait);
            self.outbox().finish(id);
            if job.wait() == Wait::UntilDone && answer.error.is_none() {
                answer.error = error;
            }
        }
        answer
    }

    fn finish_jobs(&mut self) {
        while !self.unfinished.is_empty() {
            self.try_any_job();
        }
    }

    fn try_any_job(&mut self) {
        let (id, job) = self.unfinished.swap_remove(self.rng.usize(..self.unfinished.len()));
        self.carry_out(&job, Self::apply);
        match self.rng.u8(..5) {
            0 => self.unfinished.push((id, job)),
            _ => self.outbox().finish(id),
        }
    }

    /// Returns the first refusal.
    fn carry_out(&mut self, job: &Job, apply: fn(&mut Self, Command) -> Answer) -> Option<Error> {
        for posting in &job.postings {
            for topic in &posting.topics {
                let topic = self.topics.entry(topic.clone()).or_default();
                posting.cells.iter().for_each(|cell| topic.merge(cell));
            }
        }
        let mut send = |command: Command| {
            let entity = command.entity.clone();
            let answer = apply(self, command);
            let failure = answer.error.as_ref().filter(|error| error.is_retryable());
            assert!(failure.is_none(), "an effect for {entity} failed: {failure:?}");
            answer
        };
        let mut refusal = None;
        for effect in &job.effects {
            let mut answer = send(effect.command.clone());
            if let Some(next) = &effect.next {
                answer = send(Command { answer: Some(answer), ..Command::clone(next) });
            }
            refusal = refusal.or(answer.error);
        }
        refusal
    }

    fn outbox(&mut self) -> &mut Outbox {
        self.shard.outbox().expect("it has run")
    }
}
