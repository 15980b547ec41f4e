//! The limits on data, each with its unit and what happens past it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Every `ts` and expiry is below this, so that JavaScript numbers hold it exactly.
pub const TS_LIMIT: u64 = 1 << 53;

/// Added to a cell's text when it is weighed, for its timestamps and bookkeeping.
pub const CELL_OVERHEAD_BYTES: usize = 64;

/// The most markers that one read returns. The others are summed up in its floor.
pub const SLICE_MARKERS: usize = 1024;

/// The most markers that a replica holds. Past it, the older half is folded into its floor.
pub const REPLICA_MARKERS: usize = 4 * SLICE_MARKERS;

/// The keys in a page whose request names no limit.
pub const DEFAULT_PAGE_KEYS: u32 = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// A topic, key or field. Past it, the request is refused.
    pub name_bytes: usize,
    /// One value. Past it, the post is refused.
    pub value_bytes: usize,
    /// A post as sent. Past it, the post is refused; on a socket, the connection is closed.
    pub post_bytes: usize,
    /// The events in a post. Past it, the post is refused.
    pub post_events: usize,
    /// The bodies of all the calls that one backend port has under way. Past it, calls are shed.
    pub backend_bytes: usize,
    /// How far a `ts` may be ahead of the server's clock. Past it, the post is refused.
    #[serde(with = "humantime_serde")]
    pub ts_ahead: Duration,
    /// The keys in a page. A larger `limit` is cut to this.
    pub page_keys: u32,
    /// The weight of a page. At it the page ends, even inside a key.
    pub page_bytes: u32,
    /// The subscriptions of one connection. Past it, `subscribe` is refused.
    pub subscriptions: usize,
    /// The weight of a topic's live cells, or of its window. Past it, subscriptions to it end.
    pub replica_bytes: u32,
}

impl Limits {
    pub fn check_event_count(&self, events: usize) -> Result<(), Error> {
        let limit = self.post_events;
        if events > limit {
            return Err(Error::limit(format!("events: has {events} events; the limit is {limit}")));
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            name_bytes: 256,
            value_bytes: 64 << 10,
            post_bytes: 4 << 20,
            post_events: 10_000,
            backend_bytes: 128 << 20,
            ts_ahead: Duration::from_secs(5 * 60),
            page_keys: 10_000,
            page_bytes: 1 << 20,
            subscriptions: 10_000,
            replica_bytes: 16 << 20,
        }
    }
}
