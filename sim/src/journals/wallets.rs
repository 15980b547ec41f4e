//! A backend's calls to one wallet.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_api::Api;
use tidings_proto::WalletHistoryRequest;

use super::{History, Journals};
use crate::{
    Check, Path,
    trace::{self, note},
    world::Phase,
};

/// Returns once faults end. Nothing is retried after that, since a repeat would publish.
pub(super) async fn call(journals: &Journals, api: &Arc<Api>, history: &Mutex<History>) {
    let (world, _calling) = (&journals.world, journals.calling.clone());
    let (player, mut retry) = (history.lock().player.clone(), None);
    while world.phase() == Phase::Faults {
        if retry.is_none() && world.dice.one_in(3) {
            let called_at = history.lock().tick();
            match api.wallet(&player).await {
                Ok(wallet) => history.lock().read(called_at, &wallet),
                Err(error) => journals.back_off(error).await,
            }
        } else {
            let roll = |below: u64| world.dice.roll(0..=below - 1);
            let op = retry.take().unwrap_or_else(|| history.lock().call(roll));
            match api.apply_to_wallets(vec![op.clone()]).await {
                Ok(mut reply) => {
                    note!("{player} {}: {:?}", op.id, reply.results);
                    history.lock().answer(&op, reply.results.remove(0));
                }
                Err(error) => {
                    retry = world.dice.one_in(2).then_some(op);
                    journals.back_off(error).await;
                }
            }
        }
        // Long rests let a fault's last write be the wallet's last.
        world.pause(0..=world.dice.pick(&[0, 100, 100, 1500])).await;
    }
}

pub(super) async fn audit(journals: &Journals, api: &Api, history: &Mutex<History>) {
    let player = history.lock().player.clone();
    let wallet = journals.insist(|| api.wallet(&player)).await;
    let (mut log, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(at) = cursor {
        let request =
            WalletHistoryRequest { player: player.clone(), cursor: at, ..Default::default() };
        let page = journals.insist(|| api.wallet_history(request.clone())).await;
        log.extend(page.entries);
        cursor = page.next;
    }
    let history = history.lock();
    if let Err(why) = history.check(&wallet, &log) {
        trace::violate(Check::Linearizable, format!("wallet:{player}: {why}"));
    }
    let [applied, refused, unanswered] = history.counts();
    trace::reach_if(refused > 0, Path::DebitRefused);
    trace::reach_if(log.len() > applied, Path::UnansweredButApplied);
    trace::reach_if(log.len() < applied + unanswered, Path::UnansweredAndNotApplied);

    let shown = journals.stored(&format!("wallet:{player}"));
    let is_true =
        |cell: &tidings_proto::Cell| wallet.balances.get(&cell.key) == cell.value.as_ref();
    if shown.len() != wallet.balances.len() || !shown.iter().all(is_true) {
        trace::violate(Check::Convergence, format!("{wallet:?} is published as {shown:?}"));
    }
}
