//! Putting migrated state into entities, while no server runs.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use tidings_link::{FIRST_SHARDS, shard_of};
use tidings_proto::{
    Cell, Clock, Error,
    link::{Answer, Command},
};
use tidings_store::{JournalStore, Row};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Addressed, Entity, Kinds, Stamp, Time,
    fence::Turns,
    keys,
    kinds::refusal,
    messages::{Job, Posting, Timer, encode},
    open::Sealed,
    shard::{Round, Shard, Shared, Verdict},
    workspace::{Step, Workspace},
};

/// What is gathered before the shards store it, and what each shard caches.
const BATCH_ITEMS: usize = 4096;
const CACHE_BYTES: usize = 8 << 20;

/// A batch is tried this often, so that one timeout does not make a long migration start over.
const ATTEMPTS: u32 = 10;
const PAUSE: Duration = Duration::from_secs(1);

/// A migration that is killed starts over, so importing anything twice must change nothing.
/// Effects and timers wait until a server runs.
#[derive(Default)]
pub struct Import {
    /// Those with an answer and its expiry are only given a receipt.
    commands: Vec<(Command, Option<(Answer, Time)>)>,
    jobs: Vec<Job>,
    timers: Vec<(Time, Timer)>,
    inherited: Vec<Row>,
    inherited_until: Time,
    stamp: u64,
}

/// Stores imports in the shards that every store begins with.
pub struct Importer {
    shards: Vec<(Shard, Import)>,
    items: usize,
    has_shards: bool,
}

impl Import {
    /// A refusal stops the migration.
    pub fn apply(&mut self, command: impl Into<Command>) {
        self.commands.push((command.into(), None));
    }

    /// A repeat of the command's id gets this answer, until that time.
    pub fn receipt<E: Entity>(
        &mut self,
        command: Addressed<E>,
        result: &Result<E::Reply, Error>,
        until: Time,
    ) {
        let answer = match result {
            Ok(reply) => Answer { reply: encode(reply), ..Answer::default() },
            Err(error) => refusal(error.clone()),
        };
        self.commands.push((command.into(), Some((answer, until))));
    }

    pub fn post(&mut self, topics: Vec<String>, cells: Vec<Cell>) {
        self.jobs.push(Job { postings: vec![Posting { topics, cells }], ..Job::default() });
    }

    pub fn send(&mut self, command: impl Into<Command>) {
        self.jobs.push(Job::unawaited(command.into()));
    }

    pub fn send_at(&mut self, due: Time, set_at: Time, command: impl Into<Command>) {
        let mut command = command.into();
        command.origin = xxh3_64_with_seed(&command.body, xxh3_64(command.entity.as_bytes()));
        self.timers.push((due, Timer { command, set_at: set_at.0 }));
    }

    /// Keeps a row whose entity is not known, for [`Context::inherited`](super::Context::inherited).
    pub fn inherit(&mut self, key: &[u8], value: Bytes, until: Time) {
        let key = keys::inherited(key);
        self.inherited.push(Row { key, value: Some(value), expires_at: Some(until.0) });
        self.inherited_until = self.inherited_until.max(until);
    }

    /// Every entity's later stamps are above it.
    pub fn raise_stamp(&mut self, stamp: Stamp) {
        self.stamp = self.stamp.max(stamp.0);
    }

    pub(super) fn prepare(&self, workspace: &mut Workspace) {
        workspace.stamp = workspace.stamp.max(Stamp(self.stamp));
        workspace.inherited_until = workspace.inherited_until.max(self.inherited_until);
    }

    pub(super) fn steps(&self, now: Time) -> impl Iterator<Item = Step<'_>> {
        self.commands.iter().map(move |(command, receipt)| {
            let mut step = Step::new(command, now);
            step.receipt = receipt.as_ref().map(|(answer, until)| (answer, *until));
            step
        })
    }

    pub(super) fn add_to(&self, sealed: &mut Sealed) {
        sealed.rows.extend(self.inherited.iter().cloned());
        sealed.jobs.extend(self.jobs.iter().cloned());
        sealed.timers.extend(self.timers.iter().cloned());
    }

    pub(super) async fn store_in(&self, shard: &mut Shard, shards: u32) -> Result<(), Error> {
        let round = Round { shards, import: Some(self), flush: true, ..Round::default() };
        let mut outcome = shard.run(&round).await;
        for _ in 1..ATTEMPTS {
            let Err(error) = &outcome else { break };
            tracing::warn!(%error, "a batch of the migration was not stored; trying again");
            tokio::time::sleep(PAUSE).await;
            outcome = shard.run(&round).await;
        }
        let outcome = outcome.map_err(|failure| Error::unavailable(failure.to_string()))?;
        let Some(Verdict::Answered(answers)) = outcome.verdicts.into_iter().next() else {
            unreachable!("an import is answered");
        };
        for ((command, receipt), answer) in self.commands.iter().zip(answers) {
            if let (None, Some(error)) = (receipt, answer.error) {
                return Err(error.at(&command.entity));
            }
        }
        Ok(())
    }
}

impl Importer {
    pub fn new(store: Arc<dyn JournalStore>, kinds: Arc<Kinds>, clock: Arc<dyn Clock>) -> Self {
        let shared = Arc::new(Shared {
            store,
            kinds,
            clock,
            epoch: 0,
            turns: Turns::default(),
            intents: Arc::default(),
        });
        let shard = |number| (Shard::new(shared.clone(), number), Import::default());
        Self { shards: (0..FIRST_SHARDS).map(shard).collect(), items: 0, has_shards: false }
    }

    pub async fn add(&mut self, import: Import) -> Result<(), Error> {
        let Import { commands, jobs, timers, inherited, inherited_until, stamp } = import;
        self.items += commands.len() + jobs.len() + timers.len() + inherited.len();
        for (command, receipt) in commands {
            self.part_for(&command.entity).commands.push((command, receipt));
        }
        for job in jobs {
            let topic = job.postings.iter().flat_map(|posting| &posting.topics);
            let target =
                topic.chain(job.effects.iter().map(|effect| &effect.command.entity)).next();
            self.part_for(&target.cloned().unwrap_or_default()).jobs.push(job);
        }
        for (due, timer) in timers {
            self.part_for(&timer.command.entity).timers.push((due, timer));
        }
        for row in inherited {
            self.part_for(&String::from_utf8_lossy(&row.key.group)).inherited.push(row);
        }
        for (_, part) in &mut self.shards {
            part.raise_stamp(Stamp(stamp));
            part.inherited_until = part.inherited_until.max(inherited_until);
        }
        if self.items >= BATCH_ITEMS { self.store().await } else { Ok(()) }
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.store().await
    }

    fn part_for(&mut self, name: &str) -> &mut Import {
        &mut self.shards[shard_of(name, FIRST_SHARDS) as usize].1
    }

    async fn store(&mut self) -> Result<(), Error> {
        if !mem::replace(&mut self.has_shards, true) {
            // In order, since each is born of an earlier one.
            for (shard, _) in &mut self.shards {
                Import::default().store_in(shard, FIRST_SHARDS).await?;
            }
        }
        self.items = 0;
        try_join_all(self.shards.iter_mut().map(store_part)).await.map(drop)
    }
}

async fn store_part((shard, part): &mut (Shard, Import)) -> Result<(), Error> {
    mem::take(part).store_in(shard, FIRST_SHARDS).await?;
    shard.workspace().expect("it has just run").trim(CACHE_BYTES);
    Ok(())
}
