//! The game's accounts, with their friends, teams, rooms and possessions, and what each must hold.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tidings_client::{
    Backend, ChatAction, ChatCommand, Device, Event, Friendship, Friendships, GroupAction,
    GroupCommand, Increment, IncrementStatus, LoginRequest, Publisher, Score, ScoreStatus,
    WalletChange, WalletOp, WalletStatus,
};

use super::{Flags, play::Habit};
use crate::{
    load::PAYLOAD_BYTES,
    scenario::{PATIENCE, wallet::new_id},
};

pub const GAME: &str = "rocket";
pub const BOARD: &str = "arena";
pub const COUNTER: &str = "clicks";
pub const CURRENCY: &str = "gold";

/// The key and the field of a player's presence that their posts write.
pub const ACTIVITY: &str = "activity";

/// On each side of a player, in a ring. They are friends who play.
const NEIGHBOURS: usize = 5;

/// They never connect and have no other friend, so their topics are shared with nobody.
const ABSENT_FRIENDS: usize = 22;

/// Teammates are neighbours too.
const TEAM_SIZE: usize = 5;
const ROOM_SIZE: usize = 20;

/// Friends' topics, six of the player's own, the game's promotions, a team and a room.
pub const SUBSCRIPTIONS: usize = 2 * NEIGHBOURS + ABSENT_FRIENDS + 9;

/// Enough from each player to fill their room's window.
const FIRST_MESSAGES: usize = 3;
const FIRST_GOLD: i64 = 1000;

pub const PROFILE: [&str; 3] = ["name", "avatar", "title"];

/// Long enough for a player to show as offline, and for their proxy to let their topics go.
const ABSENCE: Duration = Duration::from_secs(15);

/// Players whose calls are under way at once, where each call is for one.
const AT_ONCE: usize = 256;

/// The same, where a call is for several.
const BATCH: usize = 20;
const BATCHES: usize = 8;

pub struct World {
    pub backend: Backend,
    pub publisher: Publisher,
    pub players: Vec<Player>,
    /// For each room, the greatest key of a message.
    pub last_messages: Vec<Mutex<String>>,
}

pub struct Player {
    pub id: String,
    pub secret: String,
    pub expected: Mutex<Expected>,
}

#[derive(Default, Clone)]
pub struct Expected {
    pub activity: String,
    pub gold: i64,
    pub clicks: u64,
    pub score: i64,
}

impl World {
    pub async fn make(backend: &Backend, flags: Flags) -> Result<Self> {
        let away = (flags.traffic() * ABSENCE.div_duration_f64(Habit::Login.period())).ceil();
        let count = (flags.players + away as usize).next_multiple_of(ROOM_SIZE);
        let publisher = Publisher::new(backend.clone());
        let backend = backend.clone().with_retries(PATIENCE);
        let accounts = stream::iter(0..count).map(|_| Player::new(&backend));
        let players = accounts.buffer_unordered(AT_ONCE).try_collect().await?;
        let last_messages = (0..count / ROOM_SIZE).map(|_| Mutex::default()).collect();
        let world = Self { backend, publisher, players, last_messages };

        let all = Vec::from_iter(0..count);
        let batches = stream::iter(all.chunks(BATCH)).map(Ok);
        batches.try_for_each_concurrent(BATCHES, |batch| world.provide(batch)).await?;
        let each = || stream::iter(0..count).map(Ok);
        each().try_for_each_concurrent(AT_ONCE, |player| world.found_groups(player)).await?;
        each().try_for_each_concurrent(AT_ONCE, |player| world.join_groups(player)).await?;
        Ok(world)
    }

    pub fn neighbours(&self, player: usize) -> impl Iterator<Item = &Player> {
        let count = self.players.len();
        let places = (1..=NEIGHBOURS).flat_map(move |step| [player + step, player + count - step]);
        places.map(move |place| &self.players[place % count])
    }

    pub fn absent_friends(&self, player: usize) -> impl Iterator<Item = String> {
        (0..ABSENT_FRIENDS).map(move |nth| format!("{}-{nth}", self.players[player].id))
    }

    pub fn room(&self, player: usize) -> (String, &Mutex<String>) {
        (format!("clan-{}", player / ROOM_SIZE), &self.last_messages[player / ROOM_SIZE])
    }

    /// A post to the player's presence.
    pub fn activity(&self, player: usize, start: u64) -> Event {
        let Player { id, expected, .. } = &self.players[player];
        let value = text(start, PAYLOAD_BYTES);
        expected.lock().activity.clone_from(&value);
        Event::put(format!("player:{id}"), ACTIVITY, ACTIVITY, value)
    }

    /// A message of 60 bytes to the player's room.
    pub fn message(&self, player: usize, start: u64) -> ChatCommand {
        let (action, room) = (ChatAction::Send.into(), self.room(player).0);
        ChatCommand { action, room, text: text(start, 60), ..ChatCommand::default() }
    }

