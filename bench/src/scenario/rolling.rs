//! What the load of `comeback` costs when each router is stopped in good order and started again.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::Result;
use rustix::process::Signal;
use tokio::time::sleep;

use super::{
    Bench,
    comeback::{self, READS, refreshes},
};
use crate::{
    load::{Load, Stage},
    report::{Metric, Role, Table},
};

/// It outlasts the restarts, and the joining of the last router.
const LENGTH: Duration = Duration::from_secs(40);

const STALE: Metric = Metric::new("subscriptions that turned stale", "count", Role::Context);
const STALL: Metric = Metric::new("longest delivery stall", "ms", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    let plan = comeback::plan(bench.sizes.comeback_connections);
    let setting =
        format!("{} topics with a subscriber each, {} posts/s", plan.topics, comeback::RATE);
    let mut table = Table::new("rolling", setting, vec!["cluster"]);
    for _ in bench.turns(1) {
        let cluster = bench.cluster().await?;
        let mut load = Load::subscribed(&cluster, &plan).await?;
        let before = refreshes(&cluster)?;
        let restart = async {
            sleep(comeback::RESTART_AT).await;
            let mut routers = Vec::new();
            for router in 0..3 {
                routers.push(cluster.replace_router(router, Signal::TERM).await?);
            }
            cluster.settled().await.map(|()| routers)
        };
        let stage = Stage::paced(comeback::RATE, Duration::from_secs(1), LENGTH);
        let (outcome, routers) = tokio::try_join!(load.post(&cluster, stage), restart)?;
        table.add(0, STALE.of(cluster.notices.stale.load(Relaxed) as f64));
        table.add(0, READS.of(refreshes(&cluster)? - before));
        table.add(0, STALL.of(outcome.latency.max() as f64 / 1e3));
        drop(routers);
        cluster.stop().await?;
    }
    Ok(table)
}
