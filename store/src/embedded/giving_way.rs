//! Lets flushes and merges use the moments in which posts wait for the disk.
//!
//! A low priority would not do: the kernel leaves a running thread its core for a few milliseconds,
//! which is the time of several posts, and a priority cannot be raised again when the work falls behind.

use std::{
    thread,
    time::{Duration, Instant},
};

/// About 50 µs of work.
const STEP_ITEMS: usize = 64;

/// Offers the core to other threads between steps, unless they have had over `ratio` times as much of
/// it as this work.
pub(super) fn giving_way<T>(items: impl Iterator<Item = T>, ratio: u32) -> impl Iterator<Item = T> {
    let start = Instant::now();
    let mut given = Duration::ZERO;
    items.enumerate().map(move |(nth, item)| {
        if nth % STEP_ITEMS == 0 {
            let now = Instant::now();
            if given <= (now - start).saturating_sub(given) * ratio {
                thread::yield_now();
                given += now.elapsed();
            }
        }
        item
    })
}