    pub fn note_message(&self, player: usize, key: String) {
        let mut last = self.room(player).1.lock();
        if key > *last {
            *last = key;
        }
    }

    pub async fn pay(&self, players: &[usize], gold: i64) -> Result<()> {
        let op = |&player: &usize| {
            self.players[player].expected.lock().gold += gold;
            let change = WalletChange { currency: CURRENCY.into(), amount: gold.to_string() };
            let (player, reason) = (self.players[player].id.clone(), "shop".into());
            WalletOp { id: new_id(), player, changes: vec![change], reason, allow_overdraft: false }
        };
        for result in self.backend.apply_to_wallets(players.iter().map(op).collect()).await? {
            ensure!(result.status() == WalletStatus::Applied, "a wallet replied {result:?}");
        }
        Ok(())
    }

    /// Each is the player's best so far.
    pub async fn score(&self, players: &[usize]) -> Result<()> {
        let score = |&player: &usize| {
            let Player { id, expected, .. } = &self.players[player];
            let mut expected = expected.lock();
            expected.score += fastrand::i64(1..1_000_000);
            Score { id: new_id(), player: id.clone(), score: Some(expected.score) }
        };
        let scores = players.iter().map(score).collect();
        for result in self.backend.submit_scores(BOARD, "", scores).await? {
            ensure!(result.status() == ScoreStatus::Applied, "the board replied {result:?}");
        }
        Ok(())
    }

    pub fn clicks(&self, player: usize) -> Increment {
        let amount = fastrand::u64(1..100);
        self.players[player].expected.lock().clicks += amount;
        Increment { id: new_id(), player: String::new(), counter: COUNTER.into(), amount }
    }

    /// Gives players all that needs no other player.
    async fn provide(&self, players: &[usize]) -> Result<()> {
        let (mut friendships, mut profiles, mut clicks) = (Vec::new(), Vec::new(), Vec::new());
        for &player in players {
            let id = &self.players[player].id;
            let neighbours = self.neighbours(player).map(|other| other.id.clone());
            let friends = neighbours.filter(|other| other > id).chain(self.absent_friends(player));
            friendships.extend(friends.map(|b| Friendship { a: id.clone(), b }));
            for owner in self.absent_friends(player).chain([id.clone()]) {
                let put = |field| Event::put(format!("player:{owner}"), "profile", field, new_id());
                profiles.extend(PROFILE.map(put));
            }
            profiles.push(self.activity(player, 0));
            clicks.push(Increment { player: id.clone(), ..self.clicks(player) });
        }
        self.backend.import_friendships(Friendships { friendships }).await?;
        self.publisher.post(profiles).await?;
        for result in self.backend.increment(clicks).await? {
            ensure!(result.status() == IncrementStatus::Applied, "a counter replied {result:?}");
        }
        self.pay(players, FIRST_GOLD).await?;
        self.score(players).await
    }

    async fn found_groups(&self, player: usize) -> Result<()> {
        let (team, room) = self.group_commands(player, GroupAction::Create);
        if player.is_multiple_of(TEAM_SIZE) {
            self.backend.team(team).await?;
        }
        if player.is_multiple_of(ROOM_SIZE) {
            self.backend.room(room).await?;
        }
        Ok(())
    }

    async fn join_groups(&self, player: usize) -> Result<()> {
        let (team, room) = self.group_commands(player, GroupAction::Add);
        if !player.is_multiple_of(TEAM_SIZE) {
            self.backend.team(team).await?;
        }
        if !player.is_multiple_of(ROOM_SIZE) {
            self.backend.room(room).await?;
        }
        for _ in 0..FIRST_MESSAGES {
            let author = self.players[player].id.clone();
            let message = ChatCommand { player: author, ..self.message(player, 0) };
            self.note_message(player, self.backend.chat(message).await?.key);
        }
        Ok(())
    }

    /// For the player's team, and for their room.
    fn group_commands(&self, player: usize, action: GroupAction) -> (GroupCommand, GroupCommand) {
        let room = GroupCommand {
            action: action.into(),
            player: self.players[player].id.clone(),
            group: self.room(player).0,
            ..GroupCommand::default()
        };
        let group = format!("squad-{}", player / TEAM_SIZE);
        (GroupCommand { group, game: GAME.into(), ..room.clone() }, room)
    }
}

impl Player {
    async fn new(backend: &Backend) -> Result<Self> {
        let secret = Device::new_secret()?;
        let (game, device_secret) = (GAME.into(), secret.clone());
        let login = backend.login(LoginRequest { game, device_secret, ..Default::default() });
        Ok(Self { id: login.await?.player, secret, expected: Mutex::default() })
    }
}

/// It begins with a number, and goes on at random so that the database cannot compress it.
fn text(start: u64, bytes: usize) -> String {
    let mut text = format!("{start} ");
    text.extend((text.len()..bytes).map(|_| fastrand::alphanumeric()));
    text
}
