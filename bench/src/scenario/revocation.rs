//! How soon a change of access, and a proxy's death, show on an open connection to another proxy.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tidings_client::{
    AccountAction, AccountCommand, Client, FriendAction, Friendship, Friendships, GroupAction,
    GroupCommand,
};
use tokio::time::{sleep, timeout};

use super::Bench;
use crate::{
    peer::{Peer, Tidings},
    report::{Metric, Role, Table},
};

const ROUNDS: usize = 20;

pub async fn run(bench: &Bench) -> Result<Table> {
    let mut table = Table::new("revocation", format!("{ROUNDS} players in turn"), vec!["cluster"]);
    let mut note = |name, since: Instant| {
        table
            .add(0, Metric::new(name, "ms", Role::Context).of(since.elapsed().as_secs_f64() * 1e3));
    };
    let cluster = bench.cluster().await?;
    let (backend, [near, far]) = (cluster.backend(), cluster.proxies());
    let ann = join(near, "ann")?;
    let manage = |action: GroupAction, group: &str, other: &str| {
        let (action, group, other) = (action.into(), group.into(), other.into());
        GroupCommand { action, group, other, open: true, ..GroupCommand::default() }
    };
    let room = ann.room(manage(GroupAction::Create, "", "")).await?.group;
    let sees_ann = |client: &Client, online| {
        client.topic("player:ann").is_some_and(|ann| ann.value("status", "online") == Some(online))
    };
    let befriend = async |id: &str| {
        let friendships = vec![Friendship { a: "ann".into(), b: id.into() }];
        backend.import_friendships(Friendships { friendships }).await?;
        let friend = join(far, id)?;
        until(|| sees_ann(&friend, "true")).await.map(|()| friend)
    };
    for id in (0..ROUNDS).map(|round| format!("p{round}")) {
        let (other, chat) = (befriend(&id).await?, format!("chat:{room}"));
        other.room(manage(GroupAction::Join, &room, "")).await?;
        until(|| other.topic(&chat).is_some()).await?;

        let sent = Instant::now();
        let ended = until(|| other.topic("player:ann").is_none());
        tokio::try_join!(async { Ok(ann.friend(FriendAction::Remove, &id).await?) }, ended)?;
        note("unfriend (limit 1000)", sent);

        let (sent, kick) = (Instant::now(), ann.room(manage(GroupAction::Kick, &room, &id)));
        tokio::try_join!(async { Ok(kick.await?) }, until(|| other.topic(&chat).is_none()))?;
        note("kick (limit 1000)", sent);

        let (action, own) = (AccountAction::Ban.into(), format!("player:{id}"));
        let ban = backend.account(AccountCommand { action, player: id, ..Default::default() });
        let sent = Instant::now();
        tokio::try_join!(async { Ok(ban.await?) }, until(|| !other.is_fresh(&own)))?;
        note("ban (limit 1000)", sent);
    }
    let (friend, killed) = (befriend("last").await?, Instant::now());
    let pid = Pid::from_raw(near.pid().cast_signed()).context("the proxy has no process id")?;
    kill_process(pid, Signal::KILL)?;
    until(|| sees_ann(&friend, "false")).await?;
    note("offline after a proxy's death (limit 30000)", killed);
    cluster.stop().await?;
    Ok(table)
}

fn join(proxy: &Tidings, player: &str) -> Result<Client> {
    Ok(Client::connect(&proxy.websocket_url(), proxy.token_with(player, &[])?)?.0)
}

async fn until(is_so: impl Fn() -> bool) -> Result<()> {
    let poll = async {
        while !is_so() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(Duration::from_secs(60), poll).await.context("a change never showed")
}
