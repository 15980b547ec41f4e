//! Measures Tidings beside its peers. It starts every server itself, on loopback. Linux only.

mod bench;
mod cassandra;
mod chart;
mod graph;
mod host;
mod install;
mod load;
mod peer;
mod process;
mod report;
mod scenario;

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    bench::{Bench, Sizes, at_least},
    host::Host,
    peer::{Kind, Program, SendLoop},
    report::Style,
    scenario::Scenario,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Tidings beside its peers, and fails if any subscriber ends up holding the wrong thing.
#[derive(Parser)]
struct Args {
    /// What to run
    #[arg(default_value = "compare")]
    scenarios: Vec<Scenario>,
    /// The servers to measure
    #[arg(long, value_delimiter = ',', default_value = "tidings,bun,centrifugo,nats,valkey")]
    peers: Vec<Kind>,
    /// One short run for each server
    #[arg(long)]
    quick: bool,
    /// Runs for each server, taken in turns. With `overload` or `game` the default is 1
    #[arg(long, default_value = "3", default_value_ifs([("quick", "true", "1"), ("scenarios", "overload", "1"), ("scenarios", "game", "1")]))]
    runs: NonZeroUsize,
    /// About how long a run measures, after its warm-up
    #[arg(long, default_value = "4", default_value_if("quick", "true", "3"), value_parser = at_least(1))]
    seconds: usize,
    /// Subscribers connect as BARE, without a player's presence and automatic subscriptions
    #[arg(long)]
    bare: bool,
    /// Print one JSON object for each figure or, with `compare`, for each that has a target
    #[arg(long)]
    json: bool,
    /// Where the charts are written [default: the scratch folder]
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// Friendships, as a CSV file with a heading and two ids on each line
    /// [default: ../shared/data/friends-large.csv or, without that, a made-up graph of its size]
    #[arg(long, value_name = "PATH")]
    graph: Option<PathBuf>,
    /// A release build of `tidings` [default: build one]
    #[arg(long, value_name = "PATH")]
    tidings: Option<PathBuf>,
    /// A `bun` [default: install one with npm]
    #[arg(long, value_name = "PATH")]
    bun: Option<PathBuf>,
    /// A `centrifugo` [default: install one with Go]
    #[arg(long, value_name = "PATH")]
    centrifugo: Option<PathBuf>,
    /// A `nats-server` [default: install one with Go]
    #[arg(long, value_name = "PATH")]
    nats: Option<PathBuf>,
    /// A `valkey-server` [default: install one with micromamba]
    #[arg(long, value_name = "PATH")]
    valkey: Option<PathBuf>,
    /// A folder on a real disk, for data and installed peers [default: target/bench]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// A CQL database, in which keyspaces named tidings_bench* are made and dropped
    #[arg(long, value_name = "HOST:PORT")]
    cql: Option<String>,
    /// Be the send loop, with its addresses for clients and for posts
    #[arg(long, hide = true, value_delimiter = ',')]
    send_loop: Vec<SocketAddr>,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    game: scenario::game::Flags,
    #[command(flatten)]
    interfaces: scenario::interfaces::Flags,
    #[command(flatten)]
    overload: scenario::overload::Flags,
    #[command(flatten)]
    wallet_spike: scenario::wallet_spike::Flags,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let [clients, posts] = args.send_loop[..] {
        return SendLoop::serve(clients, posts);
    }
    let scratch = args.scratch.clone().unwrap_or_else(|| install::workspace().join("target/bench"));
    let host = Host::new(&scratch)?;
    let programs = programs(&args, &host)?;
    // Only now, so that builds have every core.
    host.pin_generator()?;
    let usual_graph = install::workspace().join("../shared/data/friends-large.csv");
    let bench = Bench {
        host,
        programs,
        runs: args.runs.get(),
        length: Duration::from_secs(args.seconds as u64),
        is_bare: args.bare,
        charts: args.charts.unwrap_or(scratch),
        graph: args.graph.or(usual_graph.exists().then_some(usual_graph)),
        sizes: args.sizes,
        cql: args.cql,
        game: args.game,
        interfaces: args.interfaces,
        overload: args.overload,
        wallet_spike: args.wallet_spike,
    };

    // Returning, rather than dying of the signal, stops the servers and removes their data.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    for scenario in args.scenarios {
        tokio::select! {
            result = run(&bench, scenario, args.json) => result?,
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    }
    Ok(())
}

async fn run(bench: &Bench, scenario: Scenario, json: bool) -> Result<()> {
    let is_comparison = scenario == Scenario::Compare;
    let style = match (json, is_comparison) {
        (false, _) => Style::Text,
        (true, false) => Style::Json,
        (true, true) => Style::JsonResults,
    };
    let mut verdicts = Vec::new();
    let mut faults = Vec::new();
    for part in scenario.parts() {
        for table in part.run(bench).await? {
            table.print(style);
            verdicts.extend(table.verdicts());
            faults.extend(table.faults);
        }
    }
    if is_comparison {
        bench.save_chart("compare", &chart::advantages(&verdicts))?;
    }
    ensure!(faults.is_empty(), "these failed:\n{}", faults.join("\n"));
    Ok(())
}

fn programs(args: &Args, host: &Host) -> Result<Vec<Program>> {
    let parts = Vec::from_iter(args.scenarios.iter().flat_map(|scenario| scenario.parts()));
    let is_used = |&&kind: &&Kind| parts.iter().any(|part| part.uses(kind));
    let find = |&kind: &Kind| {
        let scratch = host.scratch();
        let path = match kind {
            Kind::Tidings => args.tidings.clone().map_or_else(install::tidings, Ok),
            Kind::Bun => args.bun.clone().map_or_else(install::bun, Ok),
            Kind::Centrifugo => {
                args.centrifugo.clone().map_or_else(|| install::centrifugo(scratch), Ok)
            }
            Kind::Nats => args.nats.clone().map_or_else(|| install::nats(scratch), Ok),
            Kind::Valkey => args.valkey.clone().map_or_else(|| install::valkey(scratch), Ok),
        };
        Ok(Program { kind, path: std::path::absolute(path?)? })
    };
    args.peers.iter().filter(is_used).map(find).collect()
}
