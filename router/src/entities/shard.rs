//! One shard, kept in step with its journal.
//!
//! A round applies all waiting commands and appends their changes as one entry, on condition that
//! no other router has appended meanwhile. A round that changes nothing checks the head instead.
//! Only then do answers, updates and effects leave. On any failure the memory is dropped, and the
//! round is repeated on what the store holds.

mod loading;

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use tidings_link::shard_name;
use tidings_metrics::StoreCall;
use tidings_proto::{
    Clock,
    link::{Answer, Commands, Query},
};
use tidings_store::{Entry, JournalStore, StoreError};

use self::loading::Loaded;
use super::{
    Import, Kinds, Time,
    deferred::Deferred,
    fence::{Fence, Turns},
    kinds::unknown,
    messages::{Job, LogState, Wait, encode},
    open::Sealed,
    outbox::{JobId, Jobs, Outbox},
    views::{self, Update},
    workspace::{Step, Workspace},
};
use crate::witness::{Intent, Intents};

/// Races for the head that a round may lose before its callers are told to try again.
const ATTEMPTS: usize = 8;

/// What all of a router's shards share.
pub(super) struct Shared {
    pub store: Arc<dyn JournalStore>,
    pub kinds: Arc<Kinds>,
    pub clock: Arc<dyn Clock>,
    /// Tells this process from others.
    pub epoch: u64,
    pub turns: Turns,
    pub intents: Arc<Intents>,
}

pub(super) struct Shard {
    shared: Arc<Shared>,
    number: u32,
    journal: String,
    loaded: Option<Box<Loaded>>,
    last_job: JobId,
    fence: Fence,
    deferred: Deferred,
    /// An append of unknown result may yet land, and rounds must go on until that is decided.
    pub is_unsettled: bool,
    /// Topics that may have changed with no delivery.
    doubted: BTreeSet<String>,
    /// The earliest whose topics are still to be published.
    intent: Option<Intent>,
}

#[derive(Default)]
pub(super) struct Round<'a> {
    /// The shard splits if it was made for fewer.
    pub shards: u32,
    pub calls: Vec<&'a Commands>,
    pub queries: Vec<&'a Query>,
    pub import: Option<&'a Import>,
    /// A reader has seen this many rows of the log. If the shard has not, it checks the head.
    pub log_rows: u64,
    /// Store what was put off, this round's included.
    pub flush: bool,
    /// Check the head, even if no command needs that.
    pub check: bool,
    pub fire_timers: bool,
    /// Append, so that the head holds no finished job and no copy of a row.
    pub tidy: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// One for each call.
    pub verdicts: Vec<Verdict>,
    /// One for each query, encoded.
    pub slices: Vec<Bytes>,
    pub updates: Vec<Update>,
    pub doubted: BTreeSet<String>,
    /// It lasts until those two are published.
    _intent: Option<Intent>,
    /// They are stored, and for the caller to carry out.
    pub jobs: Jobs,
    /// The rows of the entry, if one was appended.
    pub rows: Option<usize>,
    pub is_checked: bool,
    pub log: LogState,
}

pub(super) enum Verdict {
    Answered(Vec<Answer>),
    /// It may have been overtaken.
    Fenced,
    /// The shard has split since the caller chose it.
    Outdated,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("shard {0} has yet to split")]
    ParentUnsplit(u32),
}

impl Round<'_> {
    pub fn has_upkeep(&self) -> bool {
        self.flush || self.fire_timers || self.tidy
    }
}

impl Shard {
    pub fn new(shared: Arc<Shared>, number: u32) -> Self {
        Self {
            deferred: Deferred::new(number, shared.epoch),
            shared,
            number,
            journal: shard_name(number),
            loaded: None,
            last_job: JobId::default(),
            fence: Fence::default(),
            is_unsettled: false,
            doubted: BTreeSet::new(),
            intent: None,
        }
    }

    pub async fn run(&mut self, round: &Round<'_>) -> Result<Outcome, Failure> {
        for _ in 0..ATTEMPTS {
            let mut loaded = match self.loaded.take() {
                Some(loaded) => loaded,
                None => self.load().await?,
            };
            let outcome = self.attempt(&mut loaded, round).await;
            self.last_job = loaded.outbox.last_id();
            if let Some(outcome) = outcome? {
                self.loaded = Some(loaded);
                return Ok(outcome);
            }
        }
        Err(StoreError::Failed("another router keeps appending to this shard".into()).into())
    }

