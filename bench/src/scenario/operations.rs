//! What one call costs the database, by Cassandra's own counts, and chat's greatest rate beside that
//! of plain posts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use scylla::client::session::Session;
use tidings_client::{
    ChatAction, ChatCommand, Client, Event, GroupAction, GroupCommand, WalletChange, WalletOp,
    WalletStatus,
};
use tokio::time::{sleep, timeout};

use super::{Bench, PATIENCE, wallet::new_id};
use crate::{
    cassandra::Counts,
    load::callers::{Caller, saturate},
    peer::{KEYSPACE, Peer, Tidings, drop_keyspace, open_database},
    report::{Metric, Role, Table},
};

/// The calls of each kind that are counted, one after another.
const CALLS: usize = 200;

/// For a rate, each caller waits for its answer, and has a player, a room and a topic of its own.
const CALLERS: usize = 64;

/// For what a call leaves to be written after its answer.
const AFTERMATH: Duration = Duration::from_secs(2);

/// For what the actors' setting up leaves to be written.
const SETTLING_TIME: Duration = Duration::from_secs(35);

/// A multiple of the periods of what an idle server does.
const IDLE_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
enum Call {
    Post,
    RoomMessage,
    DirectMessage,
    Connect,
    NewWallet,
}

const COUNTED: [(Call, &str, &str); 5] = [
    (Call::Post, "a post", "a post, conditional"),
    (Call::RoomMessage, "a room message", "a room message, conditional"),
    (Call::DirectMessage, "a direct message", "a direct message, conditional"),
    (Call::NewWallet, "a new wallet", "a new wallet, conditional"),
    (Call::Connect, "connecting", "connecting, conditional"),
];

struct Actor<'a> {
    server: &'a Tidings,
    player: String,
    call: Call,
    /// Kept, so that leaving is not counted.
    clients: Vec<Client>,
}

pub async fn run(bench: &Bench) -> Result<Table> {
    let cql = bench.cql.as_ref().context("it needs a database: --cql HOST:PORT")?;
    let database = open_database(cql).await?;
    let program = bench.program(crate::peer::Kind::Tidings)?;
    let config = format!("store = 'cql://{cql}/{KEYSPACE}'");
    let server = Tidings::with_config(&bench.host, program, &config).await?;
    let mut actors = Vec::new();
    for number in 0..CALLERS {
        actors.push(Actor::new(&server, format!("p{number}")).await?);
    }
    let setting = format!("{CALLS} calls in turn; for rates, {CALLERS} callers");
    let mut table = Table::new("operations", setting, vec!["tidings"]);
    let mut note =
        |name, unit, value| table.add(0, Metric::new(name, unit, Role::Context).of(value));

    sleep(SETTLING_TIME).await;
    let idle = async {
        sleep(IDLE_TIME).await;
        Ok(())
    };
    let (idle, idle_time) = count(&database, idle).await?;
    note("idle", "1/s", idle.all() / idle_time);
    for (call, name, conditional_name) in COUNTED {
        actors[0].call = call;
        let calls = async {
            for _ in 0..CALLS {
                actors[0].call().await?;
            }
            sleep(AFTERMATH).await;
            Ok(())
        };
        let (busy, time) = count(&database, calls).await?;
        let each = |busy: f64, idle: f64| (busy - idle * time / idle_time) / CALLS as f64;
        note(name, "operations", each(busy.all(), idle.all()));
        note(conditional_name, "writes", each(busy.conditional_writes, idle.conditional_writes));
    }

    // Run zero warms up the database.
    for run in 0..=bench.runs {
        let mut rates = Vec::new();
        for call in [Call::Post, Call::RoomMessage, Call::DirectMessage] {
            actors.iter_mut().for_each(|actor| actor.call = call);
            rates.push(saturate(&mut actors, bench.length, server.pid()).await?.rate);
        }
        if run > 0 {
            note("posts", "1/s", rates[0]);
            note("room messages", "1/s", rates[1]);
            note("direct messages", "1/s", rates[2]);
            note("room messages, of posts", "%", 100.0 * rates[1] / rates[0]);
            note("direct messages, of posts", "%", 100.0 * rates[2] / rates[0]);
        }
    }
    drop(actors);
    drop(server);
    drop_keyspace(&database).await?;
    Ok(table)
}

impl<'a> Actor<'a> {
    /// The player is in a room and a conversation, and has spoken in both.
    async fn new(server: &'a Tidings, player: String) -> Result<Self> {
        let create = GroupCommand {
            action: GroupAction::Create.into(),
            group: player.clone(),
            player: player.clone(),
            ..GroupCommand::default()
        };
        server.backend().room(create).await?;
        let mut actor = Self { server, player, call: Call::Post, clients: Vec::new() };
        for call in [Call::RoomMessage, Call::DirectMessage] {
            actor.call = call;
            actor.call().await?;
        }
        Ok(actor)
    }

    async fn send(&self, room: String, to: String) -> Result<()> {
        let command = ChatCommand {
            action: ChatAction::Send.into(),
            player: self.player.clone(),
            room,
            to,
            id: new_id(),
            text: new_id(),
            ..ChatCommand::default()
        };
        Ok(self.server.backend().chat(command).await.map(drop)?)
    }

    /// A new player, until they see themselves online.
    async fn connect(&mut self) -> Result<()> {
        let player = new_id();
        let token = self.server.token_with(&player, &[])?;
        let (client, _events) = Client::connect(&self.server.websocket_url(), token)?;
        let own = format!("player:{player}");
        let is_online =
            || client.topic(&own).is_some_and(|own| own.value("status", "online") == Some("true"));
        let poll = async {
            while !is_online() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(PATIENCE, poll).await.context("a player never came online")?;
        self.clients.push(client);
        Ok(())
    }
}

impl Caller for Actor<'_> {
    async fn call(&mut self) -> Result<usize> {
        let backend = self.server.backend();
        match self.call {
            Call::Post => {
                let topic = format!("bench:{}", self.player);
                backend.post(vec![Event::put(topic, new_id(), "text", new_id())]).await?;
            }
            Call::RoomMessage => self.send(self.player.clone(), String::new()).await?,
            Call::DirectMessage => self.send(String::new(), format!("{}-pal", self.player)).await?,
            Call::Connect => self.connect().await?,
            Call::NewWallet => {
                let changes = vec![WalletChange { currency: "gold".into(), amount: "1".into() }];
                let op =
                    WalletOp { id: new_id(), player: new_id(), changes, ..WalletOp::default() };
                for result in backend.apply_to_wallets(vec![op]).await? {
                    ensure!(result.status() == WalletStatus::Applied, "tidings replied {result:?}");
                }
            }
        }
        Ok(1)
    }
}

/// The rise in the database's counts during `work`, and its length in seconds.
async fn count(
    database: &Session,
    work: impl Future<Output = Result<()>>,
) -> Result<(Counts, f64)> {
    let before = Counts::of(database).await?;
    let start = Instant::now();
    work.await?;
    Ok((Counts::of(database).await?.since(before), start.elapsed().as_secs_f64()))
}
