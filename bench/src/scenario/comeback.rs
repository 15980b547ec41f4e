//! How long subscriptions take to come back after their router is killed and restarted at once.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::Bench;
use crate::{
    load::{Load, Plan, Stage},
    peer::Cluster,
    report::{Metric, Role, Sample, Table},
};

pub const RATE: usize = 200;
pub const RESTART_AT: Duration = Duration::from_secs(2);

const STALE: Metric = Metric::new("subscriptions on the router", "thousands", Role::Context);
const READY: Metric = Metric::new("from the kill until it is ready", "s", Role::Context);
const FRESH: Metric = Metric::new("from the kill until all are fresh", "s", Role::Context);
pub const READS: Metric = Metric::new("topics read again", "count", Role::Context);
const STALL: Metric = Metric::new("longest delivery stall", "ms", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    let plan = plan(bench.sizes.comeback_connections);
    let setting = format!("{} topics with a subscriber each, {RATE} posts/s", plan.topics);
    let mut table = Table::new("comeback", setting, vec!["cluster"]);
    for run in 1..=bench.runs {
        eprintln!("run {run} of {}", bench.runs);
        let cluster = bench.cluster().await?;
        for sample in measure(&cluster, &plan).await? {
            table.add(0, sample);
        }
        cluster.stop().await?;
    }
    Ok(table)
}

/// Each subscription has a topic of its own, and a router is an owner of two topics in three.
pub fn plan(connections: usize) -> Plan {
    Plan { patience: Duration::from_secs(180), ..Plan::even(100 * connections, connections, 100) }
}

pub fn refreshes(cluster: &Cluster) -> Result<f64> {
    cluster.proxies().iter().map(|proxy| proxy.metric("tidings_refreshes_total")).sum()
}

async fn measure(cluster: &Cluster<'_>, plan: &Plan) -> Result<[Sample; 5]> {
    let mut load = Load::subscribed(cluster, plan).await?;
    let before = refreshes(cluster)?;
    let stage = Stage::paced(RATE, Duration::from_secs(1), Duration::from_secs(14));
    let (stale, fresh) = (&cluster.notices.stale, &cluster.notices.fresh);
    let restart = async {
        sleep(RESTART_AT).await;
        ensure!(stale.load(Relaxed) == 0, "topics were stale before the restart");
        let killed = Instant::now();
        let router = cluster.replace_router(0, Signal::KILL).await?;
        let ready = killed.elapsed();
        while stale.load(Relaxed) == 0 || fresh.load(Relaxed) < stale.load(Relaxed) {
            ensure!(killed.elapsed() < plan.patience, "topics stayed stale");
            sleep(Duration::from_millis(20)).await;
        }
        Ok((ready, killed.elapsed(), fresh.load(Relaxed), router))
    };
    let (outcome, (ready, time, returned, _router)) =
        tokio::try_join!(load.post(cluster, stage), restart)?;
    load.idle(Duration::from_secs(1)).await?;
    ensure!(stale.load(Relaxed) == returned, "more topics turned stale after the clock stopped");
    Ok([
        STALE.of(returned as f64 / 1e3),
        READY.of(ready.as_secs_f64()),
        FRESH.of(time.as_secs_f64()),
        READS.of(refreshes(cluster)? - before),
        STALL.of(outcome.latency.max() as f64 / 1e3),
    ])
}
