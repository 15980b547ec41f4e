//! Which topics are views of a journal, and of which.
//!
//! A topic lives on the routers of its journal, so every role needs this table. Changing a name or
//! the number of shards changes the stored format.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

/// Counters share this many journals, so that many players share each write.
const COUNTER_SHARDS: u64 = 64;

/// `None` for a topic of plain posts.
pub fn journal_of(topic: &str) -> Option<Cow<'_, str>> {
    match topic.split_once(':')? {
        ("wallet" | "board", _) => Some(topic.into()),
        ("counter", id) => {
            Some(format!("counter#{}", xxh3_64(id.as_bytes()) % COUNTER_SHARDS).into())
        }
        _ => None,
    }
}
