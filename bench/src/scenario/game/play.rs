//! Players, each on the Rust SDK, and their habits on a fixed schedule.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tidings_client::{
    Client, ClientEvent, ClientOptions, Device, Events, IncrementStatus, RankingRequest, Transport,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Flags,
    world::{ACTIVITY, BOARD, GAME, SUBSCRIPTIONS, World},
};
use crate::{
    peer::{Cluster, Peer},
    scenario::PATIENCE,
};

const JOINING: usize = 32;

/// Acts under way. At it, the schedule slips, and latency shows that.
const UNDER_WAY: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Habit {
    Post,
    Chat,
    Count,
    Buy,
    Score,
    Rank,
    /// One player comes, and another goes.
    Login,
}

pub struct Game<'a> {
    cluster: &'a Cluster<'a>,
    pub world: &'a World,
    flags: Flags,
    pub seats: Vec<Mutex<Seat>>,
    away: Mutex<VecDeque<usize>>,
    timing: Arc<Timing>,
    /// Each habit's acts so far. It goes round the seats.
    acts: Mutex<BTreeMap<Habit, usize>>,
}

/// A player who is online.
pub struct Seat {
    pub player: usize,
    pub client: Client,
    _listener: AbortOnDropHandle<()>,
}

struct Timing {
    /// Times are in microseconds from it.
    origin: Instant,
    latencies: Mutex<BTreeMap<Habit, Histogram<u64>>>,
}

impl Habit {
    const ALL: [Self; 7] =
        [Self::Post, Self::Chat, Self::Count, Self::Buy, Self::Score, Self::Rank, Self::Login];

    /// For one real player.
    pub fn period(self) -> Duration {
        match self {
            Self::Post => Duration::from_secs(30),
            Self::Count => Duration::from_mins(1),
            Self::Chat => Duration::from_mins(2),
            Self::Buy => Duration::from_mins(5),
            Self::Score | Self::Rank => Duration::from_mins(10),
            Self::Login => Duration::from_mins(30),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Post => "a post, to each friend",
            Self::Chat => "a message, to each member",
            Self::Count => "an increment",
            Self::Buy => "a purchase",
            Self::Score => "a score",
            Self::Rank => "a rank with neighbours",
            Self::Login => "a login, until all is loaded",
        }
    }
}

impl<'a> Game<'a> {
    pub async fn open(cluster: &'a Cluster<'a>, world: &'a World, flags: Flags) -> Result<Self> {
        let mut online = Vec::from_iter(0..world.players.len());
        fastrand::Rng::with_seed(1).shuffle(&mut online);
        let away = Mutex::new(online.split_off(flags.players).into());
        let timing = Arc::new(Timing { origin: Instant::now(), latencies: Mutex::default() });
        let acts = Mutex::default();
        let game = Self { cluster, world, flags, seats: Vec::new(), away, timing, acts };
        let arrivals = stream::iter(online).map(|player| game.arrive(player));
        let seats = arrivals.buffer_unordered(JOINING).map_ok(Mutex::new).try_collect().await?;
        Ok(Self { seats, ..game })
    }

    /// Gives each habit's latencies, in microseconds from when it was due.
    pub async fn play(&self, length: Duration) -> Result<BTreeMap<Habit, Histogram<u64>>> {
        let (start, mut schedule) = (Instant::now(), Vec::new());
        for habit in Habit::ALL {
            let acts = self.flags.traffic() * length.div_duration_f64(habit.period());
            let time = |_| (start + length.mul_f64(fastrand::f64()), habit);
            schedule.extend((0..acts.round() as usize).map(time));
        }
        schedule.sort_unstable();
        let when_due = async |(due, habit)| {
            sleep_until(due).await;
            Ok((due, habit))
        };
        let acts = stream::iter(schedule).then(when_due);
        acts.try_for_each_concurrent(UNDER_WAY, |(due, habit): (Instant, Habit)| async move {
            let due = (due - self.timing.origin).as_micros() as u64;
            self.act(habit, due).await.context(habit.name())
        })
        .await?;
        Ok(mem::take(&mut *self.timing.latencies.lock()))
    }

