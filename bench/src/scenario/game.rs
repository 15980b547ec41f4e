//! The game of docs/capacity.md on a cluster, and what a million of its players would take.

mod check;
mod costs;
mod play;
mod storage;
mod world;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::{costs::Reading, play::Game, storage::Stored, world::World};
use super::{Bench, at_least};
use crate::{
    cassandra,
    host::check_open_files,
    peer::Cluster,
    report::{Metric, Role, Table},
};

/// Only the limit on new accounts is raised, since all players share one address here.
const SETTINGS: &str = "
social = { games = ['rocket'], login_misses_per_minute = 1_000_000 }
counters.clicks.players = true
namespaces.board.read = 'everyone'
";

/// By its end, topics that players have left are let go as fast as others are loaded.
const WARM_UP: Duration = Duration::from_secs(10);
const LENGTH: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, clap::Args)]
#[group(id = "game")]
pub struct Flags {
    /// Players who are online in `game`
    #[arg(long, default_value_t = 1500, value_parser = at_least(20))]
    players: usize,
    /// How many times faster than real ones they play
    #[arg(long, default_value_t = 4, value_parser = at_least(1))]
    pace: usize,
}

struct Tables {
    costs: Table,
    storage: Table,
    latency: Table,
}

pub async fn run(bench: &Bench) -> Result<Vec<Table>> {
    let Flags { players, pace } = bench.game;
    check_open_files(2 * players)?;
    let table = |setting: &str, subjects: &[_]| Table::new("game", setting.into(), subjects.into());
    let setting = format!("{players} players at {pace} times the pace; rates are for a million");
    let mut tables = Tables {
        costs: table(&setting, &["cluster"]),
        storage: table("stored", &["KiB a player at first", "GiB a day for a million"]),
        latency: table("latency", &["p50", "p99"]),
    };
    for _ in bench.turns(1) {
        let cluster = bench.cluster_with(SETTINGS).await?;
        let measured = measure(&cluster, bench.game, &mut tables).await;
        cluster.stop().await.and(measured)?;
    }
    Ok(vec![tables.costs, tables.storage, tables.latency])
}

async fn measure(cluster: &Cluster<'_>, flags: Flags, tables: &mut Tables) -> Result<()> {
    let world = step("making the world", World::make(cluster.backend(), flags)).await?;
    let empty = Reading::of(cluster).await?;
    let game = step("connecting", Game::open(cluster, &world, flags)).await?;
    let first = step("weighing", Stored::scan(&cluster.database)).await?;
    game.play(WARM_UP).await?;
    let before = Reading::of(cluster).await?;
    let latencies = step("playing", game.play(LENGTH)).await?;
    let after = Reading::of(cluster).await?;
    step("checking", check::all(&game)).await?;
    drop(game);
    let last = step("weighing", Stored::scan(&cluster.database)).await?;
    let disk = step("flushing", cassandra::disk_bytes(&cluster.database)).await?;

    tables.costs.add_all(0, &costs::samples(flags, &empty, &before, &after));
    let ratio = Metric::new("database: its files, over the data", "times", Role::Context);
    tables.costs.add(0, ratio.of(disk / last.total()));
    let days = (WARM_UP + LENGTH).as_secs_f64() / 86_400.0;
    for ((kind, first), (_, last)) in first.by_kind().zip(last.by_kind()) {
        let metric = Metric::new(kind, "size", Role::Context);
        tables.storage.add(0, metric.of(first / 1024.0 / world.players.len() as f64));
        let growth = (last - first) * flags.to_a_million() / days;
        tables.storage.add(1, metric.of(growth / f64::from(1 << 30)));
    }
    for (habit, micros) in latencies {
        let metric = Metric::new(habit.name(), "ms", Role::Context);
        for (subject, quantile) in [0.5, 0.99].into_iter().enumerate() {
            tables.latency.add(subject, metric.of(micros.value_at_quantile(quantile) as f64 / 1e3));
        }
    }
    Ok(())
}

async fn step<T>(name: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let began = Instant::now();
    let result = work.await.context(name);
    eprintln!("{name}: {:.1?}", began.elapsed());
    result
}

impl Flags {
    /// How many real players would cause as much.
    fn traffic(self) -> f64 {
        (self.players * self.pace) as f64
    }

    fn to_a_million(self) -> f64 {
        1e6 / self.traffic()
    }
}
