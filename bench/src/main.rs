//! Measures Tidings beside its peers. It starts every server itself, on loopback. Linux only.

mod host;
mod install;
mod load;
mod peer;
mod process;
mod report;
mod scenario;

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    host::Host,
    peer::{Kind, Program},
    scenario::{Bench, Scenario, Sizes},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Tidings beside its peers, and fails if any subscriber ends up holding the wrong thing.
#[derive(Parser)]
struct Args {
    /// What to run [default: everything]
    scenarios: Vec<Scenario>,
    /// The servers to measure
    #[arg(long, value_delimiter = ',', default_value = "tidings,nats")]
    peers: Vec<Kind>,
    /// Runs for each server, taken in turns
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// Print one JSON object for each figure
    #[arg(long)]
    json: bool,
    /// A release build of `tidings` [default: build one]
    #[arg(long, value_name = "PATH")]
    tidings: Option<PathBuf>,
    /// A `nats-server` [default: install one with Go]
    #[arg(long, value_name = "PATH")]
    nats: Option<PathBuf>,
    /// A folder on a real disk, for data and installed peers [default: target/bench]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// A CQL database, in which keyspaces named tidings_bench* are made and dropped
    #[arg(long, value_name = "HOST:PORT")]
    cql: Option<String>,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    friends: scenario::friends::Flags,
    #[command(flatten)]
    hot_wallet: scenario::hot_wallet::Flags,
    #[command(flatten)]
    wallet_spike: scenario::wallet_spike::Flags,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut args = Args::parse();
    if args.scenarios.is_empty() {
        args.scenarios = vec![Scenario::Spread, Scenario::Memory, Scenario::FirstSubscribe];
    }
    let scratch = args.scratch.clone().unwrap_or_else(|| install::workspace().join("target/bench"));
    let host = Host::new(&scratch)?;
    let programs = programs(&args, &host)?;
    // Only now, so that builds have every core.
    host.pin_generator()?;
    let bench = Bench {
        host,
        programs,
        runs: args.runs.get(),
        sizes: args.sizes,
        cql: args.cql,
        friends: args.friends,
        hot_wallet: args.hot_wallet,
        wallet_spike: args.wallet_spike,
    };

    // Returning, rather than dying of the signal, stops the servers and removes their data.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    for scenario in args.scenarios {
        tokio::select! {
            table = bench.run(scenario) => table?.print(args.json),
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    }
    Ok(())
}

fn programs(args: &Args, host: &Host) -> Result<Vec<Program>> {
    let is_used = |&&kind: &&Kind| args.scenarios.iter().any(|scenario| scenario.uses(kind));
    let find = |&kind: &Kind| {
        let path = match kind {
            Kind::Tidings => args.tidings.clone().map_or_else(install::tidings, Ok),
            Kind::Nats => args.nats.clone().map_or_else(|| install::nats(host.scratch()), Ok),
        };
        Ok(Program { kind, path: path? })
    };
    args.peers.iter().filter(is_used).map(find).collect()
}
