//! How lsm-tree is set up to write and read the tables of each keyspace.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use lsm_tree::{
    CompressionType, Config, SequenceNumberCounter,
    config::{
        BlockSizePolicy, CompressionPolicy, FilterPolicy, HashRatioPolicy, PartitioningPolicy,
        PinningPolicy, RestartIntervalPolicy,
    },
};
use tidings_proto::Clock;

use super::{
    caches::{Caches, OwnCache},
    memory::Memory,
};

/// Within a tree's folder, the one that has the tables. Each is named by a number.
pub(super) const TABLES_FOLDER: &str = "tables";

const RECORD_BLOCK_BYTES: u32 = 2 << 10;

/// A smaller run is soon merged again, which is not worth compressing it for.
const COMPRESSED_BYTES: u64 = 256 << 20;

/// About what a filter takes for a key, and the bytes of a table for each byte of its index.
const FILTER_BITS: u64 = 10;
const BYTES_PER_INDEX_BYTE: u64 = 40;

/// What all runs share. Each holds it, so its count says whether any is still being read.
pub(super) struct Engine {
    /// It has a folder for each run.
    pub folder: PathBuf,
    /// A new run leaves out the rows that have expired by it.
    pub clock: Arc<dyn Clock>,
    pub caches: Caches,
    pinned_bytes: u64,
}

/// The numbers are stored in the log and the manifest.
#[derive(Debug, Clone, Copy, PartialEq, prost::Enumeration)]
pub(super) enum Space {
    Records = 0,
    Index = 1,
    Rows = 2,
}

/// Old versions and removals count.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub keys: u64,
    pub bytes: u64,
}

impl Engine {
    pub fn new(folder: PathBuf, memory: Memory, clock: Arc<dyn Clock>) -> Arc<Self> {
        let caches = Caches::new(memory.cache as u64);
        Arc::new(Self { folder, clock, caches, pinned_bytes: memory.pinned as u64 })
    }

    pub fn for_reading(&self, tree: &Path, own: Option<&OwnCache>) -> Config {
        let cache = own.map_or(&self.caches.shared, |own| &own.cache);
        self.config(tree, PinningPolicy::all(true)).use_cache(cache.clone())
    }

    pub fn for_one_pass(&self, tree: &Path) -> Config {
        self.config(tree, PinningPolicy::all(false))
    }

    pub fn for_writing(&self, tree: &Path, space: Space, size: Size) -> Config {
        let in_parts = |bytes| PartitioningPolicy::all(bytes > self.pinned_bytes);
        let is_large = size.bytes >= COMPRESSED_BYTES;
        let compression = if is_large { CompressionType::Lz4 } else { CompressionType::None };
        let config = self
            .for_one_pass(tree)
            .filter_block_partitioning_policy(in_parts(size.keys * FILTER_BITS / 8))
            .index_block_partitioning_policy(in_parts(size.bytes / BYTES_PER_INDEX_BYTE))
            .data_block_compression_policy(CompressionPolicy::all(compression));
        match space {
            // Every post looks its cell up, so small blocks are read, and searched by hash.
            Space::Records => config
                .data_block_size_policy(BlockSizePolicy::all(RECORD_BLOCK_BYTES))
                .data_block_hash_ratio_policy(HashRatioPolicy::all(2.0))
                .data_block_restart_interval_policy(RestartIntervalPolicy::all(2)),
            Space::Index => config.filter_policy(FilterPolicy::disabled()),
            Space::Rows => config,
        }
    }

    /// Opening it makes a tree if there is none, and deletes the files that the tree does not list.
    fn config(&self, tree: &Path, pinning: PinningPolicy) -> Config {
        Config::new(tree, SequenceNumberCounter::default(), SequenceNumberCounter::default())
            .use_cache(self.caches.shared.clone())
            .filter_block_pinning_policy(pinning.clone())
            .index_block_pinning_policy(pinning)
    }
}

impl Space {
    pub const ALL: [Self; 3] = [Self::Records, Self::Index, Self::Rows];

    pub fn name(self) -> &'static str {
        match self {
            Self::Records => "records",
            Self::Index => "index",
            Self::Rows => "rows",
        }
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |a, b| Self { keys: a.keys + b.keys, bytes: a.bytes + b.bytes })
    }
}
