//! How the store's share of memory is divided.

/// A larger memtable would only make the log longer to replay, and a longer queue only add delay.
const LARGEST_MEMTABLE: usize = 128 << 20;
const LARGEST_QUEUE: usize = 64 << 20;

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    /// Past it, the memtable is flushed. Writes wait if the one before is still being flushed.
    pub memtable: usize,
    /// Past it, stamps are forgotten, and the next posts to their cells search the tables.
    pub stamps: usize,
    /// The weight of the posts that wait for the writer. Past it, `write` waits its turn.
    pub queue: usize,
    /// A run's filter or its index. Past it, that is read in parts, through the cache.
    pub pinned: usize,
    /// The blocks read from tables. Past it, blocks are dropped.
    pub cache: usize,
}

impl Memory {
    pub fn new(total: usize) -> Self {
        let memtable = LARGEST_MEMTABLE.min(total / 7);
        let stamps = total / 6;
        let queue = LARGEST_QUEUE.min(total / 10);
        // For what is pinned, the sorting of a flush, merges and the batch in hand; and as much again
        // for what they have freed, which the allocator keeps for a while.
        let spare = total / 4;
        let blocks = total - 2 * memtable - stamps - queue - spare;
        // The cache counts neither its own entries nor the quarter by which a block is rounded up.
        let cache = blocks / 4 * 3;
        Self { memtable, stamps, queue, pinned: total / 128, cache }
    }

    /// Past this length of the log the memtable is flushed too, as opening reads a file whole.
    pub fn log(&self) -> u64 {
        2 * self.memtable as u64
    }
}
