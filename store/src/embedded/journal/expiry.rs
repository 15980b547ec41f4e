//! Getting rid of expired rows, with no index and no write for any of them.
//!
//! Every compaction drops those that it meets. As fjall may never come by, the bytes that will
//! expire are tallied by time, and the reclaimer rewrites the keyspace once enough of it is dead.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fjall::compaction::filter::{
    CompactionFilter, CompactionFilterResult, Context, Factory, ItemAccessor, Verdict,
};
use tidings_proto::{Clock, Micros};

use crate::journal::value;

/// An expiry is tallied late by at most this share of the row's life, which keeps the tally short.
const LATENESS_SHARE: u64 = 16;

/// An estimate, saved now and then.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DeadRows {
    #[prost(uint64, tag = 1)]
    pub bytes: u64,
    /// The bytes that will have expired, by time.
    #[prost(btree_map = "uint64, uint64", tag = 2)]
    later: BTreeMap<Micros, u64>,
}

pub struct ExpiryFilter {
    clock: AssertUnwindSafe<Arc<dyn Clock>>,
    dropped_bytes: Arc<AtomicU64>,
}

/// The filter of one compaction.
struct Pass {
    now: Micros,
    dropped_bytes: Arc<AtomicU64>,
}

impl DeadRows {
    pub fn add_now(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
    }

    pub fn add_later(&mut self, bytes: usize, at: Micros, now: Micros) {
        let step = 1 << (at.saturating_sub(now) / LATENESS_SHARE).max(1).ilog2();
        *self.later.entry(at | (step - 1)).or_default() += bytes as u64;
    }

    pub fn add_all(&mut self, other: &Self) {
        self.bytes += other.bytes;
        for (&at, bytes) in &other.later {
            *self.later.entry(at).or_default() += bytes;
        }
    }

    pub fn advance(&mut self, now: Micros) {
        self.bytes +=
            self.later.extract_if(..now, |_, _| true).map(|(_, bytes)| bytes).sum::<u64>();
    }

    pub fn forget(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

impl ExpiryFilter {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock: AssertUnwindSafe(clock), dropped_bytes: Arc::default() }
    }

    /// What compactions have dropped since the last call.
    pub fn take_dropped_bytes(&self) -> u64 {
        self.dropped_bytes.swap(0, Relaxed)
    }
}

impl Factory for ExpiryFilter {
    fn name(&self) -> &str {
        "expiry"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Pass { now: self.clock.now(), dropped_bytes: self.dropped_bytes.clone() })
    }
}

impl CompactionFilter for Pass {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> CompactionFilterResult {
        let stored = item.value()?;
        if !value::has_expired(&stored, self.now) {
            return Ok(Verdict::Keep);
        }
        self.dropped_bytes.fetch_add((item.key().len() + stored.len()) as u64, Relaxed);
        Ok(Verdict::Remove)
    }
}
