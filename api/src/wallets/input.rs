//! Checking what callers send.

use prost::bytes::Bytes;
use tidings_link::Encoder;
use tidings_proto::{Error, Limits, WalletChange, WalletHistoryRequest, WalletOp, check_name};

use super::{
    Decimal, WalletSettings, address,
    messages::{Call, Change, Order, Request, Span},
};
use crate::checks::{check_size, check_topic_id};
use crate::journals::Destination;

/// Before the player, in the name of a wallet's journal and topic.
pub(super) const PREFIX: &str = "wallet:";

/// Past any of these three, the request is refused.
const CHANGES_PER_OP: usize = 100;
const CURRENCY_BYTES: usize = 64;
const REASON_BYTES: usize = 1024;

/// The operations in a page whose request names no limit.
const DEFAULT_PAGE_OPS: u32 = 100;

pub(super) struct Checked {
    pub player: String,
    pub order: Order,
    /// Set if an amount is a number, but not one that its currency's places allow.
    pub misfit: Option<Error>,
}

pub(super) fn check_ops(
    ops: Vec<WalletOp>,
    settings: &WalletSettings,
    limits: &Limits,
) -> Result<Vec<Checked>, Error> {
    check_size("ops", ops.len(), "operations", limits.post_events)?;
    let check = |(index, op)| {
        let place = |error: Error| error.at(format_args!("ops[{index}]."));
        let checked = check_op(op, settings, limits).map_err(place)?;
        Ok(Checked { misfit: checked.misfit.map(place), ..checked })
    };
    ops.into_iter().enumerate().map(check).collect()
}

/// The wallet's topic must be a valid name too.
pub(super) fn check_player(player: &str, limits: &Limits) -> Result<(), Error> {
    check_topic_id("player", PREFIX, player, limits)
}

/// A cursor carries its own direction, and outranks `start_after`.
pub(super) fn check_span(request: &WalletHistoryRequest, limits: &Limits) -> Result<Span, Error> {
    let invalid = || Error::invalid("cursor: is not the `next` of a page");
    let (after, descending) = match request.cursor.split_at_checked(1) {
        _ if request.cursor.is_empty() => (request.start_after, request.descending),
        Some((way @ ("a" | "d"), seq)) => (seq.parse().map_err(|_| invalid())?, way == "d"),
        _ => return Err(invalid()),
    };
    let limit = if request.limit == 0 { DEFAULT_PAGE_OPS } else { request.limit };
    let (max_records, max_bytes) = (limit.min(limits.page_keys), limits.page_bytes);
    Ok(Span { after, descending, max_records, max_bytes })
}

pub(super) fn cursor(after: u64, descending: bool) -> String {
    format!("{}{after}", if descending { 'd' } else { 'a' })
}

impl Checked {
    pub fn addressed(
        &self,
        call: fn(Bytes) -> Call,
        encoder: &mut Encoder,
    ) -> (Destination, Request) {
        address(&self.player, call(encoder.encode(&self.order)))
    }
}

fn check_op(op: WalletOp, settings: &WalletSettings, limits: &Limits) -> Result<Checked, Error> {
    let WalletOp { id, player, changes: given, reason, allow_overdraft } = op;
    check_name("id", &id, limits)?;
    check_player(&player, limits)?;
    check_size("reason", reason.len(), "bytes", REASON_BYTES)?;
    check_size("changes", given.len(), "changes", CHANGES_PER_OP)?;
    if given.is_empty() {
        return Err(Error::invalid("changes: is missing or empty"));
    }
    let (mut changes, mut misfit) = (Vec::with_capacity(given.len()), None);
    for (index, change) in given.into_iter().enumerate() {
        let place = |error: Error| error.at(format_args!("changes[{index}]."));
        let mut change = check_change(change, settings, limits).map_err(place)?;
        match fit(&change) {
            Ok(amount) => change.amount = amount,
            Err(error) => misfit = misfit.or(Some(place(error))),
        }
        changes.push(change);
    }
    // So that the same changes are the same content in any order, and line up with a stored outcome.
    changes.sort_by(|a, b| a.currency.cmp(&b.currency));
    Ok(Checked { player, order: Order { id, changes, reason, allow_overdraft }, misfit })
}

fn check_change(
    WalletChange { currency, amount }: WalletChange,
    settings: &WalletSettings,
    limits: &Limits,
) -> Result<Change, Error> {
    check_size("currency", currency.len(), "bytes", CURRENCY_BYTES)?;
    check_name("currency", &currency, limits)?;
    let amount = amount.parse().map_err(|fault| Error::invalid(format!("amount: {fault}")))?;
    Ok(Change { places: settings.places_of(&currency), currency, amount })
}

fn fit(Change { currency, amount, places }: &Change) -> Result<Decimal, Error> {
    let fault = match amount.fitted(*places) {
        Some(fitted) if fitted.places() == *places => return Ok(fitted),
        Some(_) => format!("has too many decimal places; {currency:?} has {places}"),
        None => format!("has more than 36 digits, counting the {places} places of {currency:?}"),
    };
    Err(Error::invalid(format!("amount: {fault}")))
}
