//! The embedded store, in real folders and real processes.

#[path = "../conformance/mod.rs"]
mod conformance;

use std::{sync::Arc, time::Duration};

use tempfile::TempDir;
use tidings_proto::ManualClock;
use tidings_store::{EmbeddedStore, Store};

const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

conformance::suite!(open);

async fn open(clock: Arc<ManualClock>) -> (Arc<dyn Store>, TempDir) {
    let dir = TempDir::new().unwrap();
    (Arc::new(EmbeddedStore::open(dir.path(), RETENTION, clock).unwrap()), dir)
}
