//! Posts for long enough that flushes and compactions are part of their cost.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use tidings_client::Backend;
use tokio::time::sleep_until;

use super::{
    Bench,
    write::writers::{CALLERS, DEPTH, Writer},
};
use crate::{
    load::callers::{Caller, saturate},
    peer::Peer,
    process::resident_kib,
    report::{Metric, Role, Table},
};

const CELLS: usize = 2_000_000;

/// Posts a second in the paced part.
const RATE: usize = 25_000;

/// Each part lasts this many of the other scenarios' runs.
const LENGTHS: u32 = 5;

pub async fn run(bench: &Bench) -> Result<Table> {
    let length = bench.length * LENGTHS;
    let setting =
        format!("{CELLS} cells, {length:?} flat out and then {length:?} at {RATE} posts/s");
    let mut table = Table::new("sustained", setting, vec!["Tidings"]);
    for _ in bench.turns(1) {
        let mut note =
            |name, unit, value| table.add(0, Metric::new(name, unit, Role::Context).of(value));
        let server = bench.tidings().await?;
        let mut writers = Writer::all(CELLS, async || Ok(server.backend().clone())).await?;
        try_join_all(writers.iter_mut().map(Writer::fill)).await?;
        let flat_out = saturate(&mut writers, length, server.pid()).await?;
        note("flat out", "thousands/s", flat_out.rate / 1e3);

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
