//! The load of `spread` with nothing gathered, beside the leanest peer and the machine's limit.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{
    Bench, Sizes,
    spread::{SETTLE, WARM_UP},
};
use crate::{
    load::{Load, Outcome, Pace, Plan, Stage},
    peer::{Kind, Peer, SendLoop, Tidings},
    process::resident_kib,
    report::{Metric, Role, Sample, Table},
};

/// Posts a second, so few that each is alone in the server.
const LONE_RATE: usize = 100;
const LONE_WARM_UP: Duration = Duration::from_millis(200);
const LONE_TIME: Duration = Duration::from_secs(3);

/// The events in a request, and the figure's name.
const CPU: [(usize, &str); 2] =
    [(10, "CPU a delivery, 10 events a request"), (1, "CPU a delivery, 1 event a request")];
const LONE_P50: Metric = Metric::new("a lone post: p50", "ms", Role::Compared);
const LONE_P99: Metric = Metric::new("a lone post: p99", "ms", Role::Compared);

/// What is asked of each kind of connection.
struct Targets {
    cpu: Role,
    memory: Metric,
}

const PLAYERS: Targets = Targets {
    cpu: Role::Target(1.0),
    memory: Metric::new("memory a player", "KiB", Role::AtMost(6.0)),
};
const BARE: Targets = Targets {
    cpu: Role::Compared,
    memory: Metric::new("memory a BARE connection", "KiB", Role::Target(1.0)),
};

struct Figures {
    cpu_micros: [f64; CPU.len()],
    lone: Outcome,
    kib_each: f64,
}

pub async fn run(bench: &Bench) -> Result<Vec<Table>> {
    let Sizes { topics, connections, rate, .. } = bench.sizes;
    let plan = Plan::even(topics, connections, 1);
    let peers = bench.among_peers(&[Kind::Bun, Kind::Nats]);
    let table = |who: &str, subjects| {
        let setting = format!("{who}, {topics} topics, {connections} connections, {rate} posts/s");
        Table::new("beside-bun", setting, subjects)
    };
    let names = Vec::from_iter(peers.iter().map(|peer| peer.kind.name()));
    let mut players = table("players", [&["Tidings"], &names[..]].concat());
    let mut bare = table("BARE", [&["Tidings"], &names[..]].concat());
    let mut limit = table("the limit", vec!["a send loop"]);
    for subject in bench.turns(3 + peers.len()) {
        let peer: Box<dyn Peer> = match subject {
            0 => Box::new(Tidings::start(&bench.host, bench.program(Kind::Tidings)?).await?),
            1 => Box::new(bench.tidings().await?.bare()),
            2 => Box::new(SendLoop::start(&bench.host).await?),
            _ => bench.start_router(peers[subject - 3]).await?,
        };
        let figures = measure(bench, &*peer, &plan).await;
        match subject {
            0 => players.add_all(0, &figures?.against(&PLAYERS)),
            1 => bare.add_all(0, &figures?.against(&BARE)),
            2 => limit.add_all(0, &figures?.against(&BARE)),
            _ => {
                let figures = figures.context(names[subject - 3])?;
                players.add_all(subject - 2, &figures.against(&PLAYERS));
                bare.add_all(subject - 2, &figures.against(&BARE));
            }
        }
    }
    Ok(vec![players, bare, limit])
}

async fn measure(bench: &Bench, peer: &dyn Peer, plan: &Plan) -> Result<Figures> {
    let empty = resident_kib(peer.pid())?;
    let mut load = Load::subscribed(peer, plan).await?;
    load.idle(SETTLE).await?;
    let mut cpu_micros = [0.0; CPU.len()];
    for ((burst, _), micros) in CPU.into_iter().zip(&mut cpu_micros) {
        let pace = Pace::Rate { per_second: bench.sizes.rate, burst };
        let stage = Stage { pace, ..Stage::paced(bench.sizes.rate, WARM_UP, bench.length) };
        let outcome = load.post_by(peer, peer.prompt_poster(burst).await?, stage).await?;
        *micros = outcome.cpu_micros_each();
    }
    let stage = Stage::paced(LONE_RATE, LONE_WARM_UP, LONE_TIME);
    let lone = load.post_by(peer, peer.prompt_poster(1).await?, stage).await?;
    let kib_each = (resident_kib(peer.pid())? - empty) / plan.follows.len() as f64;
    Ok(Figures { cpu_micros, lone, kib_each })
}

impl Figures {
    fn against(&self, targets: &Targets) -> Vec<Sample> {
        let cpu = CPU.into_iter().zip(self.cpu_micros);
        let cpu = cpu.map(|((_, name), micros)| Metric::new(name, "µs", targets.cpu).of(micros));
        let lone = [LONE_P50.of(self.lone.millis_at(0.5)), LONE_P99.of(self.lone.millis_at(0.99))];
        cpu.chain(lone).chain([targets.memory.of(self.kib_each)]).collect()
    }
}
