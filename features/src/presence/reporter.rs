//! A proxy's side of presence: it counts connections, reports their changes and renews its lease.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tidings_api::{Api, Connection, Rights, Trouble, entities::Addressed};
use tidings_proto::{Code, millis};
use tokio::{sync::Notify, time::sleep};

use super::{
    Stays, lease,
    messages::{Action, Place, Report, Stay},
};
use crate::social::{BATCH, settings};

/// The games and devices shown for one player on one proxy. More are connected, but not shown.
const PLACES: usize = 16;

/// How many times a lease is renewed in its length.
const RENEWALS: u32 = 5;

/// The wait before a report. Arrivals share calls, and each follows the read of the player's wallet,
/// which fetches their presence too.
const GATHER_TIME: Duration = Duration::from_millis(10);

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

static NOT_REPORTED: Trouble = Trouble::new("cannot report who is online; trying again");
static NOT_RENEWED: Trouble = Trouble::new("cannot renew the presence lease; trying again");

#[derive(Default)]
pub(super) struct Reporter {
    here: Mutex<Here>,
    news: Notify,
}

#[derive(Default)]
struct Here {
    /// Names this proxy's lease. A proxy without players has none, and so costs the store nothing.
    proxy: Option<u64>,
    serial: u64,
    players: BTreeMap<Arc<str>, Local>,
    /// Those in use. Most players are in one of a few, which they share.
    places: BTreeSet<Arc<Place>>,
    unreported: VecDeque<Arc<str>>,
    is_reporting: bool,
    has_reported_since_renewal: bool,
}

#[derive(Default)]
struct Local {
    /// Each with its number of connections.
    places: Vec<(Arc<Place>, usize)>,
    is_unreported: bool,
}

/// One connection. Dropping it is the departure.
pub(super) struct Visit {
    reporter: Arc<Reporter>,
    arrived: Option<(Arc<str>, Arc<Place>)>,
}

