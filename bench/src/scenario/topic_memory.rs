//! What a topic of one cell with one subscriber adds to the memory of proxy and router together.

use anyhow::Result;

use super::{Bench, spread::SETTLE};
use crate::{
    load::{Load, Plan},
    peer::Peer,
    process::resident_kib,
    report::{Metric, Role, Table},
};

const CONNECTIONS: usize = 1000;
const SUBSCRIPTIONS: usize = 100;
const TOPICS: usize = CONNECTIONS * SUBSCRIPTIONS;

const MEMORY: Metric = Metric::new("an unshared topic", "KiB", Role::AtMost(0.8));

pub async fn run(bench: &Bench) -> Result<Table> {
    let mut table = Table::new("topic-memory", format!("{TOPICS} topics"), vec!["Tidings"]);
    for _ in bench.turns(1) {
        let unshared = rise_kib(bench, TOPICS).await?;
        let shared = rise_kib(bench, SUBSCRIPTIONS).await?;
        table.add(0, MEMORY.of((unshared - shared) / (TOPICS - SUBSCRIPTIONS) as f64));
    }
    Ok(table)
}

/// The cells are stored first, so that the store's own copy of them is not counted.
async fn rise_kib(bench: &Bench, topics: usize) -> Result<f64> {
    let server = bench.tidings().await?;
    let mut load = Load::new(&Plan::even(topics, CONNECTIONS, SUBSCRIPTIONS))?;
    load.store(&server, topics).await?;
    tokio::time::sleep(SETTLE).await;
    let before = resident_kib(server.pid())?;
    load.prepare(&server)?;
    load.join(&server, 10).await?;
    load.idle(SETTLE).await?;
    Ok(resident_kib(server.pid())? - before)
}
