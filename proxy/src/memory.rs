//! The bytes that all of a proxy's topics hold, snapshots on their way to clients included.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tidings_metrics::Budget;
use tidings_proto::Error;
use tokio::sync::Notify;

/// Shares of the limit, in percent. Past the first, unused topics are let go at once. Past the
/// second, the topics that are largest for their audience are ended. Past the third, new topics are
/// refused, and past the whole limit so is any that grows.
pub(crate) const THRIFTY: usize = 50;
pub(crate) const CROWDED: usize = 80;
pub(crate) const CLOSED: usize = 90;
pub(crate) const FULL: usize = 100;

pub(crate) struct Memory {
    used: AtomicUsize,
    limit: usize,
    pub crowded: Notify,
}

/// A share of the memory, given back when dropped.
pub(crate) struct Charge {
    pub memory: Arc<Memory>,
    bytes: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, crowded: Notify::new() })
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { memory: self.clone(), bytes: 0 };
        charge.resize(bytes);
        charge
    }

    pub fn is_past(&self, percent: usize) -> bool {
        self.used.load(Relaxed) > self.limit / 100 * percent
    }

    pub fn measure(&self) {
        Budget::Replicas.show_use(self.used.load(Relaxed), self.limit);
    }

    pub fn full() -> Error {
        Budget::Replicas.shed("this proxy has no memory left for replicas")
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        // Wrapping makes one addition serve for a decrease too.
        self.memory.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        if bytes > before && self.memory.is_past(CROWDED) {
            self.memory.crowded.notify_one();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}
