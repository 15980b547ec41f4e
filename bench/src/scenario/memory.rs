//! What a connection adds to the server's resident memory, before and after it has been used.

use std::time::Duration;

use anyhow::Result;

use super::{Bench, PATIENCE, Sizes};
use crate::{
    load::{Load, Plan},
    peer::Peer,
    process::resident_kib,
    report::{Metric, Role, Table},
};

const SETTLE: Duration = Duration::from_secs(2);

/// How long it takes to post once to every topic.
const POSTING_SECONDS: usize = 4;

const CASES: [(usize, [&str; 2]); 2] = [
    (1, ["1 subscription, idle", "1 subscription, after posts"]),
    (50, ["50 subscriptions, idle", "50 subscriptions, after posts"]),
];

pub async fn run(bench: &Bench) -> Result<Table> {
    let Sizes { topics, connections, .. } = bench.sizes;
    let mut table = bench.table("memory", format!("{topics} topics, {connections} connections"));
    for (subscriptions, names) in CASES {
        let [idle, used] = names.map(|name| Metric::new(name, "KiB each", Role::Target(2.0)));
        let plan = Plan {
            topics,
            connections,
            subscriptions,
            posts: topics,
            warm_up_posts: 0,
            rate: topics / POSTING_SECONDS,
            burst: 1,
            patience: PATIENCE,
        };
        let measure = async |peer: &dyn Peer| {
            let empty = resident_kib(peer.pid())?;
            let each = || anyhow::Ok((resident_kib(peer.pid())? - empty) / connections as f64);
            let mut load = Load::subscribe(peer, plan.clone()).await?;
            load.idle(SETTLE).await?;
            let before = each()?;
            load.post().await?;
            load.idle(SETTLE).await?;
            Ok(vec![idle.of(before), used.of(each()?)])
        };
        bench.take_turns(&mut table, measure).await?;
    }
    Ok(table)
}
