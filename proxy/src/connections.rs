//! The open connections, the room for more, and emptying a proxy of them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidings_metrics::{Budget, METRICS, Pool, Reservation};
use tidings_proto::{Error, Reconnect, server_frame::Body};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Settings, outbox::Outbox, port::Entrance, rates::PlayerKey};

/// The time that a drain takes for each client, so that a quiet proxy stops quickly.
const SPREAD_PER_CLIENT: Duration = Duration::from_millis(10);

/// How long after the last `reconnect` the clients that stayed are closed.
const MOVE_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Connections {
    /// One task for each connection, whatever its transport.
    pub tasks: TaskTracker,
    /// One task for each socket that speaks HTTP, or is about to.
    pub carriers: TaskTracker,
    /// The connections that share a carrier's socket.
    pub carried: TaskTracker,
    pub draining: CancellationToken,
    pub entrance: Entrance,
    /// The memory of those who have signed in. Each has a reservation in it, which is their seat.
    pub clients: Arc<Pool>,
    most: usize,
    most_of_a_player: usize,
    admitted: Mutex<BTreeMap<Place, Arc<Outbox>>>,
}

/// A player's connections stand together, the oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    player: PlayerKey,
    number: u64,
}

impl Place {
    fn of(player: PlayerKey, outbox: &Outbox) -> Self {
        Self { player, number: outbox.holder.number() }
    }
}

impl Connections {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tasks: TaskTracker::new(),
            carriers: TaskTracker::new(),
            carried: TaskTracker::new(),
            draining: CancellationToken::new(),
            entrance: Entrance::new(Budget::Strangers, settings.strangers_bytes),
            clients: Pool::new(Budget::Clients, settings.clients_bytes),
            most: settings.connections,
            most_of_a_player: settings.player_connections.get(),
            admitted: Mutex::default(),
        }
    }

    /// It takes no seat, so that those who never sign in keep nobody out.
    pub fn check_room(&self, seat_bytes: usize) -> Result<(), Error> {
        if self.is_draining() {
            Err(stopping())
        } else if self.clients.reservations() >= self.most {
            let advice = "see proxy.connections and the limit on open files";
            Err(Budget::Connections
                .shed(format!("this proxy has all the connections it may; {advice}")))
        } else if !self.clients.can_reserve(seat_bytes) {
            Err(no_memory())
        } else {
            Ok(())
        }
    }

    pub fn seat(&self, bytes: usize) -> Result<Reservation, Error> {
        self.check_room(bytes)?;
        self.clients.reserve(bytes).ok_or_else(no_memory)
    }

    /// Sockets that say nothing take no seat, but do take files. The slack is for answering 503.
    pub fn has_room_for_a_socket(&self) -> bool {
        let sockets = (self.tasks.len() + self.carriers.len()).saturating_sub(self.carried.len());
        sockets < self.most.saturating_add((self.most / 8).clamp(16, 512))
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// If the player has too many, the oldest gives way: on a flaky network it is dead already.
    pub fn add(&self, player: PlayerKey, outbox: Arc<Outbox>) -> Result<(), Error> {
        let mut admitted = self.admitted.lock();
        if self.is_draining() {
            return Err(stopping());
        }
        let most = self.most_of_a_player;
        let older =
            || admitted.range(Place { player, number: 0 }..Place { player, number: u64::MAX });
        if older().nth(most - 1).is_some()
            && let Some((&oldest, _)) = older().next()
            && let Some(oldest) = admitted.remove(&oldest)
        {
            let message =
                format!("the player has {most} newer connections; see proxy.player_connections");
            oldest.close(Budget::Connections.shed(message));
        }
        admitted.insert(Place::of(player, &outbox), outbox);
        Ok(())
    }

    pub fn remove(&self, player: PlayerKey, outbox: &Outbox) {
        self.admitted.lock().remove(&Place::of(player, outbox));
    }

    /// In the order in which they came, which a seeded simulation relies on.
    pub fn outboxes(&self) -> Vec<Arc<Outbox>> {
        let numbered = |(place, outbox): (&Place, &Arc<Outbox>)| (place.number, outbox.clone());
        let mut all: Vec<_> = self.admitted.lock().iter().map(numbered).collect();
        all.sort_unstable_by_key(|(number, _)| *number);
        all.into_iter().map(|(_, outbox)| outbox).collect()
    }

    pub fn measure(&self) {
        METRICS.connections.set(self.admitted.lock().len() as i64);
        Budget::Connections.show_use(self.clients.reservations(), self.most);
        self.entrance.strangers.measure();
        self.clients.measure();
    }

    pub async fn drain(&self, longest_spread: Duration) {
        self.draining.cancel();
        self.tasks.close();
        let outboxes = self.outboxes();
        let spacing = SPREAD_PER_CLIENT.min(longest_spread / outboxes.len().max(1) as u32);
        let mut due = Instant::now();
        for outbox in &outboxes {
            sleep_until(due).await;
            outbox.notify(Body::Reconnect(Reconnect {}));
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

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is stopping; connect again")
}

fn no_memory() -> Error {
    Budget::Clients.shed("this proxy has no memory left for another client; see memory_bytes")
}
