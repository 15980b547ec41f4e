//! How long deliveries stall when a router dies or freezes under steady posts.

use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{Bench, PATIENCE};
use crate::{
    load::{Load, Plan},
    report::{Metric, Role, Table},
};

const FAULT_AT: Duration = Duration::from_secs(2);

const FAULTS: [(Signal, Metric); 2] = [
    (Signal::KILL, Metric::new("longest stall, killed (limit 1000)", "ms", Role::Context)),
    (Signal::STOP, Metric::new("longest stall, frozen (limit 3000)", "ms", Role::Context)),
];

pub async fn run(bench: &Bench) -> Result<Table> {
    let plan = plan(bench.sizes.failover_rate);
    let setting = format!("{} topics with a subscriber each, {} posts/s", plan.topics, plan.rate);
    let mut table = Table::new("failover", setting, vec!["cluster"]);
    for run in 1..=bench.runs {
        for (signal, metric) in FAULTS {
            eprintln!("run {run} of {}: {}", bench.runs, metric.name);
            let cluster = bench.cluster().await?;
            let mut load = Load::subscribe(&cluster, plan.clone()).await?;
            let (outcome, ()) = tokio::try_join!(load.post(), async {
                sleep(FAULT_AT).await;
                cluster.signal_router(signal)
            })?;
            let latency = outcome.latency;
            ensure!(latency.len() as usize == plan.posts - plan.warm_up_posts, "posts were merged");
            table.add(0, metric.of(latency.max() as f64 / 1e3));
            drop(load);
            cluster.stop().await?;
        }
    }
    Ok(table)
}

/// A cell would be overwritten after 8 s, which is longer than the run, so every late post counts.
fn plan(rate: usize) -> Plan {
    Plan {
        topics: 2 * rate,
        connections: 2 * rate,
        subscriptions: 1,
        posts: 7 * rate,
        warm_up_posts: rate,
        rate,
        burst: 1,
        patience: PATIENCE,
    }
}
