//! The load of `spread` over each transport, with the Rust SDK as every subscriber.

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, stream};
use tidings_client::{Client, ClientEvent, ClientOptions, Transport};

use super::{Bench, spread};
use crate::{
    load::{Load, Plan, Stage, topic_name},
    peer::{Kind, Peer, Tidings},
    process::resident_kib,
    report::{Metric, Role, Table},
};

/// Each with whether it has TLS on TCP.
const SUBJECTS: [(&str, Transport, bool); 5] = [
    ("WebSocket", Transport::WebSocket, false),
    ("WebSocket, TLS", Transport::WebSocket, true),
    ("gRPC", Transport::Grpc, false),
    ("gRPC, TLS", Transport::Grpc, true),
    ("WebTransport", Transport::WebTransport, false),
];

const JOINING: usize = 20;

const CPU: Metric = Metric::new("CPU a delivery", "µs", Role::Context);
const MEMORY: Metric = Metric::new("memory", "KiB a connection", Role::Context);
const P99: Metric = Metric::new("latency p99", "ms", Role::Context);
const GENERATOR_BUSY: Metric = Metric::new("generator busy", "%", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    // Smaller, since the SDK costs the generator far more than its own client does.
    let [topics, connections, rate] =
        [bench.sizes.topics, bench.sizes.connections, bench.sizes.rate].map(|n| n.div_ceil(4));
    let plan = Plan::even(topics, connections, 1);
    let setting = format!("{topics} topics, {connections} connections, {rate} posts/s");
    let mut table = Table::new("transports", setting, SUBJECTS.map(|subject| subject.0).into());
    for subject in bench.turns(SUBJECTS.len()) {
        let (_, transport, has_tls) = SUBJECTS[subject];
        let program = bench.program(Kind::Tidings)?;
        let server = match has_tls {
            true => Tidings::with_tls(&bench.host, program).await?,
            false => Tidings::start(&bench.host, program).await?,
        };
        let empty = resident_kib(server.pid())?;
        let mut load = subscribe(&server, &plan, transport).await?;
        let outcome = load.post(&server, Stage::paced(rate, spread::WARM_UP, bench.length)).await?;
        table.add(subject, CPU.of(outcome.cpu_micros_each()));
        table.add(subject, MEMORY.of((resident_kib(server.pid())? - empty) / connections as f64));
        table.add(subject, P99.of(outcome.millis_at(0.99)));
        table.add(subject, GENERATOR_BUSY.of(outcome.busy()[1]));
    }
    Ok(table)
}

async fn subscribe(server: &Tidings, plan: &Plan, transport: Transport) -> Result<Load> {
    let (mut load, trust) = (Load::new(plan)?, server.trust());
    let options = ClientOptions { bare: true, transport, trust, ..ClientOptions::default() };
    let join = async |id: usize| {
        let (client, events) =
            Client::connect_with(&server.websocket_url(), server.token(id)?, options.clone())?;
        let topic = topic_name(plan.follows[id][0]);
        tokio::time::timeout(plan.patience, client.subscribe(&topic)).await??;
        anyhow::Ok((id, events))
    };
    let mut joining = stream::iter(0..plan.follows.len()).map(join).buffer_unordered(JOINING);
    while let Some(joined) = joining.next().await {
        let ((id, mut events), ledger) =
            (joined.context("a client could not join")?, load.ledger.clone());
        load.listeners.spawn(async move {
            loop {
                let result = match events.next().await {
                    Some(ClientEvent::Changed(news)) => news.set.iter().try_for_each(|cell| {
                        ledger.lock().value(id, &news.topic, &cell.key, cell.value().as_bytes())
                    }),
                    Some(ClientEvent::Connected { .. } | ClientEvent::Loaded(_)) => Ok(()),
                    other => Err(anyhow!("client {id} was told {other:?}")),
                };
                if let Err(error) = result {
                    return error;
                }
            }
        });
    }
    Ok(load)
}
