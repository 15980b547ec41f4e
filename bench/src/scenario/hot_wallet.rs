//! The greatest rate of durable debits from one wallet, beside a script on Valkey.

mod tills;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use self::tills::{GrpcTill, HttpTill, ScriptTill, Till};
use super::{Bench, at_least, wallet};
use crate::{
    install,
    peer::{Kind, Peer, Tidings, Valkey},
    process::cpu_time,
    report::{Metric, Role, Table},
};

/// Debits in a batched request, and in a pipeline.
const DEPTH: usize = 64;

const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Clone, clap::Args)]
#[group(id = "hot-wallet")]
pub struct Flags {
    /// A `valkey-server` [default: install one with micromamba]
    #[arg(long, value_name = "PATH")]
    valkey: Option<PathBuf>,
    /// Debits under way in `hot-wallet`
    #[arg(long, default_value_t = 256, value_parser = at_least(1))]
    debits: usize,
    /// How long `hot-wallet` measures each server in each shape
    #[arg(long, default_value_t = 5, value_parser = at_least(1))]
    debit_seconds: usize,
}

struct Shape {
    depth: usize,
    is_http: bool,
    /// Of the time for a debit, the rate and the server's CPU.
    metrics: [&'static str; 3],
}

const SHAPES: [Shape; 3] = [
    Shape {
        depth: DEPTH,
        is_http: false,
        metrics: ["batched: time", "batched: rate", "batched: CPU"],
    },
    Shape {
        depth: 1,
        is_http: true,
        metrics: ["single, HTTP: time", "single, HTTP: rate", "single, HTTP: CPU"],
    },
    Shape {
        depth: 1,
        is_http: false,
        metrics: ["single, gRPC: time", "single, gRPC: rate", "single, gRPC: CPU"],
    },
];

struct Load {
    depth: usize,
    callers: usize,
    length: Duration,
}

struct Measured {
    /// The warm-up's too.
    debits: u64,
    rate: f64,
    cpu_micros: f64,
}

pub async fn run(bench: &Bench) -> Result<Table> {
    let Flags { debits, debit_seconds, .. } = bench.hot_wallet;
    let valkey = bench.hot_wallet.valkey.clone();
    let valkey = valkey.map_or_else(|| install::valkey(bench.host.scratch()), Ok)?;
    let setting = format!("one wallet, {debits} debits under way, fsync before each answer");
    let mut table = Table::new("hot-wallet", setting, vec!["tidings", "valkey"]);
    for run in 0..bench.runs {
        eprintln!("run {} of {}", run + 1, bench.runs);
        for Shape { depth, is_http, metrics: [time, rate, cpu] } in SHAPES {
            let (depth, length) = (depth.min(debits), Duration::from_secs(debit_seconds as u64));
            let load = Load { depth, callers: debits / depth, length };
            for subject in [run % 2, 1 - run % 2] {
                let measured = match subject {
                    0 => load.on_tidings(bench, is_http).await?,
                    _ => load.on_valkey(bench, &valkey).await?,
                };
                let time = Metric::new(time, "µs a debit", Role::Target(1.0));
                table.add(subject, time.of(1e6 / measured.rate));
                table.add(subject, Metric::new(rate, "1/s", Role::Context).of(measured.rate));
                let cpu = Metric::new(cpu, "µs a debit", Role::Compared);
                table.add(subject, cpu.of(measured.cpu_micros));
            }
        }
    }
    Ok(table)
}

impl Load {
    async fn on_tidings(&self, bench: &Bench, is_http: bool) -> Result<Measured> {
        let server = Tidings::start(&bench.host, bench.program(Kind::Tidings)?).await?;
        wallet::fill(server.backend()).await?;
        let measured = if is_http {
            let tills = try_join_all((0..self.callers).map(|_| HttpTill::open(&server))).await?;
            self.measure(tills, server.pid()).await?
        } else {
            let tills = (0..self.callers).map(|_| GrpcTill(server.backend().clone()));
            self.measure(tills.collect(), server.pid()).await?
        };
        wallet::check(server.backend(), measured.debits).await?;
        Ok(measured)
    }

    async fn on_valkey(&self, bench: &Bench, program: &Path) -> Result<Measured> {
        let server = Valkey::start(&bench.host, program).await?;
        let mut control = ScriptTill::open(&server).await?;
        control.fill().await?;
        let tills = try_join_all((0..self.callers).map(|_| ScriptTill::open(&server))).await?;
        let measured = self.measure(tills, server.pid()).await?;
        wallet::check_cents(control.cents().await?, measured.debits)?;
        Ok(measured)
    }

    async fn measure(&self, mut tills: Vec<impl Till>, pid: u32) -> Result<Measured> {
        // Sent twice and counted once, so the final balance shows that repeats are recognised.
        let repeated = [wallet::new_id()];
        tills[0].debit(&repeated).await?;
        let warm_up = self.drive(&mut tills, WARM_UP).await?;
        let (start, cpu_before) = (Instant::now(), cpu_time(pid)?);
        let debits = self.drive(&mut tills, self.length).await?;
        let (elapsed, cpu) = (start.elapsed(), cpu_time(pid)? - cpu_before);
        tills[0].debit(&repeated).await?;
        ensure!(debits > 0, "no debit was answered");
        Ok(Measured {
            debits: 1 + warm_up + debits,
            rate: debits as f64 / elapsed.as_secs_f64(),
            cpu_micros: cpu.as_secs_f64() * 1e6 / debits as f64,
        })
    }

    /// Each caller waits for its answers before it sends again. Returns the debits made.
    async fn drive(&self, tills: &mut [impl Till], length: Duration) -> Result<u64> {
        let end = Instant::now() + length;
        let callers = tills.iter_mut().map(|till| async move {
            let mut debits = 0;
            while Instant::now() < end {
                till.debit(&Vec::from_iter((0..self.depth).map(|_| wallet::new_id()))).await?;
                debits += self.depth as u64;
            }
            anyhow::Ok(debits)
        });
        Ok(try_join_all(callers).await?.into_iter().sum())
    }
}
