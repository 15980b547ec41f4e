//! A rising load on one wallet in a CQL database, beside one conditional write for each debit.

mod baseline;

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use scylla::client::{session::Session, session_builder::SessionBuilder};
use tidings_client::Backend;
use tokio::time::{Instant, sleep_until};

use self::baseline::Baseline;
use super::{Bench, at_least, wallet};
use crate::{
    chart::{self, Series},
    peer::{Kind, Tidings},
    report::{Metric, Role, Summary, Table},
};

/// Dropped before and after.
const KEYSPACE: &str = "tidings_bench_wallet";

const SUBJECTS: [&str; 2] = ["Tidings", "One write a debit"];

/// Every subject is offered these, with the name of the latency there.
const FIXED_RATES: [(usize, &str); 2] = [(400, "p99 at 400/s"), (2000, "p99 at 2,000/s")];

/// A subject that answers less than this share of a step's requests is saturated.
const KEEPING_UP: f64 = 0.8;

/// Requests under way to Tidings, which takes this many on a connection. More wait their turn.
const CONNECTIONS: usize = 4;
const STREAMS: usize = 1024;

#[derive(Clone, clap::Args)]
#[group(id = "wallet-spike")]
pub struct Flags {
    /// The steps of `wallet-spike`, in requests a second
    #[arg(
        long,
        value_delimiter = ',',
        value_parser = at_least(1),
        default_value = "100,200,400,700,1000,2000,4000,7000,10000,14000,20000,30000,50000"
    )]
    steps: Vec<usize>,
    /// How long each step lasts
    #[arg(long, default_value_t = 2, value_parser = at_least(1))]
    step_seconds: usize,
}

struct Step {
    offered: usize,
    rate: f64,
    p99_ms: f64,
    debits: u64,
}

pub async fn run(bench: &Bench) -> Result<Table> {
    let cql = bench.cql.as_deref().context("pass --cql HOST:PORT")?;
    let database = SessionBuilder::new().known_node(cql).build().await;
    let database = database.with_context(|| format!("no database answers at {cql}"))?;
    let runs = measure(bench, cql, &database).await;
    drop_keyspace(&database).await?;
    let runs = runs?;

    let setting = format!("one wallet, steps of {} s", bench.wallet_spike.step_seconds);
    let mut table = Table::new("wallet-spike", setting, SUBJECTS.into());
    for (subject, runs) in runs.iter().enumerate() {
        runs.iter().for_each(|steps| summarize(&mut table, subject, steps));
    }
    let point = |step: Step| (step.offered as f64, [step.rate, step.p99_ms]);
    let series = |(name, runs): (_, Vec<_>)| Series {
        name,
        points: medians(&runs).into_iter().map(point).collect(),
    };
    let series = Vec::from_iter(SUBJECTS.into_iter().zip(runs).map(series));
    let (title, load) = ("A rising load of debits on one wallet", "Requests offered a second");
    let panels = ["Debits answered a second", "99th percentile latency, ms"];
    bench.save_chart("wallet-spike", &chart::lines(title, load, panels, &series))?;
    Ok(table)
}

/// For each subject, the steps of each run.
async fn measure(bench: &Bench, cql: &str, database: &Session) -> Result<[Vec<Vec<Step>>; 2]> {
    drop_keyspace(database).await?;
    let args = ["serve", "--store", &format!("cql://{cql}/{KEYSPACE}")];
    let server = Tidings::start_with(&bench.host, bench.program(Kind::Tidings)?, &args).await?;
    let (address, key) = server.backend_port();
    let connect = |_| Backend::new(&format!("http://{address}"), key);
    let backends = (0..CONNECTIONS).map(connect).collect::<Result<Vec<_>, _>>()?;
    wallet::fill(server.backend()).await?;
    let baseline = Baseline::create(database, KEYSPACE).await?;
    let on_tidings =
        async |n: usize| wallet::debit(&backends[n % CONNECTIONS], &[wallet::new_id()]).await;

    let (flags, mut runs, mut debits) = (&bench.wallet_spike, [Vec::new(), Vec::new()], [0, 0]);
    // Run zero warms up the database.
    for run in 0..=bench.runs {
        for subject in [run % 2, 1 - run % 2] {
            eprintln!("run {run} of {}: {}", bench.runs, SUBJECTS[subject]);
            let steps = match subject {
                0 => climb(flags, CONNECTIONS * STREAMS, &on_tidings).await?,
                _ => climb(flags, 1, &async |_| baseline.debit().await).await?,
            };
            debits[subject] += steps.iter().map(|step| step.debits).sum::<u64>();
            runs[subject].extend((run > 0).then_some(steps));
        }
    }
    wallet::check(server.backend(), debits[0]).await?;
    wallet::check_cents(baseline.cents().await?, debits[1])?;
    Ok(runs)
}

