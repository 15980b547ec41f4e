//! What each role and the database have used.

use std::time::Instant;

use anyhow::Result;

use super::Flags;
use crate::{
    cassandra::{self, Counts},
    peer::{Cluster, Peer, Tidings},
    process::{cpu_time, resident_kib},
    report::{Metric, Role, Sample},
};

/// Totals at one moment.
pub struct Reading {
    at: Instant,
    proxies: Used,
    routers: Used,
    api: Used,
    database_seconds: f64,
    generator_seconds: f64,
    operations: Counts,
    deliveries: f64,
    replicas: f64,
    replica_bytes: f64,
    replica_updates: f64,
    entity_bytes: f64,
}

/// By all the processes of a role.
#[derive(Default)]
struct Used {
    seconds: f64,
    kib: f64,
}

impl Reading {
    pub async fn of(cluster: &Cluster<'_>) -> Result<Self> {
        let sum = |read: &dyn Fn(&Tidings) -> Result<f64>| {
            cluster.proxies().iter().map(read).sum::<Result<f64>>()
        };
        Ok(Self {
            at: Instant::now(),
            proxies: Used::by(cluster.proxies())?,
            routers: Used::by(cluster.routers())?,
            api: Used::by([cluster.api()])?,
            database_seconds: cassandra::cpu()?.as_secs_f64(),
            generator_seconds: cpu_time(std::process::id())?.as_secs_f64(),
            operations: Counts::of(&cluster.database).await?,
            deliveries: sum(&|proxy| proxy.metric("tidings_deliveries_total"))?,
            replicas: sum(&|proxy| proxy.metric("tidings_replicas"))?,
            replica_bytes: sum(&|proxy| charged(proxy, "replicas"))?,
            entity_bytes: cluster.routers().map(|it| charged(it, "journals")).sum::<Result<_>>()?,
            replica_updates: sum(&|proxy| proxy.metric("tidings_fanout_seconds_count"))?,
        })
    }
}

impl Used {
    fn by<'a>(processes: impl IntoIterator<Item = &'a Tidings>) -> Result<Self> {
        let mut used = Self::default();
        for process in processes {
            used.seconds += cpu_time(process.pid())?.as_secs_f64();
            used.kib += resident_kib(process.pid())?;
        }
        Ok(used)
    }
}

fn charged(process: &Tidings, budget: &str) -> Result<f64> {
    let gauge = |name| process.metric(&format!("tidings_budget_{name}{{budget=\"{budget}\"}}"));
    Ok(gauge("used_ratio")? * gauge("bytes")?)
}

/// `empty` is from before any player connected. The other two enclose the play.
pub fn samples(flags: Flags, empty: &Reading, before: &Reading, after: &Reading) -> Vec<Sample> {
    let seconds = (after.at - before.at).as_secs_f64();
    let rise = |of: fn(&Reading) -> f64| of(after) - of(before);
    let rate = |total: f64| total / seconds * flags.to_a_million();
    let each = |total: f64| total / flags.players as f64;
    let operations = after.operations.since(before.operations);
    let history = rise(|it| it.replica_bytes) / rise(|it| it.replica_updates);
    let ours = rise(|it| it.proxies.seconds + it.routers.seconds + it.api.seconds);
    let others = rise(|it| it.database_seconds + it.generator_seconds);
    [
        ("proxies: CPU", "cores", rate(rise(|it| it.proxies.seconds))),
        ("routers: CPU", "cores", rate(rise(|it| it.routers.seconds))),
        ("API server: CPU", "cores", rate(rise(|it| it.api.seconds))),
        ("database: CPU", "cores", rate(rise(|it| it.database_seconds))),
        ("proxies: memory", "KiB a player", each(before.proxies.kib - empty.proxies.kib)),
        ("proxies: replicas", "a player", each(before.replicas)),
        ("proxies: history", "bytes an update", history),
        ("routers: entities", "KiB a player", each(after.entity_bytes) / 1024.0),
        ("routers: memory", "MiB in all", after.routers.kib / 1024.0),
        ("API server: memory", "MiB", after.api.kib / 1024.0),
        ("deliveries", "thousands/s", rate(rise(|it| it.deliveries)) / 1e3),
        ("database: reads", "thousands/s", rate(operations.reads) / 1e3),
        ("database: writes", "thousands/s", rate(operations.writes) / 1e3),
        ("database: conditional writes", "thousands/s", rate(operations.conditional_writes) / 1e3),
        ("database: serial reads", "thousands/s", rate(operations.serial_reads) / 1e3),
        ("this machine", "cores busy", (ours + others) / seconds),
    ]
    .map(|(name, unit, value)| Metric::new(name, unit, Role::Context).of(value))
    .into()
}
