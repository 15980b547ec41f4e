//! The scenarios, and how their runs are interleaved.

mod comeback;
mod counters;
mod failover;
mod first_subscribe;
pub mod friends;
pub mod hot_wallet;
mod memory;
mod post_rate;
mod ranking;
mod revocation;
mod spread;
mod wallet;
pub mod wallet_spike;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;

use crate::{
    host::Host,
    peer::{Cluster, Kind, Peer, Program},
    report::{Sample, Table},
};

/// How long a server may take to catch up after the last post.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    /// CPU and latency with paced posts over many topics
    Spread,
    /// Memory for each connection, with 1 and with 50 subscriptions
    Memory,
    /// Loading a topic that was just overwritten many times, against a quiet one (Tidings only)
    FirstSubscribe,
    /// Many counters at saturation, durable and written behind (Tidings only)
    Counters,
    /// The cost of a rank on a large board, against a small one (Tidings only)
    Ranking,
    /// The greatest rate of debits from one wallet, beside Valkey
    HotWallet,
    /// A rising load on one wallet, beside one conditional write for each debit (needs --cql)
    WalletSpike,
    /// The longest delivery stall when a cluster's router is killed or frozen (needs --cql)
    Failover,
    /// How long 100,000 subscriptions take to come back on a restarted router (needs --cql)
    Comeback,
    /// A cluster's greatest post rate, beside the bare driver's (needs --cql)
    PostRate,
    /// A real friend graph connects at once, and reconnects (Tidings only; needs --graph)
    Friends,
    /// How soon unfriending, kicking, banning and a proxy's death show on another (needs --cql)
    Revocation,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Sizes {
    #[arg(long, default_value_t = 1000, value_parser = at_least(50))]
    topics: usize,
    #[arg(long, default_value_t = 10_000, value_parser = at_least(1))]
    connections: usize,
    /// Posts a second in `spread`
    #[arg(long, default_value_t = 2000, value_parser = at_least(1))]
    rate: usize,
    /// Posts in `spread` that are due at the same moment
    #[arg(long, default_value_t = 1, value_parser = at_least(1))]
    burst: usize,
    /// How long `spread` measures, after its warm-up
    #[arg(long, default_value_t = 8, value_parser = at_least(1))]
    seconds: usize,
    /// Players in `counters`
    #[arg(long, default_value_t = 600_000, value_parser = at_least(1))]
    counters: usize,
    /// Players on the large board in `ranking`
    #[arg(long, default_value_t = 1_000_000, value_parser = at_least(1))]
    ranked: usize,
    /// Posts a second in `failover`, which has twice as many topics and connections
    #[arg(long, default_value_t = 500, value_parser = at_least(1))]
    failover_rate: usize,
    /// Connections in `comeback`, each with 100 topics of its own
    #[arg(long, default_value_t = 1500, value_parser = at_least(10))]
    comeback_connections: usize,
    /// How long each turn of `post-rate` lasts
    #[arg(long, default_value_t = 3000, value_parser = at_least(1))]
    post_rate_ms: usize,
}

pub struct Bench {
    pub host: Host,
    pub programs: Vec<Program>,
    pub runs: usize,
    pub sizes: Sizes,
    pub cql: Option<String>,
    pub friends: friends::Flags,
    pub hot_wallet: hot_wallet::Flags,
    pub wallet_spike: wallet_spike::Flags,
}

impl Scenario {
    pub fn uses(self, kind: Kind) -> bool {
        matches!(self, Self::Spread | Self::Memory) || kind == Kind::Tidings
    }
}

impl Bench {
    pub async fn run(&self, scenario: Scenario) -> Result<Table> {
        match scenario {
            Scenario::Spread => spread::run(self).await.context("spread"),
            Scenario::Memory => memory::run(self).await.context("memory"),
            Scenario::FirstSubscribe => first_subscribe::run(self).await.context("first-subscribe"),
            Scenario::Counters => counters::run(self).await.context("counters"),
            Scenario::Ranking => ranking::run(self).await.context("ranking"),
            Scenario::HotWallet => hot_wallet::run(self).await.context("hot-wallet"),
            Scenario::WalletSpike => wallet_spike::run(self).await.context("wallet-spike"),
            Scenario::Failover => failover::run(self).await.context("failover"),
            Scenario::Comeback => comeback::run(self).await.context("comeback"),
            Scenario::PostRate => post_rate::run(self).await.context("post-rate"),
            Scenario::Friends => friends::run(self).await.context("friends"),
            Scenario::Revocation => revocation::run(self).await.context("revocation"),
        }
    }

    fn program(&self, kind: Kind) -> Result<&Path> {
        let program = self.programs.iter().find(|program| program.kind == kind);
        Ok(&program.context("--peers leaves out a server that this needs")?.path)
    }

    async fn cluster(&self) -> Result<Cluster<'_>> {
        let cql = self.cql.as_ref().context("it needs a database: --cql HOST:PORT")?;
        Cluster::start(&self.host, self.program(Kind::Tidings)?, cql).await
    }

    fn table(&self, scenario: &'static str, setting: String) -> Table {
        Table::new(scenario, setting, self.programs.iter().map(Program::name).collect())
    }

    /// Each run gets a new server. They take turns, and turns at going first, so that drift in
    /// the machine falls on all alike.
    async fn take_turns(
        &self,
        table: &mut Table,
        measure: impl AsyncFn(&dyn Peer) -> Result<Vec<Sample>>,
    ) -> Result<()> {
        for run in 0..self.runs {
            for turn in 0..self.programs.len() {
                let subject = (run + turn) % self.programs.len();
                let program = &self.programs[subject];
                eprintln!("run {} of {}: {}", run + 1, self.runs, program.name());
                let peer = program.start(&self.host).await.context(program.name())?;
                for sample in measure(&*peer).await.context(program.name())? {
                    table.add(subject, sample);
                }
            }
        }
        Ok(())
    }
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    (least..=1_000_000).into()
}
