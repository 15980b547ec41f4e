//! The greatest rate of durable debits from one wallet, beside a script on Valkey.

mod tills;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use self::tills::{GrpcTill, HttpTill, ScriptTill, SdkTill, Till};
use super::{Bench, overload::http2, wallet};
use crate::{
    load::callers::{Caller, Throughput, saturate},
    peer::{Kind, Peer, Valkey},
    report::{Metric, Role, Table},
};

const IN_FLIGHT: usize = 256;

/// Of an HTTP/2 connection.
const SDK_WINDOW_BYTES: u32 = 5 << 20;

const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Shape {
    /// Debits in a request, and in a pipeline.
    depth: usize,
    way: Way,
    role: Role,
    /// Of the rate and the server's CPU.
    names: [&'static str; 2],
}

#[derive(Clone, Copy)]
enum Way {
    Http,
    Grpc,
    Sdk,
}

/// Each server's fastest.
pub const BATCHED: [Shape; 1] =
    [Shape { depth: 64, way: Way::Sdk, role: Role::Target(2.0), names: ["debits", "CPU a debit"] }];

pub const SINGLE: [Shape; 3] = [
    Shape {
        depth: 1,
        way: Way::Http,
        role: Role::Target(1.0),
        names: ["HTTP", "HTTP, CPU a debit"],
    },
    Shape {
        depth: 1,
        way: Way::Grpc,
        role: Role::Target(1.0),
        names: ["gRPC", "gRPC, CPU a debit"],
    },
    Shape {
        depth: 1,
        way: Way::Sdk,
        role: Role::Compared,
        names: ["the Rust SDK", "the Rust SDK, CPU a debit"],
    },
];

struct Shopper<T> {
    till: T,
    depth: usize,
}

pub async fn run(bench: &Bench, scenario: &'static str, shapes: &[Shape]) -> Result<Table> {
    let setting = format!("one wallet, {IN_FLIGHT} debits in flight, {} a call", shapes[0].depth);
    let mut table = Table::new(scenario, setting, vec!["Tidings", "Valkey"]);
    for &shape in shapes {
        for subject in bench.turns(2) {
            let measured = match subject {
                0 => shape.on_tidings(bench).await?,
                _ => shape.on_valkey(bench).await?,
            };
            let [rate, cpu] = shape.names;
            table.add(
                subject,
                Metric::rate(rate, "thousands/s", shape.role).of(measured.rate / 1e3),
            );
            table.add(subject, Metric::new(cpu, "µs", Role::Compared).of(measured.cpu_micros));
        }
    }
    Ok(table)
}

impl Shape {
    async fn on_tidings(self, bench: &Bench) -> Result<Throughput> {
        let (server, callers) = (bench.tidings().await?, 0..IN_FLIGHT / self.depth);
        wallet::fill(server.backend()).await?;
        let (debits, measured) = match self.way {
            Way::Http => {
                let tills = try_join_all(callers.map(|_| HttpTill::open(&server))).await?;
                self.measure(tills, bench.length, server.pid()).await?
            }
            Way::Grpc => {
                let mut settings = h2::client::Builder::new();
                settings.initial_connection_window_size(SDK_WINDOW_BYTES);
                let connection =
                    http2::Connection::open_with(&settings, server.backend_port().0).await?;
                let till = GrpcTill::new(&server, connection.calls.clone())?;
                self.measure(vec![till; callers.len()], bench.length, server.pid()).await?
            }
            Way::Sdk => {
                let tills = callers.map(|_| SdkTill(server.backend().clone()));
                self.measure(tills.collect(), bench.length, server.pid()).await?
            }
        };
        wallet::check(server.backend(), debits).await.map(|()| measured)
    }

    async fn on_valkey(self, bench: &Bench) -> Result<Throughput> {
        let server = Valkey::start(&bench.host, bench.program(Kind::Valkey)?).await?;
        let mut control = ScriptTill::open(&server).await?;
        control.fill().await?;
        let tills = (0..IN_FLIGHT / self.depth).map(|_| ScriptTill::open(&server));
        let tills = try_join_all(tills).await?;
        let (debits, measured) = self.measure(tills, bench.length, server.pid()).await?;
        wallet::check_cents(control.cents().await?, debits).map(|()| measured)
    }

    /// Also returns every debit made, the warm-up's too.
    async fn measure(
        self,
        tills: Vec<impl Till>,
        length: Duration,
        server: u32,
    ) -> Result<(u64, Throughput)> {
        let mut shoppers =
            Vec::from_iter(tills.into_iter().map(|till| Shopper { till, depth: self.depth }));
        // Sent twice and counted once, so the final balance shows that repeats are recognised.
        let repeated = [wallet::new_id()];
        shoppers[0].till.debit(&repeated).await?;
        let warm_up = saturate(&mut shoppers, WARM_UP, server).await?;
        let measured = saturate(&mut shoppers, length, server).await?;
        shoppers[0].till.debit(&repeated).await?;
        Ok(((1 + warm_up.operations + measured.operations) as u64, measured))
    }
}

impl<T: Till> Caller for Shopper<T> {
    async fn call(&mut self) -> Result<usize> {
        let ids = Vec::from_iter((0..self.depth).map(|_| wallet::new_id()));
        self.till.debit(&ids).await.map(|()| self.depth)
    }
}
