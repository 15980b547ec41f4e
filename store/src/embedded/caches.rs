//! The memory for blocks that are read from tables.
//!
//! lsm-tree drops a block only when its cache is full, even if the table is long gone. So a small run,
//! which is soon replaced, has a cache that ends with it. The others share one.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use lsm_tree::Cache;

/// A cache is divided among several locks, and each part must have room for a few blocks.
const SPARE_BYTES: u64 = 256 << 10;

pub(super) struct Caches {
    pub shared: Arc<Cache>,
    /// What runs may take for caches of their own. Past it, they use the shared one.
    own_limit: u64,
    own_bytes: Arc<AtomicU64>,
}

/// Its room is given back when it is dropped.
pub(super) struct OwnCache {
    pub cache: Arc<Cache>,
    own_bytes: Arc<AtomicU64>,
}

impl Caches {
    pub fn new(bytes: u64) -> Self {
        let shared = Arc::new(Cache::with_capacity_bytes(bytes / 2));
        Self { shared, own_limit: bytes / 2, own_bytes: Arc::default() }
    }

    /// One that holds a whole run of this size, if there is room.
    pub fn own(&self, run_bytes: u64) -> Option<OwnCache> {
        let bytes = run_bytes + SPARE_BYTES;
        let add = |taken: u64| Some(taken + bytes).filter(|&sum| sum <= self.own_limit);
        self.own_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        let cache = Arc::new(Cache::with_capacity_bytes(bytes));
        Some(OwnCache { cache, own_bytes: self.own_bytes.clone() })
    }

    #[cfg(test)]
    pub fn most_bytes(&self) -> u64 {
        self.shared.size() + self.own_bytes.load(Relaxed)
    }
}

impl Drop for OwnCache {
    fn drop(&mut self) {
        self.own_bytes.fetch_sub(self.cache.capacity(), Relaxed);
    }
}
