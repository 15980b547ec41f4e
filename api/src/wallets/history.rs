//! A wallet's applied operations, as rows. A round writes one row to each group that it reaches.

use prost::{Message, bytes::Bytes};
use tidings_proto::{Code, Error, WalletChange, WalletEntry};
use tidings_router::Rows;
use tidings_store::{Row, RowKey, Scan, StoreError};

use super::messages::{Change, Excerpt, Order, Outcome, Record, Span};
use crate::journals::decode;

/// The operations in one group, which is read whole. The next begins a new group.
const GROUP_RECORDS: u64 = 256;

/// The groups that one step of an erasure deletes.
const SWEPT_GROUPS: usize = 16;

/// The records are consecutive.
pub(super) fn pack(records: Vec<Record>, erasures: u32, rows: &mut Vec<Row>) {
    let mut records = records.into_iter();
    while let Some(first) = records.as_slice().first().map(|record| record.seq) {
        let room = (GROUP_RECORDS - first % GROUP_RECORDS) as usize;
        let row = Excerpt { records: records.by_ref().take(room).collect(), next: None };
        let key =
            RowKey { group: group_of(first, erasures), key: first.to_be_bytes().to_vec().into() };
        rows.push(Row { key, value: Some(row.encode_to_vec().into()), expires_at: None });
    }
}

/// Reads among the first `stored` records. One that is missing is left for `verify` to report:
/// here it may only mean that another router is ahead, and this round will be repeated.
pub(super) async fn read(
    span: Span,
    stored: u64,
    erasures: u32,
    rows: &Rows<'_>,
) -> Result<Excerpt, StoreError> {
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
            group = (Some(seq / GROUP_RECORDS), read_group(seq, erasures, rows).await?);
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

/// Deletes the latest of the first `stored` records, and returns how many are left.
pub(super) async fn sweep(
    mut stored: u64,
    erasures: u32,
    rows: &Rows<'_>,
    deletions: &mut Vec<Row>,
) -> Result<u64, StoreError> {
    for _ in 0..SWEPT_GROUPS {
        if stored == 0 {
            break;
        }
        let scan = scan_of(stored, erasures);
        for (key, _) in rows.scan(&scan).await? {
            let key = RowKey { group: scan.group.clone(), key };
            deletions.push(Row { key, value: None, expires_at: None });
        }
        stored = (stored - stored % GROUP_RECORDS).saturating_sub(1);
    }
    Ok(stored)
}

async fn read_group(seq: u64, erasures: u32, rows: &Rows<'_>) -> Result<Vec<Record>, StoreError> {
    let scan = scan_of(seq, erasures);
    let mut records = Vec::new();
    for (_, row) in rows.scan(&scan).await? {
        records.extend(decode::<Excerpt>(&row)?.records);
    }
    Ok(records)
}

fn scan_of(seq: u64, erasures: u32) -> Scan {
    Scan { group: group_of(seq, erasures), limit: GROUP_RECORDS as usize, ..Scan::default() }
}

fn group_of(seq: u64, erasures: u32) -> Bytes {
    [&b"h"[..], &erasures.to_be_bytes(), &(seq / GROUP_RECORDS).to_be_bytes()].concat().into()
}
