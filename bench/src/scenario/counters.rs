//! Many counters at saturation, stored before each answer and written behind.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tidings_client::{Backend, Increment, IncrementStatus};
use tokio::time::sleep;

use super::Bench;
use crate::{
    peer::{Kind, Tidings},
    report::{Metric, Role, Sample, Table},
};

const CONFIG: &str = "counters.behind.write_behind = \"1s\"";
const MODES: [&str; 2] = ["behind", "durable"];

const REQUESTS_IN_FLIGHT: usize = 8;
const BATCH: usize = 500;

/// In the `clicker` pattern, this share of the players sends nine increments in ten.
const ACTIVE_SHARE: usize = 100;

/// Longer than a flush interval and a router's report together.
const SETTLE: Duration = Duration::from_secs(2);

/// One player in this many is read back. Every answer is checked as it comes.
const CHECK_STRIDE: usize = 100;

pub async fn run(bench: &Bench) -> Result<Table> {
    let players = bench.sizes.counters;
    let setting = format!("{players} counters, {REQUESTS_IN_FLIGHT} requests of {BATCH} in flight");
    let mut table = Table::new("counters", setting, vec!["write-behind", "durable"]);
    for run in 0..bench.runs {
        for subject in [run % 2, 1 - run % 2] {
            eprintln!("run {} of {}: {}", run + 1, bench.runs, MODES[subject]);
            let server =
                Tidings::with_config(&bench.host, bench.program(Kind::Tidings)?, CONFIG).await?;
            let mut load = Load {
                backend: server.backend(),
                counter: MODES[subject],
                points: vec![0; players],
                ids: 0,
            };
            for sample in load.measure(bench.length).await? {
                table.add(subject, sample);
            }
        }
    }
    Ok(table)
}

struct Load<'a> {
    backend: &'a Backend,
    counter: &'static str,
    points: Vec<u64>,
    ids: u64,
}

impl Load<'_> {
    async fn measure(&mut self, time: Duration) -> Result<Vec<Sample>> {
        let (players, mut random) = (self.points.len(), fastrand::Rng::with_seed(1));
        self.send(0..players).await?;
        let mut before = self.writes().await?;
        let mut samples = Vec::new();
        let patterns = [
            (players, ["uniform: rate", "uniform: conditional writes", "uniform: rows written"]),
            (
                players.div_ceil(ACTIVE_SHARE),
                ["clicker: rate", "clicker: conditional writes", "clicker: rows written"],
            ),
        ];
        for (active, [rate, entries, rows]) in patterns {
            let (start, first) = (Instant::now(), self.ids);
            let pick = || {
                let among = if random.u8(..10) < 9 { active } else { players };
                random.usize(..among)
            };
            self.send(std::iter::repeat_with(pick).take_while(|_| start.elapsed() < time)).await?;
            let (seconds, sent) = (start.elapsed().as_secs_f64(), (self.ids - first) as f64);
            let after = self.writes().await?;
            let share = |written: u64| 1000.0 * written as f64 / sent;
            samples.extend([
                Metric::new(rate, "increments/s", Role::Context).of(sent / seconds),
                Metric::new(entries, "per 1,000", Role::Compared).of(share(after.0 - before.0)),
                Metric::new(rows, "per 1,000", Role::Compared).of(share(after.1 - before.1)),
            ]);
            before = after;
        }
        self.check().await?;
        Ok(samples)
    }

    async fn send(&mut self, players: impl Iterator<Item = usize>) -> Result<()> {
        let (backend, counter) = (self.backend, self.counter);
        let increment = |player: usize| {
            (self.points[player], self.ids) = (self.points[player] + 1, self.ids + 1);
            Increment {
                id: self.ids.to_string(),
                player: format!("p{player}"),
                counter: counter.into(),
                amount: 1,
            }
        };
        let batches = stream::iter(players.map(increment)).chunks(BATCH).map(Ok);
        let request = async |batch| {
            let results = backend.increment(batch).await?;
            ensure!(
                results.iter().all(|result| result.status() == IncrementStatus::Applied),
                "one was refused"
            );
            Ok(())
        };
        batches.try_for_each_concurrent(REQUESTS_IN_FLIGHT, request).await
    }

    /// Entries and rows, once all that was put off has been written.
    async fn writes(&self) -> Result<(u64, u64)> {
        sleep(SETTLE).await;
        let status = self.backend.cluster_status().await?;
        let report = status
            .routers
            .first()
            .and_then(|router| router.report.as_ref())
            .context("no report")?;
        Ok((report.journal_entries, report.journal_rows))
    }

    async fn check(&self) -> Result<()> {
        let check = async |player: usize| {
            let counters = self.backend.counters(&format!("p{player}")).await?;
            let points: u64 = counters.iter().map(|counter| counter.points).sum();
            ensure!(
                points == self.points[player],
                "p{player} has {points}, not {}",
                self.points[player]
            );
            Ok(())
        };
        let players: Vec<_> = (0..self.points.len()).step_by(CHECK_STRIDE).collect();
        for players in players.chunks(BATCH) {
            try_join_all(players.iter().copied().map(check)).await?;
        }
        Ok(())
    }
}
