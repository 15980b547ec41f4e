//! The loads of players who have signed in.

use std::slice;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use prost::bytes::Bytes;
use tidings_client::Backend;
use tidings_proto::{
    Code, Dismissal, Error, Event, Ping, PostRequest, ReadRequest, Subscribe,
    client_frame::Command, connect::Mode,
};
use tokio::time::{sleep, timeout};

use super::{
    PATIENCE,
    flood::{Flood, LARGE_FRAME_BYTES, PROBE_INTERVAL},
    target::{PLAYERS, Transport},
    topics::{self, LARGE, PAGE, SMALL_CELLS},
    wire::{Wire, encode, unfinished},
};

/// The player of the loads that have only one.
const LONER: usize = 0;

/// What a connection asks for at once.
const REQUESTS: usize = 8;

/// A longer frame is no refusal, so the load spends no time on decoding it.
const REFUSAL_BYTES: usize = 4 << 10;

pub fn own_topic(namespace: &str) -> String {
    format!("{namespace}:player-{LONER}")
}

pub async fn leave_pages_unread(flood: &Flood, players: usize, connections: usize) {
    let hoard = async |connection| {
        let reads = reads(flood, &PAGE.name(0), connection);
        ask_and_never_read(flood, connection % players, &reads).await
    };
    flood.keep_trying(connections, hoard).await;
}

pub async fn leave_snapshots_unread(flood: &Flood) {
    let hoard = async |player| {
        let topic = |nth| LARGE.name((player + nth) % LARGE.count(flood.shrink));
        let frames = Vec::from_iter((0..REQUESTS).map(|nth| subscribe(flood, topic(nth))));
        ask_and_never_read(flood, player, &frames).await
    };
    flood.keep_trying(128, hoard).await;
}

pub async fn leave_frames_unfinished(flood: &Flood) {
    let frame = unfinished(flood.transport, LARGE_FRAME_BYTES);
    let hoard = async |player| {
        let mut wire = connect(flood, player).await?;
        send(flood, &mut wire, slice::from_ref(&frame)).await?;
        wire.read().await.map(drop)
    };
    flood.keep_trying(PLAYERS, hoard).await;
}

pub async fn follow_small_cells(flood: &Flood) {
    let follow = async |player| {
        let mut wire = connect(flood, player).await?;
        let _asides = wire.discard_asides();
        send(flood, &mut wire, &[subscribe(flood, SMALL_CELLS.name(player))]).await?;
        while take_answer(flood, &mut wire).await?.is_none() {}
        Ok(())
    };
    flood.keep_trying(SMALL_CELLS.count(flood.shrink), follow).await;
}

pub async fn read_pages(flood: &Flood) {
    let read = async |player| repeat(flood, player, &reads(flood, &PAGE.name(0), player)).await;
    flood.keep_trying(64, read).await;
}

/// 1,200 reads at a time, if the player may have so many connections.
pub async fn read_inbox(flood: &Flood) {
    let inbox = own_topic("inbox");
    let read = async |connection| repeat(flood, LONER, &reads(flood, &inbox, connection)).await;
    flood.keep_trying(1200 / REQUESTS, read).await;
}

/// Each of many players sends one of the frames, again and again.
pub async fn send_each(flood: &Flood, frames: &[Bytes]) {
    let frame = |player: usize| slice::from_ref(&frames[player % frames.len()]);
    flood.keep_trying(32, async |player| repeat(flood, player, frame(player)).await).await;
}

/// One player sends all the frames before reading an answer, again and again.
pub async fn send_together(flood: &Flood, frames: &[Bytes]) {
    flood.keep_trying(1, async |_| repeat(flood, LONER, frames).await).await;
}

