//! Loading a shard: from its own head or, before its first entry, from its parent's.
//!
//! Shard `n` is born of `n` without its highest bit. The parent first appends an entry that gives
//! the entities up, so the two never write the same row at once. It keeps its outbox and timers,
//! which only send commands, and can do that for any entity. The child also copies the jobs that
//! its entities' callers wait for, since a repeat must find them.

use bytes::Bytes;
use tidings_link::{shard_name, shard_of};
use tidings_proto::link::Command;
use tidings_store::{Row, StoreError};

use super::{Failure, Shard, apply};
use crate::entities::{
    Stamp, Time,
    messages::{Job, LogState, OutboxState, ShardState, Wait, decode, encode},
    outbox::Outbox,
    timers::Timers,
    workspace::{Step, Workspace},
};

/// A shard's memory, and the head that it stands on.
pub(super) struct Loaded {
    pub head: u64,
    pub shards: u32,
    pub first_version: u64,
    pub workspace: Workspace,
    pub outbox: Outbox,
    pub timers: Timers,
    pub log: LogState,
    pub has_rows_in_head: bool,
    /// The entities whose deferred commands have become jobs, since the shard has split.
    pub moved: Vec<String>,
}

impl Shard {
    pub(super) async fn load(&mut self) -> Result<Box<Loaded>, Failure> {
        let shared = self.shared.clone();
        let store = &*shared.store;
        let head = store.head(&self.journal, None).await?;
        self.fence = shared.turns.new_fence();
        self.doubted.extend(head.recovered.iter().filter_map(|row| shared.kinds.topic_of(row)));
        let intent = shared.intents.declare(self.doubted.iter().map(String::as_str));
        self.intent.get_or_insert(intent.heard().await?);
        let state = if head.number == 0 { self.first_state().await? } else { decode(head.state)? };
        let pages = store.get(&Outbox::page_keys(self.number, &state.outbox)).await?;
        let mut loaded = Box::new(Loaded {
            head: head.number,
            shards: state.shards,
            first_version: state.first_version,
            workspace: Workspace::new(
                shared.kinds.clone(),
                Stamp(state.stamp),
                Time(state.inherited_until),
            ),
            outbox: Outbox::load(self.number, self.last_job, state.outbox, pages)?,
            timers: Timers::new(self.number, state.timers),
            log: state.log,
            has_rows_in_head: !head.recovered.is_empty(),
            moved: Vec::new(),
        });
        if !self.deferred.is_empty() {
            self.apply_deferred(&mut loaded).await?;
        }
        Ok(loaded)
    }

    async fn first_state(&self) -> Result<ShardState, Failure> {
        let Some(bit) = self.number.checked_ilog2() else {
            return Ok(ShardState { shards: 1, ..ShardState::default() });
        };
        let parent = self.number - (1 << bit);
        let shards = 2 << bit;
        let head = self.shared.store.head(&shard_name(parent), None).await?;
        let state: ShardState = decode(head.state)?;
        if state.shards < shards {
            return Err(Failure::ParentUnsplit(parent));
        }
        let mut jobs = Vec::new();
        for page in self.shared.store.get(&Outbox::page_keys(parent, &state.outbox)).await? {
            jobs.extend(decode::<OutboxState>(page.unwrap_or_default())?.jobs);
        }
        jobs.extend(state.outbox.jobs);
        jobs.retain(|job| job.wait() == Wait::UntilDone && job.last_shard % shards == self.number);
        Ok(ShardState {
            shards,
            outbox: OutboxState { jobs, ..OutboxState::default() },
            first_version: state.first_version + head.number,
            stamp: state.stamp,
            inherited_until: state.inherited_until,
            log: LogState { rows: 0, order: state.log.order },
            ..ShardState::default()
        })
    }

    async fn apply_deferred(&mut self, loaded: &mut Loaded) -> Result<(), StoreError> {
        let store = &*self.shared.store;
        if self.deferred.can_settle(loaded.head) {
            let mut rows = store.get(std::slice::from_ref(&self.deferred.signature)).await?;
            self.deferred.settle(rows.pop().flatten());
        }
        let commands = self.deferred.commands();
        let mut steps = Vec::new();
        for (command, now) in &commands {
            if shard_of(&command.entity, loaded.shards) == self.number {
                steps.push(Step::new(command, *now));
            } else {
                let command = Command { write_within_ms: 0, ..command.clone() };
                loaded.moved.push(command.entity.clone());
                loaded.outbox.add_to_backlog(Job::unawaited(command), None);
            }
        }
        apply(store, &mut loaded.workspace, &mut steps).await?;
        loaded.workspace.defer(&mut steps);
        Ok(())
    }
}

impl Loaded {
    /// Completes an entry's rows, and returns its state.
    pub fn seal(&mut self, rows: &mut Vec<Row>) -> Bytes {
        let outbox = self.outbox.seal(rows);
        self.has_rows_in_head = !rows.is_empty();
        encode(&ShardState {
            shards: self.shards,
            first_version: self.first_version,
            stamp: self.workspace.stamp.0,
            inherited_until: self.workspace.inherited_until.0,
            outbox,
            timers: self.timers.state,
            log: self.log,
        })
    }
}