    /// How many there are, as far as this one knows.
    pub fn shards(&self) -> u32 {
        self.loaded.as_ref().map_or(0, |loaded| loaded.shards)
    }

    pub fn outbox(&mut self) -> Option<&mut Outbox> {
        self.loaded.as_mut().map(|loaded| &mut loaded.outbox)
    }

    pub fn workspace(&mut self) -> Option<&mut Workspace> {
        self.loaded.as_mut().map(|loaded| &mut loaded.workspace)
    }

    pub fn timers_due(&self, now: Time) -> Option<Time> {
        self.loaded.as_ref()?.timers.due(now)
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn is_untidy(&self) -> bool {
        self.loaded
            .as_ref()
            .is_some_and(|loaded| loaded.has_rows_in_head || loaded.outbox.is_untidy)
    }

    /// `None` if another router appended first.
    async fn attempt(
        &mut self,
        loaded: &mut Loaded,
        round: &Round<'_>,
    ) -> Result<Option<Outcome>, StoreError> {
        let now = Time(self.shared.clock.now());
        let mut outcome =
            Outcome { slices: self.view(loaded, &round.queries, now).await?, ..Outcome::default() };
        let splits = round.shards > loaded.shards;
        loaded.shards = loaded.shards.max(round.shards);

        let fence = self.fence;
        let shards = loaded.shards;
        let objection = |call: &Commands| match call.shards == shards {
            true => (!fence.admits(call.guard)).then_some(Verdict::Fenced),
            false => Some(Verdict::Outdated),
        };
        let admitted = || round.calls.iter().filter(|call| objection(call).is_none());
        let mut steps = Vec::with_capacity(admitted().map(|call| call.commands.len()).sum());
        admitted().for_each(|call| steps.extend(loaded.workspace.steps_of(call, now)));
        if let Some(import) = round.import {
            import.prepare(&mut loaded.workspace);
            steps.extend(import.steps(now));
        }
        apply(&*self.shared.store, &mut loaded.workspace, &mut steps).await?;

        let is_resent = admitted().any(|call| call.guard.is_some_and(|guard| guard.is_resent));
        if is_resent {
            self.fence = self.shared.turns.new_fence();
        }
        let flushes = round.flush || splits;
        if !flushes {
            loaded.workspace.defer(&mut steps);
        }
        let mut sealed = loaded.workspace.seal(flushes, now);
        if round.fire_timers {
            let due = loaded.timers.take_due(&*self.shared.store, now).await?;
            outcome
                .jobs
                .extend(due.into_iter().map(|command| loaded.outbox.add(Job::unawaited(command))));
        }
        if let Some(import) = round.import {
            import.add_to(&mut sealed);
        }
        sealed.changes.extend(admitted().flat_map(|call| call.changes.iter().cloned()));
        // Even an empty entry shuts out an earlier append that is still on its way.
        let must_append =
            splits || is_resent || self.is_unsettled || round.tidy || round.import.is_some();
        let is_awaited = round.check
            || round.log_rows > loaded.log.rows
            || steps.iter().any(|step| step.command.write_within_ms == 0);
        if !self.commit(loaded, sealed, must_append, is_awaited, now, &mut outcome).await? {
            return Ok(None);
        }

        if !loaded.workspace.has_open() {
            self.deferred.clear();
        }
        for step in steps.iter().filter(|step| step.is_deferred) {
            self.deferred.add(step.command, now);
        }
        let mut answers = steps.into_iter().map(|step| step.answer.expect("each step is answered"));
        for call in &round.calls {
            let answered =
                || Verdict::Answered(answers.by_ref().take(call.commands.len()).collect());
            outcome.verdicts.push(objection(call).unwrap_or_else(answered));
        }
        outcome.verdicts.extend(round.import.map(|_| Verdict::Answered(answers.collect())));
        outcome.log = loaded.log;
        outcome.doubted = std::mem::take(&mut self.doubted);
        outcome._intent = self.intent.take();
        Ok(Some(outcome))
    }

    /// It reads the stored rows, which hold every change that has been acknowledged, so it needs no
    /// look at the head. An entity's housemates are often wanted next, and cost no request more.
    async fn view(
        &self,
        loaded: &mut Loaded,
        queries: &[&Query],
        now: Time,
    ) -> Result<Vec<Bytes>, StoreError> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let Shared { kinds, store, .. } = &*self.shared;
        let stored = &mut loaded.workspace.stored;
        let names =
            queries.iter().map(|query| kinds.name(&query.topic)).collect::<Option<Vec<_>>>();
        let names = names.ok_or_else(|| StoreError::Failed(unknown("kind of entity").message))?;
        let mates = names.iter().flat_map(|&name| kinds.housemates(name)).map(|mate| mate.state());
        let mut keys = Vec::from_iter(names.iter().map(|name| name.state()));
        keys.extend(mates.filter(|key| !stored.cache.contains(key)));
        let rows = store.get(&keys).await?;
        let mut slices = Vec::with_capacity(queries.len());
        for ((&name, query), row) in names.iter().zip(queries).zip(&rows) {
            slices.push(encode(&views::read(name, row.clone(), query, now)?));
        }
        keys.iter().zip(rows).for_each(|(key, row)| stored.keep(key, row.as_deref()));
        Ok(slices)
    }

