//! Callers that hoard or flood, beside a bystander whom they must not harm.

mod backends;
mod bystander;
mod flood;
pub(super) mod http2;
mod loads;
mod newcomers;
mod outcome;
mod players;
mod strangers;
mod target;
mod topics;
mod watchdog;
mod wire;
mod worker;

use std::{ffi::c_long, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use self::{
    bystander::Bystander,
    flood::Flood,
    loads::Load,
    outcome::{Memory, Outcome},
    target::{Target, Transport},
    watchdog::Watchdog,
    worker::Worker,
};
use super::{Bench, PATIENCE};
use crate::{
    host::{check_open_files, give_way},
    load::Stage,
    peer::{KEYSPACE, Kind, Peer, Tidings, drop_keyspace, open_database},
    report::Table,
};

/// The server is told that it has this much, and is killed if it takes more.
const MEMORY_BYTES: u64 = 1 << 30;

/// The `--seconds` at which each load lasts as long as it says.
const FULL_LENGTH: Duration = Duration::from_secs(6);

const NEVER: c_long = -1;

const WARM_UP: Duration = Duration::from_millis(100);

/// A database is slow at first, which would raise the quiet p99.
const DATABASE_WARM_UP: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(id = "overload")]
pub struct Flags {
    /// In `overload`, only the cases whose LOAD/TRANSPORT contains one of these
    #[arg(long, value_delimiter = ',', value_name = "TEXT")]
    cases: Vec<String>,
    /// Size `overload` for a debug build, and fail if a case does on anything but speed
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy)]
struct Case {
    load: Load,
    transport: Transport,
}

/// How hard a case is run.
struct Effort {
    /// The bystander's, each second.
    posts: usize,
    warm_up: Duration,
    quiet: Duration,
    loaded: Duration,
    /// For a post to arrive, and for a newcomer to be let in.
    patience: Duration,
    /// The topics that a load subscribes to are fewer by this factor.
    shrink: usize,
}

pub async fn run(bench: &Bench) -> Result<Vec<Table>> {
    let chosen = |case: &Case| bench.overload.chooses(&case.name());
    let names = Vec::from_iter(Case::all().map(Case::name)).join("\n");
    ensure!(Case::all().any(|case| chosen(&case)), "--cases matches none of these:\n{names}");
    check_open_files(strangers::SOCKETS)?;

    // The allocator would return a load's memory later, in one long stall of the bystander's thread.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, NEVER);

    let mut tables = Vec::new();
    for load in Load::ALL {
        let cases = Vec::from_iter(Case::of(load).filter(chosen));
        if cases.is_empty() {
            continue;
        }
        if load.needs_database() && bench.cql.is_none() {
            eprintln!("LEFT OUT: {} needs a database: --cql HOST:PORT", load.name());
            continue;
        }
        let transports = cases.iter().map(|case| case.transport.name()).collect();
        let mut table = Table::new("overload", load.name().into(), transports);
        for subject in bench.turns(cases.len()) {
            let case = cases[subject];
            let outcome = case.run(bench).await.with_context(|| case.name())?;
            eprintln!("{}: {outcome}", case.name());
            outcome.samples().into_iter().for_each(|sample| table.add(subject, sample));
            if bench.overload.check {
                let faults = outcome.faults().into_iter();
                table.faults.extend(faults.map(|fault| format!("{}: {fault}", case.name())));
            }
        }
        tables.push(table);
    }
    Ok(tables)
}

impl Flags {
    fn chooses(&self, name: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|text| name.contains(text))
    }
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        Load::ALL.into_iter().flat_map(Self::of)
    }

    fn of(load: Load) -> impl Iterator<Item = Self> {
        load.transports().iter().map(move |&transport| Self { load, transport })
    }

    fn name(self) -> String {
        format!("{}/{}", self.load.name(), self.transport.name())
    }

    async fn run(self, bench: &Bench) -> Result<Outcome> {
        let Some(cql) = bench.cql.as_ref().filter(|_| self.load.needs_database()) else {
            return self.measure(bench, &["serve"]).await;
        };
        let database = open_database(cql).await?;
        let store = format!("cql://{cql}/{KEYSPACE}");
        let outcome = self.measure(bench, &["serve", "--store", &store]).await?;
        drop_keyspace(&database).await?;
        Ok(outcome)
    }

    async fn measure(self, bench: &Bench, args: &[&str]) -> Result<Outcome> {
        let Self { load, transport } = self;
        let effort = self.effort(bench);
        let program = bench.program(Kind::Tidings)?;
        let server =
            Tidings::with_memory(&bench.host, program, args, load.config(), MEMORY_BYTES).await?;
        let watchdog = Watchdog::start(server.pid(), MEMORY_BYTES)?;
        let target = Arc::new(Target::of(&server)?);
        let flood = Arc::new(Flood::new(target.clone(), transport, effort.shrink));
        let frames = load.prepare(&server, &flood).await.context("cannot prepare the load")?;
        topics::settle(&server).await?;

        let mut bystander = Bystander::join(&target, transport, effort.patience).await?;
        let quiet =
            bystander.measure(Stage::paced(effort.posts, effort.warm_up, effort.quiet)).await;
        ensure!(quiet.lost == 0, "before any load, {}", quiet.cause.unwrap_or_default());
        let before = Memory::read(&server)?;

        // A check judges no speed, and on a busy machine a load that gave way would hardly run.
        let gives_way = !bench.overload.check;
        let flooding = Worker::start({
            let flood = flood.clone();
            async move || {
                if gives_way {
                    give_way()?;
                }
                load.apply(&flood, &frames).await;
                anyhow::Ok(())
            }
        })?;
        let Effort { loaded, patience, .. } = effort;
        let mut arriving = Worker::start(async move || {
            newcomers::come(&target, transport, loaded, patience).await
        })?;
        let loaded = bystander.measure(Stage::paced(effort.posts, Duration::ZERO, loaded)).await;
        let refusals = arriving.result().await?;
        // There is none to read if the server has ended, which the watchdog reports.
        let during = Memory::read(&server).ok();
        flooding.stop()?.transpose()?;
        ensure!(flood.tally.has_opened_any(), "the load never reached the server");

        let stored_bytes = match load.written_topic() {
            Some(topic) => topics::weigh(server.backend(), &topic).await.ok(),
            None => None,
        };
        Ok(Outcome {
            life: watchdog.finish(&server)?,
            before,
            during,
            quiet,
            loaded,
            refusals,
            stored_bytes,
            load: flood.tally.samples(),
        })
    }

    fn effort(self, bench: &Bench) -> Effort {
        let loaded = self.load.length().mul_f64(bench.length.div_duration_f64(FULL_LENGTH));
        if !bench.overload.check {
            let warm_up = if self.load.needs_database() { DATABASE_WARM_UP } else { WARM_UP };
            let quiet = Duration::from_secs(1);
            let patience = Duration::from_secs(10);
            return Effort { posts: 1000, warm_up, quiet, loaded, patience, shrink: 1 };
        }
        // A debug build is slow to fill, and there is no time to fill it in every case.
        let is_first = self.transport == self.load.transports()[0];
        let loaded = if is_first { loaded } else { loaded.min(Duration::from_secs(1)) };
        Effort {
            posts: 50,
            warm_up: WARM_UP,
            quiet: WARM_UP,
            loaded,
            patience: PATIENCE,
            shrink: 8,
        }
    }
}
