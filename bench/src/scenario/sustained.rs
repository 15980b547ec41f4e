//! Posts for long enough that flushes and compactions are part of their cost.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use tidings_client::Backend;
use tokio::time::sleep_until;

use super::{
    Bench,
    write::{
        CELLS, on_tidings,
        writers::{CALLERS, DEPTH, Writer},
    },
};
use crate::{
    load::callers::{Caller, Throughput, saturate},
    peer::Peer,
    process::resident_kib,
    report::{Metric, Role, Table},
};

/// Posts a second in the paced part.
const RATE: usize = 25_000;

const STEP: Duration = Duration::from_secs(1);

/// Each part lasts at least this many of the other scenarios' runs.
const LENGTHS: u32 = 5;

pub async fn run(bench: &Bench) -> Result<Table> {
    let (cells, length) = (bench.sizes.cells, bench.length * LENGTHS);
    let setting = format!(
        "{cells} cells, flat out for as many posts and at least {length:?}, and then {length:?} at {RATE} posts/s"
    );
    let mut table = Table::new("sustained", setting, vec!["Tidings"]);
    for _ in bench.turns(1) {
        let mut note =
            |name, unit, value| table.add(0, Metric::new(name, unit, Role::Context).of(value));
        let few_before = on_tidings(bench, CELLS).await?;

        let server = bench.tidings().await?;
        let mut writers = Writer::all(cells, async || Ok(server.backend().clone())).await?;
        let start = Instant::now();
        try_join_all(writers.iter_mut().map(Writer::fill)).await?;
        note("new cells", "thousands/s", cells as f64 / start.elapsed().as_secs_f64() / 1e3);

        // Fewer posts than cells could leave all the large merges for later.
        let (start, mut steps) = (Instant::now(), Vec::new());
        let posts = |steps: &[Throughput]| steps.iter().map(|step| step.operations).sum::<usize>();
        while posts(&steps) < cells || start.elapsed() < length {
            steps.push(saturate(&mut writers, STEP, server.pid()).await?);
        }
        let rate = posts(&steps) as f64 / start.elapsed().as_secs_f64();
        note("flat out", "thousands/s", rate / 1e3);
        let slowest = steps.iter().map(|step| step.rate).fold(f64::MAX, f64::min);
        note("its slowest second", "thousands/s", slowest / 1e3);
        let cpu: f64 = steps.iter().map(|step| step.cpu_micros * step.operations as f64).sum();
        note("CPU a post", "µs", cpu / posts(&steps) as f64);

        let (start, mut latency) = (Instant::now(), Histogram::<u64>::new(3)?);
        let paced = writers.iter_mut().map(|writer| pace(writer, start, length));
        for late in try_join_all(paced).await?.into_iter().flatten() {
            latency.record(late.as_micros() as u64)?;
        }
        for (name, quantile) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("worst", 1.0)] {
            note(name, "ms", latency.value_at_quantile(quantile) as f64 / 1e3);
        }
        note("server memory", "MiB", resident_kib(server.pid())? / 1024.0);
        try_join_all(writers.iter_mut().map(Writer::check)).await?;
        drop(server);

        // On both sides, since the machine's speed drifts.
        let few = (few_before.rate + on_tidings(bench, CELLS).await?.rate) / 2.0;
        note("flat out on the cells of `write`", "thousands/s", few / 1e3);
        note("share of that rate", "%", 100.0 * rate / few);
    }
    Ok(table)
}

/// Each call's time from when it was due, so that a stall is charged to all that it delays.
async fn pace(
    writer: &mut Writer<Backend>,
    start: Instant,
    length: Duration,
) -> Result<Vec<Duration>> {
    let interval = Duration::from_secs_f64((DEPTH * CALLERS) as f64 / RATE as f64);
    let (mut due, mut times) = (start, Vec::new());
    while due < start + length {
        sleep_until(due.into()).await;
        writer.call().await?;
        times.push(due.elapsed());
        due += interval;
    }
    Ok(times)
}