    /// Says whether the head was as the shard believed.
    async fn commit(
        &mut self,
        loaded: &mut Loaded,
        sealed: Sealed,
        must_append: bool,
        is_awaited: bool,
        now: Time,
        outcome: &mut Outcome,
    ) -> Result<bool, StoreError> {
        let Sealed { mut rows, jobs, timers, updates, changes, mut deferred } = sealed;
        let life = self.shared.kinds.recording.life();
        loaded.log.append(self.number, changes.into_iter(), now, life, &mut rows);
        let must_append = must_append || !jobs.is_empty();
        for job in jobs {
            match job.wait() {
                Wait::Never => loaded.outbox.add_to_backlog(job, None),
                Wait::WhileReachable | Wait::UntilDone => outcome.jobs.push(loaded.outbox.add(job)),
            }
        }
        timers.iter().for_each(|(due, timer)| loaded.timers.add(*due, timer));
        loaded.timers.seal(&mut rows);
        let number = loaded.head + 1;
        let moved = std::mem::take(&mut loaded.moved);
        if let Some(entities) = &mut deferred {
            entities.extend(moved);
        }
        let offer = self.deferred.offer(deferred, number, now, &mut rows);
        outcome.updates = updates;

        let store = &self.shared.store;
        if rows.is_empty() && !must_append {
            outcome.is_checked = is_awaited;
            return Ok(!is_awaited
                || store.head(&self.journal, Some(loaded.head)).await?.number == loaded.head);
        }
        let intent = self.shared.intents.declare(outcome.updates.iter().map(|it| &*it.topic));
        self.intent.get_or_insert(intent.heard().await?);
        let state = loaded.seal(&mut rows);
        outcome.rows = Some(rows.len());
        outcome.is_checked = true;
        let entry = Arc::new(Entry { number, version: loaded.first_version + number, state, rows });
        match StoreCall::Append.measure(store.append(&self.journal, entry)).await {
            Ok(true) => {
                loaded.head = number;
                self.is_unsettled = false;
                self.deferred.confirm(offer);
                Ok(true)
            }
            Err(error @ StoreError::Unknown(_)) => {
                self.is_unsettled = true;
                self.deferred.doubt(offer);
                self.doubted.extend(outcome.updates.drain(..).map(|update| update.topic));
                Err(error)
            }
            lost_or_failed => lost_or_failed,
        }
    }
}

async fn apply(
    store: &dyn JournalStore,
    workspace: &mut Workspace,
    steps: &mut [Step<'_>],
) -> Result<(), StoreError> {
    loop {
        let mut lacking = workspace.advance(steps)?;
        if lacking.is_empty() {
            workspace.stored.scans.clear();
            return Ok(());
        }
        let keys = lacking.take_keys();
        let scans = std::mem::take(&mut lacking.scans);
        let get = async { if keys.is_empty() { Ok(Vec::new()) } else { store.get(&keys).await } };
        let (values, pages) =
            try_join(get, try_join_all(scans.iter().map(|scan| store.scan(scan)))).await?;
        workspace.stored.scans.extend(scans.into_iter().zip(pages));
        workspace.supply(lacking, &keys, values, steps)?;
    }
}