/// Ends once the subject has fallen behind twice.
async fn climb(
    flags: &Flags,
    in_flight: usize,
    debit: &impl AsyncFn(usize) -> Result<()>,
) -> Result<Vec<Step>> {
    let (mut steps, mut behind) = (Vec::new(), 0);
    for &offered in &flags.steps {
        if behind < 2 || FIXED_RATES.iter().any(|&(rate, _)| rate == offered) {
            let step = offer(offered, flags.step_seconds, in_flight, debit).await?;
            eprintln!(
                "  {offered}/s offered: {:.0}/s answered, p99 {:.1} ms",
                step.rate, step.p99_ms
            );
            behind += usize::from(step.rate < KEEPING_UP * offered as f64);
            steps.push(step);
        }
    }
    Ok(steps)
}

/// Latency counts from when a request was due. Those that still wait at the end are not sent.
async fn offer(
    offered: usize,
    seconds: usize,
    in_flight: usize,
    debit: &impl AsyncFn(usize) -> Result<()>,
) -> Result<Step> {
    let (start, length) = (Instant::now(), Duration::from_secs(seconds as u64));
    let pace = async |n: usize| {
        let due = start + Duration::from_secs_f64(n as f64 / offered as f64);
        if due > Instant::now() {
            sleep_until(due).await;
        }
        (n, due)
    };
    let requests = stream::iter(0..offered * seconds).then(pace);
    let answers = requests
        .take_while(|_| ready(start.elapsed() < length))
        .map(async |(n, due)| debit(n).await.map(|()| due.elapsed()));
    let mut latencies: Vec<_> = answers.buffer_unordered(in_flight).try_collect().await?;
    let rate = latencies.len() as f64 / start.elapsed().max(length).as_secs_f64();
    latencies.sort_unstable();
    let p99 = latencies.get(latencies.len() * 99 / 100).context("no debit was sent")?;
    Ok(Step { offered, rate, p99_ms: p99.as_secs_f64() * 1e3, debits: latencies.len() as u64 })
}

fn summarize(table: &mut Table, subject: usize, steps: &[Step]) {
    let rate = steps.iter().map(|step| step.rate).fold(0.0, f64::max);
    let time = Metric::new("time at the greatest rate", "µs a debit", Role::Target(10.0));
    table.add(subject, time.of(1e6 / rate));
    table.add(subject, Metric::new("greatest rate", "1/s", Role::Context).of(rate));
    for (offered, name) in FIXED_RATES {
        if let Some(step) = steps.iter().find(|step| step.offered == offered) {
            table.add(subject, Metric::new(name, "ms", Role::Compared).of(step.p99_ms));
        }
    }
}

/// Of each step that every run reached.
fn medians(runs: &[Vec<Step>]) -> Vec<Step> {
    let middle = |&Step { offered, debits, .. }: &Step| {
        let same = runs.iter().map(|steps| steps.iter().find(|step| step.offered == offered));
        let same: Vec<_> = same.collect::<Option<_>>()?;
        let median =
            |of: fn(&&Step) -> f64| Summary::of(&Vec::from_iter(same.iter().map(of))).median;
        Some(Step { offered, debits, rate: median(|s| s.rate), p99_ms: median(|s| s.p99_ms) })
    };
    runs[0].iter().filter_map(middle).collect()
}

async fn drop_keyspace(database: &Session) -> Result<()> {
    database.query_unpaged(format!("DROP KEYSPACE IF EXISTS {KEYSPACE}"), ()).await?;
    Ok(())
}