    async fn act(&self, habit: Habit, due: u64) -> Result<()> {
        let seat = self.next_seat(habit);
        let (player, client) = {
            let seat = seat.lock();
            (seat.player, seat.client.clone())
        };
        let (world, id) = (self.world, &self.world.players[player].id);
        match habit {
            Habit::Post => {
                return Ok(world.publisher.post(vec![world.activity(player, due)]).await?);
            }
            Habit::Chat => {
                world.note_message(player, client.chat(world.message(player, due)).await?.key);
                return Ok(());
            }
            Habit::Count => {
                let results = client.increment(vec![world.clicks(player)]).await?;
                ensure!(results[0].status() == IncrementStatus::Applied, "it got {results:?}");
            }
            Habit::Buy => world.pay(&[player], -1).await?,
            Habit::Score => world.score(&[player]).await?,
            Habit::Rank => {
                let (board, around) = (BOARD.into(), id.clone());
                let request = RankingRequest { board, around, limit: 11, ..Default::default() };
                let entries = client.ranking(request).await?.entries;
                ensure!(entries.iter().any(|entry| entry.player == *id), "{id} has no rank");
            }
            Habit::Login => {
                let newcomer = self.away.lock().pop_front().context("logins fell far behind")?;
                let newcomer = self.arrive(newcomer).await?;
                let left = mem::replace(&mut *seat.lock(), newcomer);
                self.away.lock().push_back(left.player);
            }
        }
        self.timing.record(habit, due);
        Ok(())
    }

    fn next_seat(&self, habit: Habit) -> &Mutex<Seat> {
        let mut acts = self.acts.lock();
        let number = acts.entry(habit).or_insert_with(|| fastrand::usize(..self.seats.len()));
        *number += 1;
        &self.seats[*number % self.seats.len()]
    }

    /// Signs in, and returns once all that the player follows is loaded.
    async fn arrive(&self, player: usize) -> Result<Seat> {
        let url = self.cluster.websocket_url();
        let device = Device::new(&url, GAME, &self.world.players[player].secret)?;
        let options = ClientOptions { transport: Transport::WebSocket, ..Default::default() };
        let (client, events) = Client::connect_with(&url, device, options)?;
        let (tell, loaded) = oneshot::channel();
        let listener = tokio::spawn(listen(events, tell, self.timing.clone()));
        let seat = Seat { player, client, _listener: AbortOnDropHandle::new(listener) };
        timeout(PATIENCE, loaded).await.context("a player's topics never loaded")??;
        Ok(seat)
    }
}

impl Timing {
    fn record(&self, habit: Habit, due: u64) {
        let late = (self.origin.elapsed().as_micros() as u64).saturating_sub(due);
        let new = || Histogram::new(3).expect("three digits are allowed");
        *self.latencies.lock().entry(habit).or_insert_with(new) += late;
    }
}

async fn listen(mut events: Events, tell_loaded: oneshot::Sender<()>, timing: Arc<Timing>) {
    let mut unloaded = SUBSCRIPTIONS;
    while unloaded > 0 {
        match events.next().await {
            Some(ClientEvent::Loaded(_)) => unloaded -= 1,
            Some(ClientEvent::Failed(reason)) => eprintln!("a player gave up: {reason}"),
            Some(_) => {}
            None => return,
        }
    }
    _ = tell_loaded.send(());
    while let Some(event) = events.next().await {
        let ClientEvent::Changed(changes) = event else { continue };
        for cell in changes.set {
            let habit = match &*cell.field {
                ACTIVITY => Habit::Post,
                "text" => Habit::Chat,
                _ => continue,
            };
            if let Some(Ok(due)) = cell.value().split(' ').next().map(str::parse) {
                timing.record(habit, due);
            }
        }
    }
}
