//! The load of `spread`, raised in steps for as long as deliveries stay prompt.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};

use super::{Bench, Sizes, spread};
use crate::{
    chart::{self, Series},
    load::{Load, Outcome, Plan, Stage},
    peer::Peer,
    report::{Metric, Role, Summary, Table},
};

/// A load is held if this share of its deliveries is decoded in this time.
const SHARE: f64 = 0.99;
const LIMIT: Duration = Duration::from_millis(50);

/// Deliveries a second in the first step, and the rise from one to the next.
const FIRST_LOAD: f64 = 15_000.0;
const RISE: f64 = 1.12;
const MOST_STEPS: i32 = 32;

/// While both cores are under half busy, the load rises by so many steps at once.
const STRIDE: i32 = 3;

const STEP: Duration = Duration::from_millis(1500);
const STEP_WARM_UP: Duration = Duration::from_millis(100);

/// It ends once one load has failed this often, so that one hiccup of the machine does not end it.
const TRIES: usize = 3;

const HELD: Metric = Metric::rate("load held", "deliveries/s", Role::Compared);
const SERVER_BUSY: Metric = Metric::new("server busy there", "%", Role::Context);
const GENERATOR_BUSY: Metric = Metric::new("generator busy there", "%", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    let Sizes { topics, connections, .. } = bench.sizes;
    let plan = Plan::even(topics, connections, 1);
    let setting = format!("{topics} topics, {connections} connections, p99 under {LIMIT:?}");
    let mut table = bench.router_table("latency", setting);
    let routers = bench.routers();
    let mut curves = vec![BTreeMap::<_, Vec<_>>::new(); routers.len()];
    for subject in bench.turns(routers.len()) {
        let peer = bench.start_router(routers[subject]).await?;
        let steps = climb(&*peer, &plan).await?;
        let best = steps.iter().rfind(|(_, outcome)| is_held(outcome));
        let (held, [server, generator]) =
            best.map_or((0, [0.0; 2]), |best| (best.0, best.1.busy()));
        for sample in [HELD.of(held as f64), SERVER_BUSY.of(server), GENERATOR_BUSY.of(generator)] {
            table.add(subject, sample);
        }
        for (load, outcome) in steps {
            curves[subject]
                .entry(load)
                .or_default()
                .push([0.5, 0.99].map(|q| outcome.millis_at(q)));
        }
    }
    let series = routers.iter().zip(curves).map(|(program, curve)| Series {
        name: program.kind.name(),
        points: curve.iter().map(|(&load, runs)| (load as f64, medians(runs))).collect(),
    });
    let (title, load) = ("Latency as the load rises", "Deliveries offered a second");
    let panels = ["Median latency, ms", "99th percentile latency, ms"];
    bench.save_chart("latency", &chart::lines(title, load, panels, &Vec::from_iter(series)))?;
    Ok(table)
}

/// Each step's deliveries a second, with the outcome of its last try.
async fn climb(peer: &dyn Peer, plan: &Plan) -> Result<Vec<(usize, Outcome)>> {
    let mut load = Load::subscribed(peer, plan).await?;
    load.idle(spread::SETTLE + spread::WARM_UP).await?;
    let mut steps = Vec::new();
    let mut step = 0;
    while step < MOST_STEPS {
        let posts = (FIRST_LOAD * RISE.powi(step)) as usize * plan.topics / plan.follows.len();
        let stage = Stage::paced(posts, STEP_WARM_UP, STEP);
        let mut outcome = load.post(peer, stage).await?;
        for _ in 1..TRIES {
            if !is_held(&outcome) {
                outcome = load.post(peer, stage).await?;
            }
        }
        let is_last = !is_held(&outcome);
        step += if outcome.busy().iter().all(|&busy| busy < 50.0) { STRIDE } else { 1 };
        steps.push((posts * plan.follows.len() / plan.topics, outcome));
        if is_last {
            return Ok(steps);
        }
    }
    bail!("every step was held, so the limit is not known")
}

fn is_held(outcome: &Outcome) -> bool {
    outcome.share_within(LIMIT) >= SHARE
}

fn medians(runs: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|nth| Summary::of(&Vec::from_iter(runs.iter().map(|run| run[nth]))).median)
}
