//! Many topics with few subscribers each, so that hardly any two frames share a write.

use std::time::Duration;

use anyhow::Result;

use super::{Bench, PATIENCE, Sizes};
use crate::{
    load::{Load, Outcome, Plan},
    peer::Peer,
    report::{Metric, Role, Sample, Table},
};

/// With the warm-up, it outlasts the first ping that NATS sends each connection.
const SETTLE: Duration = Duration::from_secs(2);
const WARM_UP_SECONDS: usize = 2;

const CPU: Metric = Metric::new("server CPU per delivery", "µs", Role::Target(1.0));
const P50: Metric = Metric::new("latency p50", "ms", Role::Compared);
const P99: Metric = Metric::new("latency p99", "ms", Role::Compared);
const P999: Metric = Metric::new("latency p99.9", "ms", Role::Compared);
const DECODED: Metric = Metric::new("deliveries decoded", "%", Role::Context);
const SERVER_BUSY: Metric = Metric::new("server busy", "%", Role::Context);
const GENERATOR_BUSY: Metric = Metric::new("generator busy", "%", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    let Sizes { topics, connections, rate, burst, seconds, .. } = bench.sizes;
    let plan = Plan {
        topics,
        connections,
        subscriptions: 1,
        posts: rate * (WARM_UP_SECONDS + seconds),
        warm_up_posts: rate * WARM_UP_SECONDS,
        rate,
        burst,
        patience: PATIENCE,
    };
    let setting =
        format!("{topics} topics, {connections} connections, {rate} posts/s, {burst} at a time");
    let mut table = bench.table("spread", setting);
    let measure = async |peer: &dyn Peer| {
        let mut load = Load::subscribe(peer, plan.clone()).await?;
        load.idle(SETTLE).await?;
        Ok(samples(&plan, &load.post().await?))
    };
    bench.take_turns(&mut table, measure).await?;
    Ok(table)
}

fn samples(plan: &Plan, outcome: &Outcome) -> Vec<Sample> {
    let mut followers = vec![0_u64; plan.topics];
    (0..plan.connections).flat_map(|id| plan.topics_of(id)).for_each(|topic| followers[topic] += 1);
    let measured = plan.warm_up_posts..plan.posts;
    let owed: u64 = measured.map(|number| followers[plan.place_of(number).0]).sum();
    let decoded = outcome.latency.len() as f64;
    let ms = |quantile| outcome.latency.value_at_quantile(quantile) as f64 / 1e3;
    vec![
        CPU.of(outcome.server_cpu.as_secs_f64() * 1e6 / decoded),
        P50.of(ms(0.5)),
        P99.of(ms(0.99)),
        P999.of(ms(0.999)),
        DECODED.of(100.0 * decoded / owed as f64),
        SERVER_BUSY.of(100.0 * outcome.server_cpu.div_duration_f64(outcome.elapsed)),
        GENERATOR_BUSY.of(100.0 * outcome.generator_cpu.div_duration_f64(outcome.elapsed)),
    ]
}
