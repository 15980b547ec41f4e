//! What a connection adds to the server's resident memory, once it has been used.

use std::time::Duration;

use anyhow::Result;

use super::{Bench, Sizes};
use crate::{
    load::{Load, Plan, Stage},
    peer::Peer,
    process::resident_kib,
    report::{Metric, Role, Table},
};

const SETTLE: Duration = Duration::from_secs(2);

/// Subscriptions for each connection, the seconds taken to post once to every topic, and the figure.
const CASES: [(usize, usize, Metric); 2] = [
    (1, 1, Metric::new("1 subscription", "KiB a connection", Role::Target(4.0))),
    (50, 4, Metric::new("50 subscriptions", "KiB a connection", Role::Target(3.0))),
];

pub async fn run(bench: &Bench) -> Result<Table> {
    let Sizes { topics, connections, .. } = bench.sizes;
    let setting = format!("{topics} topics, {connections} connections");
    let mut table = bench.router_table("memory", setting);
    for (subscriptions, seconds, metric) in CASES {
        let plan = Plan::even(topics, connections, subscriptions);
        let posting = Duration::from_secs(seconds as u64);
        let measure = async |peer: &dyn Peer| {
            let empty = resident_kib(peer.pid())?;
            let mut load = Load::subscribed(peer, &plan).await?;
            load.post(peer, Stage::paced(topics / seconds, Duration::ZERO, posting)).await?;
            load.idle(SETTLE).await?;
            Ok(vec![metric.of((resident_kib(peer.pid())? - empty) / connections as f64)])
        };
        bench.on_routers(&mut table, measure).await?;
    }
    Ok(table)
}
