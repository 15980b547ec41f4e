//! The scenarios, and how their runs are interleaved.

mod first_subscribe;
mod memory;
mod spread;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;

use crate::{
    host::Host,
    peer::{Kind, Peer, Program},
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
}

pub struct Bench {
    pub host: Host,
    pub programs: Vec<Program>,
    pub runs: usize,
    pub sizes: Sizes,
}

impl Scenario {
    pub fn uses(self, kind: Kind) -> bool {
        self != Self::FirstSubscribe || kind == Kind::Tidings
    }
}

impl Bench {
    pub async fn run(&self, scenario: Scenario) -> Result<Table> {
        match scenario {
            Scenario::Spread => spread::run(self).await.context("spread"),
            Scenario::Memory => memory::run(self).await.context("memory"),
            Scenario::FirstSubscribe => first_subscribe::run(self).await.context("first-subscribe"),
        }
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
