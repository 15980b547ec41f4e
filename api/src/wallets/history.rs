//! A wallet's applied operations, as rows. A round writes one row to each group that it reaches.

use prost::{Message, bytes::Bytes};
use tidings_proto::{Code, Error, WalletChange, WalletEntry};
use tidings_router::Rows;
use tidings_store::{Row, RowKey, Scan, StoreError};

use super::messages::{Change, Excerpt, Order, Outcome, Record, Span};
use crate::journals::decode;

/// The operations in one group, which is read whole. The next begins a new group.
const GROUP_RECORDS: u64 = 256;

/// The records are consecutive.
pub(super) fn pack(records: Vec<Record>, rows: &mut Vec<Row>) {
    let mut records = records.into_iter();
    while let Some(first) = records.as_slice().first().map(|record| record.seq) {
        let room = (GROUP_RECORDS - first % GROUP_RECORDS) as usize;
        let row = Excerpt { records: records.by_ref().take(room).collect(), next: None };
        let key = RowKey { group: group_of(first), key: first.to_be_bytes().to_vec().into() };
        rows.push(Row { key, value: Some(row.encode_to_vec().into()), expires_at: None });
    }
}

/// Reads among the first `stored` records. One that is missing is left for `verify` to report:
/// here it may only mean that another router is ahead, and this round will be repeated.
pub(super) async fn read(span: Span, stored: u64, rows: &Rows<'_>) -> Result<Excerpt, StoreError> {
    let Span { after, descending, max_records, max_bytes } = span;
    let mut left = match (descending, after) {
        (false, _) => after.saturating_add(1)..=stored,
        (true, 0) => 1..=stored,
        (true, _) => 1..=stored.min(after - 1),
    };
    let (mut page, mut bytes, mut group) = (Excerpt::default(), 0, (None, Vec::new()));
    for count in 1.. {
        let Some(seq) = (if descending { left.next_back() } else { left.next() }) else { break };
        if group.0 != Some(seq / GROUP_RECORDS) {
            group = (Some(seq / GROUP_RECORDS), read_group(seq, rows).await?);
        }
        if let Ok(place) = group.1.binary_search_by_key(&seq, |record| record.seq) {
            bytes += group.1[place].encoded_len();
            page.records.push(group.1[place].clone());
        }
        if count >= max_records || bytes >= max_bytes as usize {
            page.next = (!left.is_empty()).then_some(seq);
            break;
        }
    }
    Ok(page)
}

pub(super) fn entry_of(record: &Record) -> Result<WalletEntry, Error> {
    let damaged = |error: StoreError| Error::new(Code::Internal, error.to_string());
    let order: Order = decode(&record.order).map_err(damaged)?;
    let outcome: Outcome = decode(&record.outcome).map_err(damaged)?;
    let text =
        |Change { currency, amount, .. }| WalletChange { currency, amount: amount.to_string() };
    Ok(WalletEntry {
        seq: record.seq,
        balances: order.name_balances(&outcome),
        id: order.id,
        reason: order.reason,
        changes: order.changes.into_iter().map(text).collect(),
        at: record.at,
        allow_overdraft: order.allow_overdraft,
    })
}

async fn read_group(seq: u64, rows: &Rows<'_>) -> Result<Vec<Record>, StoreError> {
    let scan = Scan { group: group_of(seq), limit: GROUP_RECORDS as usize, ..Scan::default() };
    let mut records = Vec::new();
    for (_, row) in rows.scan(&scan).await? {
        records.extend(decode::<Excerpt>(&row)?.records);
    }
    Ok(records)
}

fn group_of(seq: u64) -> Bytes {
    [&b"h"[..], &(seq / GROUP_RECORDS).to_be_bytes()].concat().into()
}
