//! The one wallet that the wallet scenarios debit.

use anyhow::{Result, ensure};
use tidings_client::{Backend, WalletChange, WalletOp, WalletStatus};
use tidings_proto::WalletResult;

pub const PLAYER: &str = "hot";
pub const CURRENCY: &str = "gold";
pub const PRICE: &str = "-1.25";
pub const PRICE_CENTS: i64 = 125;
pub const OPENING_CENTS: i64 = 1_000_000_000_000;

/// Random, as callers' ids tend to be. Ids in order would be easier on a store.
pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub async fn fill(backend: &Backend) -> Result<()> {
    apply(backend, &[new_id()], &(OPENING_CENTS / 100).to_string()).await
}

pub async fn debit(backend: &Backend, ids: &[String]) -> Result<()> {
    apply(backend, ids, PRICE).await
}

/// `debits` is every one since the wallet was filled.
pub async fn check(backend: &Backend, debits: u64) -> Result<()> {
    let wallet = backend.wallet(PLAYER).await?;
    ensure!(wallet.seq == 1 + debits, "{debits} debits made {} operations", wallet.seq);
    check_cents(wallet.balances[CURRENCY].replace('.', "").parse()?, debits)
}

pub fn check_cents(cents: i64, debits: u64) -> Result<()> {
    let expected = OPENING_CENTS - PRICE_CENTS * debits.cast_signed();
    ensure!(cents == expected, "{debits} debits left {cents} cents, not {expected}");
    Ok(())
}

pub fn ops(ids: &[String], amount: &str) -> Vec<WalletOp> {
    let op = |id: &String| WalletOp {
        id: id.clone(),
        player: PLAYER.into(),
        changes: vec![WalletChange { currency: CURRENCY.into(), amount: amount.into() }],
        ..WalletOp::default()
    };
    ids.iter().map(op).collect()
}

pub fn check_applied(results: &[WalletResult], ops: usize) -> Result<()> {
    let applied = results.iter().filter(|result| result.status() == WalletStatus::Applied);
    ensure!(applied.count() == ops, "tidings replied {results:?}");
    Ok(())
}

async fn apply(backend: &Backend, ids: &[String], amount: &str) -> Result<()> {
    check_applied(&backend.apply_to_wallets(ops(ids, amount)).await?, ids.len())
}
