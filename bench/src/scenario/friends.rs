//! A real friend graph connects at once, changes its presence, and does both again.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt, future::try_join_all};
use prost::Message;
use tidings_proto::{
    Cell, ClientFrame, Connect, Event, Follow, Friendship, Friendships, PostRequest, ServerFrame,
    Subscribe, client_frame::Command, connect::Mode, server_frame::Body,
};
use tokio::{net::TcpStream, task::JoinHandle, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::protocol::WebSocketConfig,
};

use super::Bench;
use crate::{
    host::check_open_files,
    peer::{Peer, Tidings},
    process::resident_kib,
    report::{Metric, Role, Table},
};

const PATIENCE: Duration = Duration::from_secs(120);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

struct Player {
    topic: String,
    token: String,
    /// Its own presence and its friends'.
    copies: HashMap<String, Presence>,
    socket: Option<Socket>,
    loaded_at: Instant,
}

#[derive(Default)]
struct Presence {
    version: String,
    /// The frames that must still come to load it, once the server has said.
    owed: Option<u32>,
    is_online: bool,
    hat: String,
}

pub async fn run(bench: &Bench) -> Result<Table> {
    let graph = bench.graph()?;
    let players = || graph.friends.iter().enumerate();
    let pairs = players().flat_map(|(a, friends)| friends.iter().map(move |&b| (a, b)));
    let pair = |(a, b): (usize, usize)| Friendship { a: a.to_string(), b: b.to_string() };
    let pairs: Vec<_> = pairs.filter(|(a, b)| a < b).map(pair).collect();
    check_open_files(graph.friends.len())?;

    let mut table = Table::new("friends", graph.describe(), vec!["Tidings"]);
    for _ in bench.turns(1) {
        let mut note =
            |name, unit, value| table.add(0, Metric::new(name, unit, Role::Context).of(value));
        let server = bench.tidings().await?;
        let began = Instant::now();
        for batch in pairs.chunks(10_000) {
            server.backend().import_friendships(Friendships { friendships: batch.into() }).await?;
        }
        note("import", "s", began.elapsed().as_secs_f64());

        let new = |(id, friends): (usize, &Vec<usize>)| Player::new(&server, id, friends);
        let mut players: Vec<_> = players().map(new).collect::<Result<_>>()?;
        let rounds = [["all connected", "and exact"], ["all reconnected", "and exact again"]];
        for [loaded, exact] in rounds {
            players.iter_mut().for_each(|player| player.socket = None);
            let (began, url) = (Instant::now(), server.websocket_url());
            let visit = |player: Player| tokio::spawn(player.visit(url.clone(), loaded));
            let ended = async |task: JoinHandle<Result<Player>>| task.await?;
            let visits = try_join_all(players.into_iter().map(visit).map(ended));
            players = timeout(PATIENCE, visits).await.context("some players never caught up")??;
            note(exact, "s", began.elapsed().as_secs_f64());
            let last = players.iter().map(|player| player.loaded_at).max().unwrap_or(began);
            note(loaded, "s", (last - began).as_secs_f64());
        }
        note("server memory", "MiB", resident_kib(server.pid())? / 1024.0);
    }
    Ok(table)
}

impl Player {
    fn new(server: &Tidings, id: usize, friends: &[usize]) -> Result<Self> {
        let copies = friends
            .iter()
            .chain([&id])
            .map(|id| (format!("player:{id}"), Presence::default()))
            .collect();
        let (topic, token) = (format!("player:{id}"), server.token_with(&id.to_string(), &[])?);
        Ok(Self { topic, token, copies, socket: None, loaded_at: Instant::now() })
    }

    /// Puts on a hat, and returns once every friend is online and wears it too.
    async fn visit(mut self, url: String, hat: &'static str) -> Result<Self> {
        while !self.try_visit(&url, hat).await? {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..1000))).await;
        }
        Ok(self)
    }

    /// False if the server asks it to try again.
    async fn try_visit(&mut self, url: &str, hat: &str) -> Result<bool> {
        let config = WebSocketConfig::default().read_buffer_size(4096);
        let (mut socket, _) = connect_async_with_config(url, Some(config), true).await?;
        let held = self.copies.iter().filter(|(_, copy)| !copy.version.is_empty());
        let topics = held.map(|(topic, copy)| Subscribe {
            topic: topic.clone(),
            version: copy.version.clone(),
            digests: Vec::new(),
        });
        let connect =
            Connect { token: self.token.clone(), mode: Mode::Deferred.into(), device: "".into() };
        let commands = [
            Command::Connect(connect),
            Command::Follow(Follow { topics: topics.collect() }),
            Command::Post(PostRequest {
                events: vec![Event::put(&self.topic, "look", "hat", hat)],
                ..PostRequest::default()
            }),
        ];
        for (command, id) in commands.into_iter().zip(1..) {
            socket.feed(ClientFrame { id, command: Some(command) }.encode_to_vec().into()).await?;
        }
        socket.flush().await?;

        self.copies.values_mut().for_each(|copy| copy.owed = None);
        let (mut unloaded, mut inexact) = (self.copies.len(), self.copies.len());
        while inexact > 0 {
            let message = socket.next().await.context("the server closed a connection")??;
            let (topic, body) = match ServerFrame::decode(message.into_data())?.body {
                Some(Body::Following(ref notice)) => (notice.topic.clone(), Err(notice.catch_up)),
                Some(Body::Snapshot(all)) => (all.topic, Ok((true, all.cells, all.version))),
                Some(Body::Update(some)) => (some.topic, Ok((false, some.cells, some.version))),
                Some(Body::Error(error)) if error.is_retryable() => return Ok(false),
                Some(Body::Error(error)) => bail!(error),
                Some(Body::Unsubscribed(end)) => bail!("{} was ended: {}", end.topic, end.reason),
                _ => continue,
            };
            let Some(copy) = self.copies.get_mut(&topic) else {
                ensure!(!topic.starts_with("player:"), "{} was sent {topic}", self.topic);
                continue;
            };
            let lacks = |copy: &Presence| {
                let is_unloaded = copy.owed != Some(0);
                (
                    usize::from(is_unloaded),
                    usize::from(is_unloaded || !copy.is_online || copy.hat != hat),
                )
            };
            let before = lacks(copy);
            match body {
                Err(catch_up) => {
                    copy.owed = Some(if copy.version.is_empty() { 1 } else { catch_up })
                }
                Ok((is_whole, cells, version)) => copy.apply(is_whole, cells, version),
            }
            let after = lacks(copy);
            (unloaded, inexact) = (unloaded + after.0 - before.0, inexact + after.1 - before.1);
            if before.0 == 1 && unloaded == 0 {
                self.loaded_at = Instant::now();
            }
        }
        self.socket = Some(socket);
        Ok(true)
    }
}

impl Presence {
    fn apply(&mut self, is_whole: bool, cells: Vec<Cell>, version: String) {
        (self.version, self.owed) = (version, self.owed.map(|owed| owed.saturating_sub(1)));
        if is_whole {
            (self.is_online, self.hat) = Default::default();
        }
        for cell in cells {
            match &*cell.field {
                "online" => self.is_online = cell.value() == "true",
                "hat" => self.hat = cell.value.unwrap_or_default(),
                _ => {}
            }
        }
    }
}
