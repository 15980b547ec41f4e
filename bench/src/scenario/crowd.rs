//! A friend graph connects at once, and each player loads the state of each friend.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Instant};

use anyhow::Result;

use super::Bench;
use crate::{
    load::{Load, Plan},
    peer::{Centrifugo, Channels, Kind, Peer, Tidings, Valkey},
    process::cpu_time,
    report::{Metric, Role, Sample, Table},
};

/// A player's state, such as their status, loadout and activity.
const KEYS: usize = 3;

/// One topic in this many gets a post while the players are away.
const CHANGED_ONE_IN: usize = 100;

/// One player in this many takes part in `reconnect`. A player's bytes do not depend on the others.
const RETURNING_ONE_IN: usize = 5;

const RATE: Metric = Metric::rate("subscriptions", "thousands/s", Role::Target(2.0));
const CPU: Metric = Metric::new("CPU a subscription", "µs", Role::Compared);
const GENERATOR_BUSY: Metric = Metric::new("generator busy", "%", Role::Context);

const BYTES: Metric = Metric::new("bytes both ways", "a subscription", Role::Target(3.0));
const SENT: Metric = Metric::new("bytes from clients", "a subscription", Role::Compared);
const RECEIVED: Metric = Metric::new("bytes to clients", "a subscription", Role::Compared);
const TIME: Metric = Metric::new("until all are up to date", "s", Role::Context);

pub async fn subscribe(bench: &Bench) -> Result<Table> {
    let (plan, mut table) = plan(bench, "subscribe", 1)?;
    for subject in bench.turns(1 + bench.among_peers(&[Kind::Centrifugo]).len()) {
        let samples = if subject == 0 {
            time_first_visit(&bench.tidings().await?, &plan).await?
        } else {
            let program = bench.program(Kind::Centrifugo)?;
            let server = Centrifugo::start(&bench.host, program, Channels::MapsInMemory).await?;
            time_first_visit(&server, &plan).await?
        };
        samples.into_iter().for_each(|sample| table.add(subject, sample));
    }
    Ok(table)
}

pub async fn reconnect(bench: &Bench) -> Result<Table> {
    let ((plan, mut table), host) = (plan(bench, "reconnect", RETURNING_ONE_IN)?, &bench.host);
    for subject in bench.turns(1 + bench.among_peers(&[Kind::Centrifugo]).len()) {
        let samples = if subject == 0 {
            let restart = async |server: &mut Tidings| server.restart(host).await;
            count_second_visit(bench.tidings().await?, restart, &plan).await?
        } else {
            let valkey = Valkey::start_in_memory(host, bench.program(Kind::Valkey)?).await?;
            let channels = Channels::MapsInValkey(valkey.address());
            let server =
                Centrifugo::start(host, bench.program(Kind::Centrifugo)?, channels).await?;
            let restart = async |server: &mut Centrifugo| server.restart(host).await;
            count_second_visit(server, restart, &plan).await?
        };
        samples.into_iter().for_each(|sample| table.add(subject, sample));
    }
    Ok(table)
}

/// Players are picked evenly by their number of friends, and connect in the graph's order.
fn plan(bench: &Bench, scenario: &'static str, one_in: usize) -> Result<(Plan, Table)> {
    let graph = bench.graph()?;
    let mut players = Vec::from_iter(0..graph.friends.len());
    players.sort_by_key(|&player| graph.friends[player].len());
    let picked = BTreeSet::from_iter(players.into_iter().skip(one_in / 2).step_by(one_in));
    let setting = format!("{}; {} connect", graph.describe(), picked.len());
    let follows = picked.into_iter().map(|player| graph.friends[player].clone()).collect();
    let table = Table::new(scenario, setting, vec!["Tidings", "Centrifugo"]);
    Ok((Plan { keys: KEYS, ..Plan::of(graph.friends.len(), follows) }, table))
}

async fn fill(peer: &dyn Peer, plan: &Plan) -> Result<Load> {
    let mut load = Load::new(plan)?;
    load.store(peer, plan.topics * KEYS).await?;
    load.prepare(peer).map(|()| load)
}

async fn time_first_visit(peer: &dyn Peer, plan: &Plan) -> Result<Vec<Sample>> {
    let mut load = fill(peer, plan).await?;
    let cpu = || anyhow::Ok([cpu_time(peer.pid())?, cpu_time(std::process::id())?]);
    let (start, before) = (Instant::now(), cpu()?);
    load.join(peer, plan.follows.len()).await?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), cpu()?);
    let [server, generator] = [0, 1].map(|nth| (after[nth] - before[nth]).as_secs_f64());
    Ok(vec![
        RATE.of(subscriptions(plan) / 1e3 / seconds),
        CPU.of(server * 1e6 / subscriptions(plan)),
        GENERATOR_BUSY.of(100.0 * generator / seconds),
    ])
}

async fn count_second_visit<P: Peer>(
    mut peer: P,
    restart: impl AsyncFnOnce(&mut P) -> Result<()>,
    plan: &Plan,
) -> Result<Vec<Sample>> {
    let mut load = fill(&peer, plan).await?;
    load.join(&peer, plan.follows.len()).await?;
    load.leave().await;
    restart(&mut peer).await?;
    load.store(&peer, plan.topics.div_ceil(CHANGED_ONE_IN)).await?;
    let start = Instant::now();
    let traffic = load.join(&peer, plan.follows.len()).await?;
    let [sent, received] = [&traffic.sent, &traffic.received]
        .map(|bytes| bytes.load(Relaxed) as f64 / subscriptions(plan));
    let time = TIME.of(start.elapsed().as_secs_f64());
    Ok(vec![BYTES.of(sent + received), SENT.of(sent), RECEIVED.of(received), time])
}

fn subscriptions(plan: &Plan) -> f64 {
    plan.follows.iter().map(Vec::len).sum::<usize>() as f64
}
