//! Each feature through each interface that offers it, by one caller who waits for each answer.

mod backend;
mod command;
mod player;
mod puppet;
mod works;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use axum::Json;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tidings_proto::{Error, json::from_value};
use tokio::{net::TcpListener, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use self::{
    backend::Http,
    command::CommandLine,
    player::Socket,
    puppet::Sdk,
    works::{Input, MARK, Proof, READ, WORKS, Work},
};
use super::{Bench, PATIENCE, wallet::new_id};
use crate::{
    peer::Tidings,
    report::{Metric, Role, Summary, Table},
};

/// Rates are raised, since one player does the work of many.
const SETTINGS: &str = "
changes.namespaces = ['feed']
counters.clicks.players = true
namespaces.save.guarded = true
proxy.connection_commands_per_minute = 1_000_000
proxy.player_commands_per_minute = 1_000_000
calls.player_calls_per_minute = 1_000_000
social.games = ['rocket']
social.login_misses_per_minute = 1_000_000
social.commands_per_minute = 1_000_000
social.messages_per_minute = 1_000_000
social.post_kib_per_minute = 1_000_000
";

const BACKUP_CELLS: usize = 500_000;

#[derive(clap::Args)]
#[group(id = "interfaces")]
pub struct Flags {
    /// The SDKs that `interfaces` builds and times, beside Rust's
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "typescript,dotnet,mono")]
    sdks: Vec<Sdk>,
    /// Only the rows of `interfaces` whose names have one of these
    #[arg(long, value_delimiter = ',', value_name = "TEXT")]
    rows: Vec<String>,
}

#[async_trait(?Send)]
trait Interface {
    /// Its name for the work's call, if it has one.
    fn call_for(&self, work: &Work) -> Option<&'static str>;

    /// Whether a token says who calls. If not, a request does.
    fn is_player(&self) -> bool {
        false
    }

    /// The request is in the protocol's JSON.
    async fn call(&mut self, call: &str, request: Value) -> Result<Timed>;
}

/// From handing a request over, in the interface's own form, until having the reply in its own form.
#[derive(Default)]
struct Timed {
    time: Duration,
    reply: String,
}

type Column = (&'static str, Box<dyn Interface>);

/// Each run's milliseconds, for each of [`sizes`].
type Times = [Vec<f64>; 3];

struct Tables {
    small: Table,
    large: Table,
    growth: Table,
}

pub async fn run(bench: &Bench) -> Result<Vec<Table>> {
    let (studio, _serving) = studio().await?;
    let server = bench.tidings_on(None, &format!("{SETTINGS}calls.url = '{studio}'")).await?;
    let mut columns = columns(bench, &server).await?;
    let names = Vec::from_iter(columns.iter().map(|column| column.0));
    let table = |setting: &str| Table::new("interfaces", setting.into(), names.clone());
    let mut tables = Tables {
        small: table("one item"),
        large: table("many items"),
        growth: table(
            "many items, over a tenth as many; past 10, time grows faster than the input",
        ),
    };
    let rows = &bench.interfaces.rows;
    let is_wanted = |name: &str| rows.is_empty() || rows.iter().any(|text| name.contains(text));
    let mut http = Http::new(&server)?;
    for work in WORKS.iter().filter(|work| is_wanted(work.name)) {
        eprintln!("{}", work.name);
        let all = measure(bench, &mut http, &mut columns, work).await.context(work.name)?;
        for (column, times) in all {
            tables.add(column, work.name, work.large, &times);
        }
    }
    if is_wanted("back up and restore") {
        let [backups, restores] = command::back_up_and_restore(bench, sizes(BACKUP_CELLS)).await?;
        tables.add(0, "back up cells", BACKUP_CELLS, &backups);
        tables.add(0, "restore cells", BACKUP_CELLS, &restores);
    }
    Ok(vec![tables.small, tables.large, tables.growth])
}

fn sizes(large: usize) -> [usize; 3] {
    [1, large / 10, large]
}

/// The command line comes first.
async fn columns(bench: &Bench, server: &Tidings) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = vec![
        ("command line", Box::new(CommandLine::new(bench, server)?)),
        ("HTTP", Box::new(Http::new(server)?)),
        ("gRPC, by the Rust SDK", Box::new(server.backend().clone())),
    ];
    for sdk in &bench.interfaces.sdks {
        columns.extend(sdk.start(server).await?);
    }
    columns.push(("player: socket, JSON", Box::new(Socket::open(server).await?)));
    columns.push(("player: Rust", Box::new(player::rust(server)?)));
    Ok(columns)
}

