//! The open connections, and emptying a proxy of them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use slab::Slab;
use tidings_proto::{Error, Reconnect, server_frame::Body};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{frame::Frame, outbox::Outbox};

/// The time that a drain takes for each client, so that a quiet proxy stops quickly.
const SPREAD_PER_CLIENT: Duration = Duration::from_millis(10);

/// How long after the last `reconnect` the clients that stayed are closed.
const MOVE_GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Connections {
    /// One task for each socket, from its accept on.
    pub tasks: TaskTracker,
    pub draining: CancellationToken,
    admitted: Mutex<Slab<Arc<Outbox>>>,
}

impl Connections {
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub fn add(&self, outbox: Arc<Outbox>) -> Result<usize, Error> {
        let mut admitted = self.admitted.lock();
        if self.is_draining() { Err(stopping()) } else { Ok(admitted.insert(outbox)) }
    }

    pub fn admitted(&self) -> usize {
        self.admitted.lock().len()
    }

    pub fn remove(&self, slot: usize) {
        self.admitted.lock().remove(slot);
    }

    pub async fn drain(&self, longest_spread: Duration) {
        self.draining.cancel();
        self.tasks.close();
        let outboxes: Vec<_> =
            self.admitted.lock().iter().map(|(_, outbox)| outbox.clone()).collect();
        let spacing = SPREAD_PER_CLIENT.min(longest_spread / outboxes.len().max(1) as u32);
        let (reconnect, mut due) = (Frame::push(Body::Reconnect(Reconnect {})), Instant::now());
        for outbox in &outboxes {
            sleep_until(due).await;
            outbox.push(reconnect.clone());
            due += spacing;
        }
        if timeout(MOVE_GRACE, self.tasks.wait()).await.is_err() {
            outboxes.iter().for_each(|outbox| outbox.close(stopping()));
            self.tasks.wait().await;
        }
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is stopping; connect again")
}
