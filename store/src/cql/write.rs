//! Turning a post into one statement, or one batch on the topic's partition. Nothing is read.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use scylla::{
    serialize::row::SerializeRow,
    statement::{
        batch::{Batch, BatchType},
        prepared::PreparedStatement,
    },
};
use tidings_proto::{Cell, Micros, Scope, link::Post, micros};

use super::{
    CqlStore,
    bounds::{Bounds, LASTING, SLOT_GRACE, Slot, slot},
    layout::{self, FIRST, LAST},
    retry::{BUDGET, retry},
};
use crate::StoreError;

/// A large post has this much more time for each KiB of its weight, and for each statement.
const EXTRA_TIME: Duration = Duration::from_micros(500);

/// One in this many writes to slots also deletes those that have passed. Their TTL alone would
/// leave a tombstone for each.
const SWEEP_ODDS: u32 = 16;

pub async fn write(store: &CqlStore, post: &Post) -> Result<(), StoreError> {
    if !post.cells.iter().all(layout::fits) {
        return Err(StoreError::Failed("a cell lacks a name or a value, or has a bad ts".into()));
    }
    let topic = &post.topic;
    let mut plan = Plan::new(store, topic);
    post.cells.iter().for_each(|cell| plan.add_cell(cell));
    let widened = plan.add_bounds();
    plan.send(post.cells.iter().map(Cell::weight).sum()).await?;
    for (slot, bounds) in widened {
        store.known_bounds.record(topic, slot, bounds);
    }
    Ok(())
}

struct Plan<'a> {
    store: &'a CqlStore,
    topic: &'a str,
    now: Micros,
    statements: Vec<&'a PreparedStatement>,
    values: Vec<Box<dyn SerializeRow + Send + Sync + 'a>>,
    needed: BTreeMap<Slot, Bounds>,
}

impl<'a> Plan<'a> {
    fn new(store: &'a CqlStore, topic: &'a str) -> Self {
        let now = store.clock.now();
        Self { store, topic, now, statements: vec![], values: vec![], needed: BTreeMap::new() }
    }

    fn add_cell(&mut self, cell: &'a Cell) {
        let (cql, topic) = (&self.store.statements, self.topic);
        let (key, field) = (cell.key.as_bytes(), cell.field.as_bytes());
        let (time, state) = (layout::write_time(cell), layout::encode(cell));
        let (tombstone, ts) = (layout::tombstone_time(cell.ts), cell.ts.cast_signed());
        // Zero is CQL for no TTL.
        let (group, ttl) = layout::row_end(cell, self.now, self.store.retention)
            .and_then(|end| Some((end.cast_signed(), layout::ttl_until(end, self.now)?)))
            .unwrap_or((0, 0));
        match cell.scope() {
            Scope::Field if !cell.delete && ttl == 0 => {
                self.add(&cql.put_lasting, (time, state, topic, key, field));
                self.need(LASTING, key);
            }
            Scope::Field => {
                self.add(&cql.put_fading, (time, ttl, state, group, ts, topic, key, field));
                if let Some(at) =
                    cell.expires_at.filter(|&at| !cell.delete && at > self.oldest_slot())
                {
                    self.need(slot(at, self.now), key);
                }
            }
            Scope::Key => {
                self.add(&cql.delete_key, (tombstone, topic, key));
                self.add(&cql.mark_key, (time, ttl, state, group, ts, topic, key));
            }
            Scope::Topic => {
                self.add(&cql.delete_topic, (tombstone, topic));
                for end in [FIRST, LAST] {
                    let values = (time, ttl, state.clone(), group, ts, topic, end, FIRST);
                    self.add(&cql.put_fading, values);
                }
            }
        }
    }

    /// Bounds are written at time zero, which is above every deletion of cells.
    fn add_bounds(&mut self) -> Vec<(Slot, Bounds)> {
        let (cql, topic) = (&self.store.statements, self.topic);
        let mut widened = Vec::new();
        for (slot, needed) in std::mem::take(&mut self.needed) {
            let Some(bounds) = self.store.known_bounds.missing(topic, slot, needed) else {
                continue;
            };
            let Bounds { least, greatest } = bounds.clone();
            if slot == LASTING {
                self.add(&cql.widen_lasting, (layout::invert(&least), greatest, topic));
            } else {
                // Rows with a TTL do not settle ties by their bytes, so each edge is a row.
                let ttl = layout::ttl_until(slot + micros(SLOT_GRACE), self.now).unwrap_or(0);
                if least != greatest {
                    self.add(&cql.widen_slot, (topic, slot.cast_signed(), least, ttl));
                }
                self.add(&cql.widen_slot, (topic, slot.cast_signed(), greatest, ttl));
            }
            widened.push((slot, bounds));
        }
        if widened.iter().any(|(slot, _)| *slot != LASTING) && fastrand::u32(..SWEEP_ODDS) == 0 {
            let values = (self.now.cast_signed(), topic, self.oldest_slot().cast_signed());
            self.add(&cql.sweep_slots, values);
        }
        widened
    }

    async fn send(self, weight: usize) -> Result<(), StoreError> {
        let (session, count) = (self.store.connection.session(), self.statements.len());
        self.store.statements_written.fetch_add(count as u64, Ordering::Relaxed);
        let budget = BUDGET + EXTRA_TIME * (count + weight / 1024) as u32;
        match self.statements[..] {
            [] => return Ok(()),
            [only] => retry(budget, || session.execute_unpaged(only, &self.values[0])).await?,
            _ => {
                let statements = self.statements.iter().map(|&each| each.clone().into()).collect();
                let batch = Batch::new_with_statements(BatchType::Unlogged, statements);
                retry(budget, || session.batch(&batch, &self.values)).await?
            }
        };
        Ok(())
    }

    fn add(
        &mut self,
        statement: &'a PreparedStatement,
        values: impl SerializeRow + Send + Sync + 'a,
    ) {
        self.statements.push(statement);
        self.values.push(Box::new(values));
    }

    fn need(&mut self, slot: Slot, key: &[u8]) {
        self.needed.entry(slot).or_insert_with(|| Bounds::of(key)).include(key);
    }

    fn oldest_slot(&self) -> Slot {
        self.now.saturating_sub(micros(SLOT_GRACE))
    }
}
