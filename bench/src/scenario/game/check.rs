//! After the play, every player's copies and the board must hold what was done.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tidings_client::{Client, RankingRequest};
use tokio::time::sleep;

use super::{
    play::Game,
    world::{ACTIVITY, BOARD, CURRENCY, PROFILE, Player, World},
};
use crate::scenario::PATIENCE;

/// The messages in a room's window.
const WINDOW: usize = 50;

pub async fn all(game: &Game<'_>) -> Result<()> {
    let world = game.world;
    let seats = game.seats.iter().map(|seat| seat.lock());
    let seats = Vec::from_iter(seats.map(|seat| (seat.player, seat.client.clone())));
    let online = HashSet::from_iter(seats.iter().map(|&(player, _)| &*world.players[player].id));
    let began = Instant::now();
    for (player, client) in &seats {
        // Those who left last show as online for some seconds more.
        while let Err(fault) = copies(world, *player, client, &online) {
            ensure!(began.elapsed() < PATIENCE, "player {player}: {fault:#}");
            sleep(Duration::from_millis(100)).await;
        }
    }
    board(world).await
}

fn copies(world: &World, player: usize, client: &Client, online: &HashSet<&str>) -> Result<()> {
    let expected = world.players[player].expected.lock().clone();
    let (balances, counters) = (client.balances(), client.counters());
    let gold = format!("{}.00", expected.gold);
    ensure!(balances.get(CURRENCY) == Some(&gold), "has {balances:?}, not {gold}");
    let clicks = counters.first().map(|counter| counter.points);
    ensure!(clicks == Some(expected.clicks), "has {clicks:?} clicks, not {}", expected.clicks);
    ensure!(client.my_team().is_some(), "has no team");

    let (room, last) = world.room(player);
    let messages = client.messages(&room);
    let is_current = messages.len() == WINDOW && messages[WINDOW - 1].key == *last.lock();
    ensure!(is_current, "lacks the latest messages of {room}");

    let presence = |id: &str| client.topic(&format!("player:{id}")).context("lacks a friend");
    for Player { id, expected, .. } in world.neighbours(player) {
        let copy = presence(id)?;
        let is_current = copy.value(ACTIVITY, ACTIVITY) == Some(expected.lock().activity.as_str());
        ensure!(is_current, "lacks the last post of {id}");
        let is_online = copy.value("status", "online") == Some("true");
        ensure!(is_online == online.contains(&**id), "has the wrong status for {id}");
    }
    for id in world.absent_friends(player) {
        ensure!(presence(&id)?.cells().count() == PROFILE.len(), "lacks the profile of {id}");
    }
    Ok(())
}

async fn board(world: &World) -> Result<()> {
    let mut request = RankingRequest { board: BOARD.into(), limit: 1000, ..Default::default() };
    let mut entries = Vec::new();
    loop {
        let page = world.backend.ranking(request.clone()).await?;
        entries.extend(page.entries);
        let Some(next) = page.next else { break };
        request.cursor = next;
    }
    ensure!(entries.is_sorted_by(|a, b| a.score >= b.score), "the board is out of order");
    let scores: HashMap<_, _> = entries.iter().map(|entry| (&entry.player, entry.score)).collect();
    for Player { id, expected, .. } in &world.players {
        ensure!(scores.get(id) == Some(&expected.lock().score), "{id} has the wrong score");
    }
    Ok(())
}
