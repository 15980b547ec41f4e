//! The greatest rate of fsynced posts, each to a random cell, with no subscribers.

pub mod writers;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use self::writers::{CALLERS, DEPTH, Sink, Writer};
use super::Bench;
use crate::{
    load::callers::{Throughput, saturate},
    peer::{JetStream, Kind, Peer, Valkey},
    report::{Metric, Role, Table},
};

pub const CELLS: usize = 100_000;

const WARM_UP: Duration = Duration::from_secs(1);

/// Against Valkey, and against JetStream.
const RATES: [Metric; 2] = [
    Metric::rate("posts", "thousands/s", Role::Target(1.0)),
    Metric::rate("posts", "thousands/s", Role::Target(3.0)),
];
const CPU: Metric = Metric::new("CPU a post", "µs", Role::Compared);

pub async fn run(bench: &Bench) -> Result<Vec<Table>> {
    let setting = format!("{CELLS} cells, {CALLERS} callers with {DEPTH} posts in flight each");
    let table = |rival| Table::new("write", setting.clone(), vec!["Tidings", rival]);
    let mut tables = vec![table("Valkey"), table("JetStream")];
    for subject in bench.turns(3) {
        let measured = match subject {
            0 => on_tidings(bench, CELLS).await?,
            1 => on_valkey(bench, CELLS).await?,
            _ => on_jetstream(bench).await?,
        };
        for (nth, table) in tables.iter_mut().enumerate() {
            if subject == 0 || subject == 1 + nth {
                table.add(subject.min(1), RATES[nth].of(measured.rate / 1e3));
                table.add(subject.min(1), CPU.of(measured.cpu_micros));
            }
        }
    }
    Ok(tables)
}

/// The same on more cells than the embedded store keeps in memory.
pub async fn run_large(bench: &Bench) -> Result<Table> {
    let cells = 10 * CELLS;
    let mut table = Table::new("write-large", format!("{cells} cells"), vec!["Tidings", "Valkey"]);
    for subject in bench.turns(2) {
        let measured = match subject {
            0 => on_tidings(bench, cells).await?,
            _ => on_valkey(bench, cells).await?,
        };
        table.add(
            subject,
            Metric::rate("posts", "thousands/s", Role::Compared).of(measured.rate / 1e3),
        );
        table.add(subject, CPU.of(measured.cpu_micros));
    }
    Ok(table)
}

pub async fn on_tidings(bench: &Bench, cells: usize) -> Result<Throughput> {
    let server = bench.tidings().await?;
    let mut writers = Writer::all(cells, async || Ok(server.backend().clone())).await?;
    measure(&mut writers, bench.length, server.pid()).await
}

async fn on_valkey(bench: &Bench, cells: usize) -> Result<Throughput> {
    let server = Valkey::start(&bench.host, bench.program(Kind::Valkey)?).await?;
    let mut writers = Writer::all(cells, async || server.connect().await).await?;
    measure(&mut writers, bench.length, server.pid()).await
}

async fn on_jetstream(bench: &Bench) -> Result<Throughput> {
    let server = JetStream::start(&bench.host, bench.program(Kind::Nats)?).await?;
    let mut writers = Writer::all(CELLS, async || server.writer().await).await?;
    let warm_up = saturate(&mut writers, WARM_UP, server.pid()).await?;
    let measured = saturate(&mut writers, bench.length, server.pid()).await?;
    let (sent, held) = (warm_up.operations + measured.operations, server.messages().await?);
    ensure!(held == sent as u64, "the stream holds {held} of {sent} posts");
    Ok(measured)
}

pub async fn measure(
    writers: &mut [Writer<impl Sink + writers::Source>],
    length: Duration,
    server: u32,
) -> Result<Throughput> {
    try_join_all(writers.iter_mut().map(Writer::fill)).await?;
    saturate(writers, WARM_UP, server).await?;
    let measured = saturate(writers, length, server).await?;
    for writer in writers {
        writer.check().await?;
    }
    Ok(measured)
}
