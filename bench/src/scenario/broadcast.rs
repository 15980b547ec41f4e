//! One topic with many subscribers, where posts in flight together can share a write.

use anyhow::{Result, ensure};

use super::{Bench, spread};
use crate::{
    load::{Load, Pace, Plan, Stage},
    peer::Peer,
    report::{Metric, Role, Table},
};

/// More than are ever in flight, so that no post can be merged into a later one.
const KEYS: usize = 512;

/// The posts in flight, those sent for each second that a run is to last, and the figures.
const CASES: [(usize, usize, Role, [&str; 2]); 3] = [
    (1, 30, Role::Compared, ["1 in flight", "1 in flight, by the clock"]),
    (16, 320, Role::Target(2.0), ["16 in flight", "16 in flight, by the clock"]),
    (256, 1280, Role::Target(2.0), ["256 in flight", "256 in flight, by the clock"]),
];

pub async fn run(bench: &Bench) -> Result<Table> {
    let subscribers = bench.sizes.connections.div_ceil(10);
    let plan = plan(subscribers);
    let mut table = bench.router_table("broadcast", format!("1 topic, {subscribers} subscribers"));
    let measure = async |peer: &dyn Peer| {
        let (mut load, mut samples) = (Load::subscribed(peer, &plan).await?, Vec::new());
        load.idle(spread::SETTLE).await?;
        for (in_flight, each_second, role, [by_cpu, by_clock]) in CASES {
            let posts = each_second * bench.length.as_secs() as usize;
            load.post(peer, stage(in_flight, posts / 8)).await?;
            let outcome = load.post(peer, stage(in_flight, posts)).await?;
            ensure!(outcome.merged == 0, "posts were merged");
            let thousands = outcome.latency.len() as f64 / 1e3;
            let by_cpu = Metric::rate(by_cpu, "thousands a CPU second", role);
            let by_clock = Metric::rate(by_clock, "thousands/s", Role::Compared);
            samples.push(by_cpu.of(thousands / outcome.server_cpu.as_secs_f64()));
            samples.push(by_clock.of(thousands / outcome.elapsed.as_secs_f64()));
        }
        Ok(samples)
    };
    bench.on_routers(&mut table, measure).await?;
    Ok(table)
}

pub fn plan(subscribers: usize) -> Plan {
    Plan { keys: KEYS, ..Plan::even(1, subscribers, 1) }
}

/// It has no warm-up of its own, whose posts would still be in flight when the clock starts.
pub fn stage(in_flight: usize, posts: usize) -> Stage {
    Stage { posts, warm_up_posts: 0, pace: Pace::InFlight(in_flight) }
}
