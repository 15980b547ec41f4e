//! The open connections, and emptying a proxy of them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use slab::Slab;
use tidings_metrics::Budget;
use tidings_proto::{Error, Reconnect, server_frame::Body};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{frame::Frame, outbox::Outbox};

/// The time that a drain takes for each client, so that a quiet proxy stops quickly.
const SPREAD_PER_CLIENT: Duration = Duration::from_millis(10);

/// How long after the last `reconnect` the clients that stayed are closed.
const MOVE_GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Connections {
    /// One task for each connection, whatever its transport.
    pub tasks: TaskTracker,
    /// One task for each socket that speaks HTTP, or is about to.
    pub carriers: TaskTracker,
    /// The connections that share a carrier's socket.
    pub carried: TaskTracker,
    pub draining: CancellationToken,
    admitted: Mutex<Slab<Arc<Outbox>>>,
}

/// Leave to open one connection. It counts as one meanwhile.
pub(crate) struct Seat(TaskTrackerToken);

impl Connections {
    pub fn seat(&self, most: usize) -> Result<Seat, Error> {
        let seat = Seat(self.tasks.token());
        if self.is_draining() {
            Err(stopping())
        } else if self.tasks.len() > most {
            Err(Budget::Connections.shed("this proxy has all the connections it may"))
        } else {
            Ok(seat)
        }
    }

    /// Sockets that say nothing take no seat, but do take files. The slack is for answering 503.
    pub fn has_room_for_a_socket(&self, most: usize) -> bool {
        let sockets = (self.tasks.len() + self.carriers.len()).saturating_sub(self.carried.len());
        sockets < most.saturating_add((most / 8).clamp(16, 512))
    }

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
        self.carriers.close();
        self.carriers.wait().await;
    }
}

impl Seat {
    pub fn spawn(self, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.task_tracker().spawn(connection);
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is stopping; connect again")
}