impl Reporter {
    pub async fn report(&self, api: &Api) {
        loop {
            let (players, reports) = self.here.lock().take_reports(api);
            if players.is_empty() {
                self.news.notified().await;
                sleep(GATHER_TIME).await;
                continue;
            }
            let results = api.send_all(reports).await;
            if let Err(error) = results.and_then(Result::<(), _>::from_iter) {
                NOT_REPORTED.report(error);
                players.into_iter().for_each(|player| self.here.lock().mark(player));
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    pub async fn keep_lease(&self, api: &Api) {
        let length = settings(api).presence_lease;
        let mut pause = length / RENEWALS;
        loop {
            sleep(std::mem::replace(&mut pause, length / RENEWALS)).await;
            let Some(proxy) = self.here.lock().lease_to_renew() else { continue };
            match api.send(lease::Action::Renew(millis(length)).to(proxy)).await {
                Ok(()) => {}
                Err(error) if error.code() == Code::Conflict => {
                    tracing::warn!("this proxy was taken for dead; reporting its players again");
                    self.here.lock().start_again();
                    self.news.notify_one();
                }
                Err(error) => {
                    NOT_RENEWED.report(error);
                    pause = pause.min(RETRY_INTERVAL);
                }
            }
        }
    }

    /// Returns once every departure so far is reported.
    pub async fn finish(&self) {
        while !self.here.lock().is_settled() {
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn arrive(&self, player: &Arc<str>, place: Place) -> Arc<Place> {
        let mut here = self.here.lock();
        let place = here.places.get(&place).cloned().unwrap_or_else(|| Arc::new(place));
        here.places.insert(place.clone());
        self.count(&mut here, player, &place, |connections| connections + 1);
        place
    }

    fn leave(&self, player: &Arc<str>, place: Arc<Place>) {
        let mut here = self.here.lock();
        self.count(&mut here, player, &place, |connections| connections - 1);
        // Only the set holds it beside this. It is dropped under the lock, so the count is exact.
        if Arc::strong_count(&place) == 2 {
            here.places.remove(&*place);
        }
        drop(place);
    }

    fn count(
        &self,
        here: &mut Here,
        player: &Arc<str>,
        place: &Arc<Place>,
        change: fn(usize) -> usize,
    ) {
        let places = &mut here.players.entry(player.clone()).or_default().places;
        let index = places.iter().position(|(held, _)| held == place).unwrap_or_else(|| {
            places.reserve_exact(1);
            places.push((place.clone(), 0));
            places.len() - 1
        });
        let before = places[index].1;
        places[index].1 = change(before);
        if before == 0 || places[index].1 == 0 {
            places.retain(|(_, connections)| *connections > 0);
            here.mark(player.clone());
            self.news.notify_one();
        }
    }
}

impl Here {
    fn mark(&mut self, player: Arc<str>) {
        let local = self.players.entry(player.clone()).or_default();
        if !std::mem::replace(&mut local.is_unreported, true) {
            self.unreported.push_back(player);
        }
    }

    fn take_reports(&mut self, api: &Api) -> (Vec<Arc<str>>, Vec<Addressed<Stays>>) {
        let players = Vec::from_iter(self.unreported.drain(..self.unreported.len().min(BATCH)));
        self.is_reporting = !players.is_empty();
        if !self.is_reporting {
            return Default::default();
        }
        self.serial += 1;
        self.has_reported_since_renewal = true;
        let proxy = *self.proxy.get_or_insert_with(|| u64::from_le_bytes(api.random()));
        let grace_ms = millis(settings(api).presence_grace);
        let lease_ms = millis(settings(api).presence_lease);
        let report = |player: &Arc<str>| {
            let local = self.players.get_mut(player).expect("an unreported player is kept");
            local.is_unreported = false;
            let places =
                Vec::from_iter(local.places.iter().take(PLACES).map(|(at, _)| Place::clone(at)));
            if places.is_empty() {
                self.players.remove(player);
            }
            let stay = Stay { proxy, serial: self.serial, places };
            Action::Report(Report { stay, grace_ms, lease_ms }).to(player)
        };
        let reports = players.iter().map(report).collect();
        (players, reports)
    }

    /// One that has been of no use since the last call is left to run out.
    fn lease_to_renew(&mut self) -> Option<u64> {
        let was_used = std::mem::take(&mut self.has_reported_since_renewal);
        if !was_used && self.players.is_empty() && self.is_settled() {
            self.proxy = None;
        }
        self.proxy
    }

    fn start_again(&mut self) {
        self.proxy = None;
        for player in Vec::from_iter(self.players.keys().cloned()) {
            self.mark(player);
        }
    }

    fn is_settled(&self) -> bool {
        self.unreported.is_empty() && !self.is_reporting
    }
}

impl Visit {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self { reporter, arrived: None }
    }
}

impl Rights for Visit {
    fn arrive(&mut self, connection: &Connection) {
        let (None, Some(device)) = (&self.arrived, connection.device()) else { return };
        let player = connection.player().into();
        let place = Place { game: connection.game().into(), device: device.into() };
        let place = self.reporter.arrive(&player, place);
        self.arrived = Some((player, place));
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some((player, place)) = self.arrived.take() {
            self.reporter.leave(&player, place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_shared_until_its_last_visitor_leaves() {
        let reporter = Reporter::default();
        let arrive = |player: &str| {
            let player: Arc<str> = player.into();
            (reporter.arrive(&player, Place::default()), player)
        };
        let visits = ["ann", "ann", "bob"].map(arrive);
        assert!(Arc::ptr_eq(&visits[0].0, &visits[2].0));
        for (place, player) in visits {
            assert_eq!(reporter.here.lock().places.len(), 1);
            reporter.leave(&player, place);
        }
        assert!(reporter.here.lock().places.is_empty());
    }
}
