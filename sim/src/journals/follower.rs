//! A subscriber to every topic. It stays on one proxy, whose replica no move then repairs.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use prost::Message as _;
use tidings_api::{Claims, Tokens};
use tidings_proto::{
    Cell, ClientFrame, Connect, ServerFrame, Subscribe, client_frame::Command, journal_of,
    server_frame::Body,
};
use tokio::time::timeout;
use tokio_tungstenite::{
    client_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use super::Journals;
use crate::{
    Check,
    cells::show,
    cluster::TOKEN_SECRET,
    database::{Name, name_of},
    net,
    trace::{self, note},
    world::{Host, World},
};

/// A proxy that is well pings a silent client sooner than this.
const SILENCE: Duration = Duration::from_millis(2500);

pub(super) struct Follower {
    proxy: Host,
    /// Those that this connection has had a snapshot of.
    copies: BTreeMap<String, Copy>,
    /// The latest state of each cell that it has ever been shown, by topic.
    latest: BTreeMap<(String, Name), Cell>,
}

#[derive(Default)]
struct Copy {
    cells: BTreeMap<Name, Cell>,
    is_stale: bool,
}

pub(super) async fn run(journals: &Journals, follower: &Mutex<Follower>) {
    loop {
        follow(journals, follower).await;
        follower.lock().copies.clear();
        journals.world.pause(50..=300).await;
    }
}

impl Follower {
    pub fn new(proxy: Host) -> Self {
        Self { proxy, copies: BTreeMap::new(), latest: BTreeMap::new() }
    }

    pub fn holds(&self, topic: &str, stored: &[Cell]) -> Result<(), String> {
        let proxy = self.proxy;
        match self.copies.get(topic).filter(|copy| !copy.is_stale) {
            None => Err(format!("{topic} is stale or missing on {proxy}")),
            Some(copy) if copy.cells.values().eq(stored) => Ok(()),
            Some(Copy { cells, .. }) => {
                Err(format!("{topic} is {} on {proxy}, not {}", show(cells.values()), show(stored)))
            }
        }
    }

    /// `None` if the connection is over.
    fn receive(&mut self, body: Body, world: &World) -> Option<()> {
        match body {
            Body::Snapshot(snapshot) => {
                self.copies.entry(snapshot.topic.clone()).or_default().cells.clear();
                self.apply(&snapshot.topic, snapshot.cells, world);
            }
            Body::Update(update) => self.apply(&update.topic, update.cells, world),
            Body::Stale(notice) => self.copies.get_mut(&notice.topic)?.is_stale = true,
            Body::Fresh(notice) => self.copies.get_mut(&notice.topic)?.is_stale = false,
            Body::Connected(_) | Body::Subscribed(_) => {}
            Body::Reconnect(_) => return None,
            Body::Error(error) if error.is_retryable() => return None,
            other => trace::violate(Check::Protocol, format!("a follower got {other:?}")),
        }
        Some(())
    }

    fn apply(&mut self, topic: &str, cells: Vec<Cell>, world: &World) {
        note!("{} shows {topic} {}", self.proxy, show(&cells));
        let head = world.database.lock().journal_head(&journal_of(topic).unwrap_or_default());
        let copy = self.copies.get_mut(topic).expect("a snapshot comes first");
        for cell in cells {
            if cell.delete {
                copy.cells.remove(&name_of(&cell));
                continue;
            }
            let shown = || format!("{topic} {} on {}", show([&cell]), self.proxy);
            if cell.ts > head {
                trace::violate(Check::StoredBeforeSeen, format!("{} at entry {head}", shown()));
            }
            let old = self.latest.insert((topic.into(), name_of(&cell)), cell.clone());
            if let Some(old) = old.filter(|old| old.ts >= cell.ts && *old != cell) {
                trace::violate(Check::NoGoingBack, format!("{} after {}", shown(), show([&old])));
            }
            copy.cells.insert(name_of(&cell), cell);
        }
    }
}

/// Returns when the connection is over.
async fn follow(journals: &Journals, follower: &Mutex<Follower>) -> Option<()> {
    let (world, proxy) = (&journals.world, follower.lock().proxy);
    let open = async {
        let socket = net::connect(world, Host::Players, proxy).await.ok()?;
        let config = Some(WebSocketConfig::default().read_buffer_size(1024));
        let (mut socket, _) =
            client_async_with_config("ws://proxy/v1/ws", socket, config).await.ok()?;
        for (id, command) in (1..).zip(commands(&journals.topics)) {
            let frame = ClientFrame { id, command: Some(command) };
            socket.send(Message::binary(frame.encode_to_vec())).await.ok()?;
        }
        Some(socket)
    };
    let mut socket = timeout(SILENCE, open).await.ok()??;
    loop {
        if let Message::Binary(bytes) = timeout(SILENCE, socket.next()).await.ok()??.ok()? {
            trace::digest(&bytes);
            let frame = ServerFrame::decode(bytes).expect("a proxy sends frames");
            follower.lock().receive(frame.body.expect("a frame has a body"), world)?;
        }
    }
}

fn commands(topics: &[String]) -> Vec<Command> {
    let claims =
        Claims { sub: "follower".into(), exp: 2e9, read: topics.into(), ..Claims::default() };
    let token = Tokens::new(TOKEN_SECRET).expect("it is not empty").sign(&claims);
    let subscribe = |topic: &String| {
        Command::Subscribe(Subscribe { topic: topic.clone(), ..Default::default() })
    };
    [Command::Connect(Connect::bare(token))]
        .into_iter()
        .chain(topics.iter().map(subscribe))
        .collect()
}