/// 60,000 of them, in the largest commands that there may be.
pub async fn dismiss_made_up_keys(backend: &Backend, flood: &Flood) -> Result<()> {
    // The made-up keys lie between these, where a read cannot skip them by the topic's bounds.
    let notice = |key| Event::put(own_topic("inbox"), key, "kind", "gift");
    backend.post(vec![notice("a"), notice("z")]).await?;
    let dismiss = async |connection: usize| {
        let mut wire = connect(flood, LONER).await?;
        for command in 0..75 {
            let keys = (0..100).map(|key| format!("made-up-{connection}-{command}-{key}"));
            let dismissal = Dismissal { player: String::new(), keys: keys.collect() };
            send(flood, &mut wire, &[encode(flood.transport, Command::Dismiss(dismissal))]).await?;
            let refusal = take_answer(flood, &mut wire).await?;
            // A limit may stop it, but a command that is simply wrong would be no load at all.
            if let Some(error) = refusal.filter(|error| error.code() == Code::InvalidArgument) {
                return Err(error.into());
            }
        }
        anyhow::Ok(())
    };
    let all = timeout(4 * PATIENCE, try_join_all((0..8).map(dismiss)));
    all.await.context("the dismissals were not answered")?.map(drop)
}

/// Frames of nearly 4 MiB that can be refused only after parsing: one of a million keys, and one of
/// 10,000 events that their sender may not post.
pub fn costly_frames(flood: &Flood) -> Vec<Bytes> {
    let dismissal = Dismissal { player: String::new(), keys: vec!["k".into(); 1_000_000] };
    let value = match flood.transport {
        Transport::Json => topics::filler(60),
        _ => topics::filler(6 * 60),
    };
    let events = vec![Event::put("closed", "k", "f", value); 10_000];
    let commands =
        [Command::Dismiss(dismissal), Command::Post(PostRequest { events, ..Default::default() })];
    commands.map(|command| encode(flood.transport, command)).into()
}

/// Posts to the player's own topic in a namespace, each of so many new cells of 60 kB.
pub fn posts(flood: &Flood, namespace: &str, posts: usize, cells_each: usize) -> Vec<Bytes> {
    let post = |post| {
        let cell = |cell| {
            Event::put(own_topic(namespace), format!("{post}-{cell}"), "f", "x".repeat(60_000))
        };
        let events = (0..cells_each).map(cell).collect();
        encode(flood.transport, Command::Post(PostRequest { events, ..Default::default() }))
    };
    (0..posts).map(post).collect()
}

async fn ask_and_never_read(flood: &Flood, player: usize, frames: &[Bytes]) -> Result<()> {
    let mut wire = connect(flood, player).await?;
    send(flood, &mut wire, frames).await?;
    let ping = encode(flood.transport, Command::Ping(Ping {}));
    loop {
        sleep(PROBE_INTERVAL).await;
        wire.write(ping.clone()).await?;
    }
}

/// Sends the frames and takes their answers, at once again unless one was refused.
async fn repeat(flood: &Flood, player: usize, frames: &[Bytes]) -> Result<()> {
    let mut wire = connect(flood, player).await?;
    loop {
        send(flood, &mut wire, frames).await?;
        let mut was_refused = false;
        for _ in frames {
            was_refused |= take_answer(flood, &mut wire).await?.is_some();
        }
        if was_refused {
            flood.pause().await;
        }
    }
}

async fn connect(flood: &Flood, player: usize) -> Result<Wire> {
    let wire = flood.open_wire().await?.sign_in(&flood.target.tokens[player], Mode::Bare).await?;
    flood.tally.opened();
    Ok(wire)
}

async fn send(flood: &Flood, wire: &mut Wire, frames: &[Bytes]) -> Result<()> {
    for frame in frames {
        wire.write(frame.clone()).await?;
        flood.tally.sent(frame);
    }
    Ok(())
}

/// Gives the refusal, if the next frame is one.
async fn take_answer(flood: &Flood, wire: &mut Wire) -> Result<Option<Error>> {
    let frame = wire.read().await?;
    if frame.len() <= REFUSAL_BYTES
        && let Err(error) = wire.decode(&frame)
    {
        let refusal = error.downcast()?;
        flood.tally.refused();
        return Ok(Some(refusal));
    }
    flood.tally.answered();
    Ok(None)
}

fn reads(flood: &Flood, topic: &str, connection: usize) -> Vec<Bytes> {
    let read = |nth| {
        let limit = topics::distinct_limit(connection * REQUESTS + nth);
        let request = ReadRequest { topic: topic.into(), limit, ..ReadRequest::default() };
        encode(flood.transport, Command::Read(request))
    };
    (0..REQUESTS).map(read).collect()
}

fn subscribe(flood: &Flood, topic: String) -> Bytes {
    encode(flood.transport, Command::Subscribe(Subscribe { topic, ..Subscribe::default() }))
}