/// The interfaces take turns, so that a flush of the store falls on one run of each at most.
async fn measure(
    bench: &Bench,
    http: &mut Http,
    columns: &mut [Column],
    work: &Work,
) -> Result<BTreeMap<usize, Times>> {
    let mut all = BTreeMap::<_, Times>::new();
    // Run zero warms up connections and compilers.
    for run in 0..=bench.runs {
        for (column, (label, interface)) in columns.iter_mut().enumerate() {
            let Some(call) = interface.call_for(work) else { continue };
            for (items, times) in sizes(work.large).into_iter().zip(all.entry(column).or_default())
            {
                let name = new_id()[..12].to_owned();
                let player = if interface.is_player() { String::new() } else { name.clone() };
                let input = Input { name, player, items };
                let time = timeout(PATIENCE, once(http, &mut **interface, call, work, &input));
                let time = time.await.context(*label)?.context(*label)?;
                times.extend((run > 0).then_some(time.as_secs_f64() * 1e3));
            }
        }
    }
    Ok(all)
}

async fn once(
    http: &mut Http,
    interface: &mut dyn Interface,
    call: &str,
    work: &Work,
    input: &Input,
) -> Result<Duration> {
    for (route, request) in (work.setup)(input) {
        http.call(route, request).await.context("setting up")?;
    }
    let mut all = Timed::default();
    for request in (work.requests)(input) {
        let Timed { time, reply } = interface.call(call, request).await?;
        all.time += time;
        all.reply += &reply;
    }
    let found = match work.proof {
        Proof::Answered => input.items,
        Proof::Replied(text) => all.reply.matches(text).count(),
        Proof::Stored(namespace) => {
            let read = json!({ "topic": input.topic(namespace), "limit": input.items });
            http.call(READ, read).await?.reply.matches(MARK).count()
        }
    };
    ensure!(found == input.items, "{found} of {} items came through", input.items);
    Ok(all.time)
}

/// Times a call of the Rust SDK.
async fn typed<Request, Reply, Call>(
    request: Value,
    call: impl FnOnce(Request) -> Call,
) -> Result<Timed>
where
    Request: DeserializeOwned,
    Reply: Serialize,
    Call: Future<Output = Result<Reply, Error>>,
{
    let request = from_value(request)?;
    let began = Instant::now();
    let reply = call(request).await?;
    Ok(Timed { time: began.elapsed(), reply: serde_json::to_string(&reply)? })
}

/// For a new player, who may read and write any topic.
fn token(server: &Tidings) -> Result<String> {
    server.sign(json!({ "sub": new_id(), "read": ["*"], "write": ["*"] }))
}

/// The URL of a backend that answers players' calls, and its task.
async fn studio() -> Result<(String, AbortOnDropHandle<std::io::Result<()>>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let answer = async |_: String| Json(json!({ "body": MARK }));
    let serving = axum::serve(listener, axum::Router::new().fallback(answer));
    Ok((url, AbortOnDropHandle::new(tokio::spawn(serving.into_future()))))
}

impl Tables {
    fn add(&mut self, column: usize, name: &'static str, items: usize, times: &Times) {
        let [one, tenth, all] = times;
        let sized = format!("{name} ({items})").leak();
        for (table, name, times) in [(&mut self.small, name, one), (&mut self.large, &*sized, all)]
        {
            let metric = Metric::new(name, "ms", Role::Context);
            times.iter().for_each(|&time| table.add(column, metric.of(time)));
        }
        let ratio = Summary::of(all).median / Summary::of(tenth).median;
        self.growth.add(column, Metric::new(name, "times", Role::Context).of(ratio));
    }
}
