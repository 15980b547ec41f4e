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

/// Each with the advantage that Tidings is to have.
const RIVALS: [(Kind, &str, f64); 2] =
    [(Kind::Valkey, "Valkey", 2.0), (Kind::Nats, "JetStream", 3.0)];

const CPU: Metric = Metric::new("CPU a post", "µs", Role::Compared);

pub async fn run(bench: &Bench) -> Result<Vec<Table>> {
    let setting = format!("{CELLS} cells, {CALLERS} callers with {DEPTH} posts in flight each");
    let rivals = Vec::from_iter(RIVALS.iter().filter(|(kind, ..)| bench.program(*kind).is_ok()));
    ensure!(!rivals.is_empty(), "it needs valkey or nats among --peers");
    let table = |rival| Table::new("write", setting.clone(), vec!["Tidings", rival]);
    let mut tables = Vec::from_iter(rivals.iter().map(|(_, name, _)| table(*name)));
    for subject in bench.turns(1 + rivals.len()) {
        let measured = match subject.checked_sub(1).map(|nth| rivals[nth].0) {
            None => on_tidings(bench, CELLS).await?,
            Some(Kind::Valkey) => on_valkey(bench, CELLS).await?,
            Some(_) => on_jetstream(bench).await?,
        };
        for (nth, table) in tables.iter_mut().enumerate() {
            if subject == 0 || subject == 1 + nth {
                let rate = Metric::rate("posts", "thousands/s", Role::Target(rivals[nth].2));
                table.add(subject.min(1), rate.of(measured.rate / 1e3));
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
