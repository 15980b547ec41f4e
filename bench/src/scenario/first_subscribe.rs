//! Whether a topic's dead versions slow its first subscriber, as they slow a scan of an LSM tree.

use std::time::Instant;

use anyhow::{Result, ensure};
use tidings_client::{Client, Event};
use tokio::time::timeout;

use super::{Bench, PATIENCE};
use crate::{
    load::PAYLOAD_BYTES,
    peer::{Peer, Tidings},
    report::{Metric, Role, Summary, Table},
};

const CELLS: usize = 50;
const OVERWRITES: u64 = 1000;

/// Pairs of topics in a run. Even, since they take turns at going first.
const PAIRS: usize = 6;

const TIME: Metric = Metric::new("time to the decoded snapshot", "µs", Role::Target(1.0 / 3.0));

pub async fn run(bench: &Bench) -> Result<Table> {
    let setting = format!("{CELLS} cells, each overwritten {OVERWRITES} times");
    let mut table = Table::new("first-subscribe", setting, vec!["overwritten", "quiet"]);
    for _ in bench.turns(1) {
        let server = bench.tidings().await?;
        for (subject, times) in measure(&server).await?.iter().enumerate() {
            table.add(subject, TIME.of(Summary::of(times).median));
        }
    }
    Ok(table)
}

/// The times for overwritten topics, then those for quiet ones.
async fn measure(server: &Tidings) -> Result<[Vec<f64>; 2]> {
    let (client, _) = Client::connect_with(
        &server.websocket_url(),
        server.token(0)?,
        tidings_client::ClientOptions {
            bare: true,
            transport: tidings_client::Transport::WebSocket,
            ..Default::default()
        },
    )?;
    for pair in 0..PAIRS {
        server.backend().post(cells(&format!("quiet:{pair}"), 1)).await?;
    }
    let mut times = [Vec::new(), Vec::new()];
    for pair in 0..PAIRS {
        let topics = [(format!("hot:{pair}"), 1 + OVERWRITES), (format!("quiet:{pair}"), 1)];
        // One at a time, so that no batch or group commit can fold them together.
        for ts in 1..=topics[0].1 {
            server.backend().post(cells(&topics[0].0, ts)).await?;
        }
        // Or whichever went first would pay for waking the connection.
        timeout(PATIENCE, client.subscribe(&format!("empty:{pair}"))).await??;
        for subject in [pair % 2, 1 - pair % 2] {
            let (topic, ts) = &topics[subject];
            times[subject].push(time_subscription(&client, topic, *ts).await?);
        }
    }
    Ok(times)
}

async fn time_subscription(client: &Client, topic: &str, ts: u64) -> Result<f64> {
    let start = Instant::now();
    let copy = timeout(PATIENCE, client.subscribe(topic)).await??;
    let micros = start.elapsed().as_secs_f64() * 1e6;
    let held = copy
        .cells()
        .map(|cell| Event::put(topic, &cell.key, &cell.field, cell.value()).with_ts(cell.ts));
    ensure!(held.eq(cells(topic, ts)), "the snapshot of {topic} is not what was last posted");
    Ok(micros)
}

fn cells(topic: &str, ts: u64) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(ts);
    let cell = |key| {
        let value: String = (0..PAYLOAD_BYTES).map(|_| random.alphanumeric()).collect();
        Event::put(topic, format!("{key:02}"), "f", value).with_ts(ts)
    };
    (0..CELLS).map(cell).collect()
}
