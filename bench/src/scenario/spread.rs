//! Many topics with few subscribers each, so that hardly any two frames share a write.

use std::time::Duration;

use anyhow::Result;

use super::{Bench, Sizes};
use crate::{
    load::{Load, Outcome, Pace, Plan, Stage},
    peer::Peer,
    report::{Metric, Role, Sample, Table},
};

/// With the warm-up, it outlasts the first ping that NATS sends each connection.
pub const SETTLE: Duration = Duration::from_secs(2);
pub const WARM_UP: Duration = Duration::from_secs(1);

const CPU: Metric = Metric::new("CPU a delivery", "µs", Role::Compared);
const P50: Metric = Metric::new("latency p50", "ms", Role::Compared);
const P99: Metric = Metric::new("latency p99", "ms", Role::Compared);
const MERGED: Metric = Metric::new("deliveries merged away", "count", Role::Context);
const SERVER_BUSY: Metric = Metric::new("server busy", "%", Role::Context);
const GENERATOR_BUSY: Metric = Metric::new("generator busy", "%", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    let Sizes { topics, connections, rate, burst, .. } = bench.sizes;
    let plan = Plan::even(topics, connections, 1);
    let pace = Pace::Rate { per_second: rate, burst };
    let stage = Stage { pace, ..Stage::paced(rate, WARM_UP, bench.length) };
    let setting =
        format!("{topics} topics, {connections} connections, {rate} posts/s, {burst} at a time");
    let mut table = bench.router_table("spread", setting);
    let measure = async |peer: &dyn Peer| {
        let mut load = Load::subscribed(peer, &plan).await?;
        load.idle(SETTLE).await?;
        Ok(samples(&load.post(peer, stage).await?))
    };
    bench.on_routers(&mut table, measure).await?;
    Ok(table)
}

fn samples(outcome: &Outcome) -> Vec<Sample> {
    let [server, generator] = outcome.busy();
    vec![
        CPU.of(outcome.cpu_micros_each()),
        P50.of(outcome.millis_at(0.5)),
        P99.of(outcome.millis_at(0.99)),
        MERGED.of(outcome.merged as f64),
        SERVER_BUSY.of(server),
        GENERATOR_BUSY.of(generator),
    ]
}
