//! `tidings wallet`

mod audit;

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tidings_client::{Backend, WalletEntry, WalletHistoryRequest};

use self::audit::Audit;
use super::BackendFlags;
use crate::{
    config::Config,
    output::{ReaderLeft, count, print, print_all, printable},
};

#[derive(clap::Args)]
pub struct Wallet {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    backend: BackendFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print balances
    Get(Players),
    /// Print the operations that were applied, with the balances after each
    History(History),
    /// Replay the whole history and compare it with the balances; fails on any difference
    Verify(Players),
}

#[derive(clap::Args)]
struct Players {
    #[arg(required = true, value_name = "PLAYER")]
    players: Vec<String>,
}

#[derive(clap::Args)]
struct History {
    #[command(flatten)]
    of: Players,
    /// Stop after this many operations of each player
    #[arg(long, value_name = "OPERATIONS")]
    limit: Option<NonZeroU32>,
    /// Newest first
    #[arg(long)]
    descending: bool,
    /// Begin just past this operation
    #[arg(long, value_name = "SEQ")]
    start_after: Option<u64>,
}

pub async fn run(wallet: Wallet, config: &Config) -> Result<()> {
    let (backend, json) = (wallet.backend.connect(config)?, wallet.backend.json);
    match wallet.action {
        Action::Get(Players { players }) => get(&backend, &players, json).await,
        Action::History(flags) => history(&backend, &flags, json).await,
        Action::Verify(Players { players }) => verify(&backend, &players, json).await,
    }
}

async fn get(backend: &Backend, players: &[String], json: bool) -> Result<()> {
    for player in players {
        let wallet = backend.wallet(player).await?;
        if json {
            print(json_for(player, &wallet))?;
            continue;
        }
        print(format!("{}: {}", printable(player), count(wallet.seq, "operation")))?;
        for (currency, balance) in &wallet.balances {
            print(format!("  {} = {balance}", printable(currency)))?;
        }
    }
    Ok(())
}

async fn history(backend: &Backend, flags: &History, json: bool) -> Result<()> {
    for player in &flags.of.players {
        let request = WalletHistoryRequest {
            player: player.clone(),
            descending: flags.descending,
            start_after: flags.start_after.unwrap_or_default(),
            ..WalletHistoryRequest::default()
        };
        let line = |entry: &WalletEntry| match json {
            true => json_for(player, entry),
            false => printable(&format!("{player}  {}", describe(entry))).into_owned(),
        };
        let show = |entries: &[WalletEntry]| print_all(entries.iter().map(line));
        let limit = flags.limit.map_or(u64::MAX, |limit| limit.get().into());
        if each_page(backend, request, limit, show).await? == 0 && !json {
            eprintln!("{} has no operations to show", printable(player));
        }
    }
    Ok(())
}

async fn verify(backend: &Backend, players: &[String], json: bool) -> Result<()> {
    let mut differing = 0;
    for player in players {
        // The history only grows, so its first `seq` entries must give these balances.
        let wallet = backend.wallet(player).await?;
        let request = WalletHistoryRequest { player: player.clone(), ..Default::default() };
        let mut audit = Audit::default();
        each_page(backend, request, wallet.seq, |entries| {
            entries.iter().for_each(|entry| audit.replay(entry));
            Ok(())
        })
        .await?;
        let difference = audit.finish(&wallet);
        differing += u64::from(difference.is_some());
        let shown = match &difference {
            _ if json => print(json_for(
                player,
                &json!({"ok": difference.is_none(), "seq": wallet.seq.to_string(), "difference": difference}),
            )),
            Some(difference) => print(printable(&format!("{player}: DIFFERS: {difference}"))),
            None => print(printable(&format!("{player}: ok, {}", count(wallet.seq, "operation")))),
        };
        // The exit status must cover every wallet, whether or not anyone reads the lines.
        shown.or_else(|error| error.downcast::<ReaderLeft>().map(drop))?;
    }
    ensure!(differing == 0, "{} did not match the history", count(differing, "wallet"));
    Ok(())
}

/// Returns how many entries it visited.
async fn each_page(
    backend: &Backend,
    mut request: WalletHistoryRequest,
    limit: u64,
    mut visit: impl FnMut(&[WalletEntry]) -> Result<()>,
) -> Result<u64> {
    let mut visited = 0;
    while visited < limit {
        request.limit = (limit - visited).try_into().unwrap_or(u32::MAX);
        let page = backend.wallet_history(request.clone()).await?;
        visited += page.entries.len() as u64;
        visit(&page.entries)?;
        let Some(next) = page.next else { break };
        request.cursor = next;
    }
    Ok(visited)
}

fn describe(entry: &WalletEntry) -> String {
    let WalletEntry { seq, id, reason, balances, with, .. } = entry;
    let at = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_micros(entry.at));
    let mut amounts = BTreeMap::<_, String>::new();
    for change in &entry.changes {
        let sign = if change.amount.starts_with('-') { "" } else { "+" };
        *amounts.entry(&change.currency).or_default() += &format!("{sign}{} ", change.amount);
    }
    let change = |((currency, amounts), balance)| format!("{currency} {amounts}= {balance}");
    let changes: Vec<_> = amounts.into_iter().zip(balances.values()).map(change).collect();
    let overdraft = if entry.allow_overdraft { "  (overdraft allowed)" } else { "" };
    let with = if with.is_empty() { String::new() } else { format!("  with {}", with.join(", ")) };
    let changes = changes.join(", ");
    format!("#{seq}  {at}  {id}  {changes}{overdraft}{with}  {reason}").trim_end().into()
}

/// One line of JSON: the value's own fields, and the player.
fn json_for(player: &str, value: &impl serde::Serialize) -> String {
    let mut line = json!(value);
    line["player"] = player.into();
    line.to_string()
}
