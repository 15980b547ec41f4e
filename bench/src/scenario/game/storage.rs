//! The bytes of the keys and values in the database, by what they are for.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::TryStreamExt;
use scylla::client::session::Session;

use crate::peer::KEYSPACE;

const CELLS: &str = "cells, but for chat's";
const MESSAGES: &str = "chat's history";
const CLAIMS: &str = "chat's claims and permits";
const HISTORY: &str = "wallets' history";
const WALLETS: &str = "wallets, with receipts";
const COUNTERS: &str = "counters, with receipts";
const BOARDS: &str = "boards, with receipts";
const OTHERS: &str = "other entities";

const KINDS: [&str; 8] = [CELLS, MESSAGES, CLAIMS, HISTORY, WALLETS, COUNTERS, BOARDS, OTHERS];

type Blob = Vec<u8>;

#[derive(Default)]
pub struct Stored(BTreeMap<&'static str, usize>);

impl Stored {
    pub async fn scan(database: &Session) -> Result<Self> {
        let mut stored = Self::default();
        let cql = format!("SELECT topic, key, field, state FROM {KEYSPACE}.cells");
        let cells = database.query_iter(cql, ()).await?;
        let mut cells = cells.rows_stream::<(String, Blob, Blob, Option<Blob>)>()?;
        while let Some((topic, key, field, state)) = cells.try_next().await? {
            let bytes = key.len() + field.len() + state.unwrap_or_default().len();
            *stored.0.entry(kind_of_cell(&topic)).or_default() += bytes;
        }
        let cql = format!("SELECT row_group, key, value FROM {KEYSPACE}.row_groups");
        let rows = database.query_iter(cql, ()).await?;
        let mut rows = rows.rows_stream::<(Blob, Blob, Option<Blob>)>()?;
        while let Some((group, key, value)) = rows.try_next().await? {
            let bytes = key.len() + value.unwrap_or_default().len();
            *stored.0.entry(kind_of_row(&group, &key)).or_default() += bytes;
        }
        Ok(stored)
    }

    pub fn by_kind(&self) -> impl Iterator<Item = (&'static str, f64)> {
        KINDS.into_iter().map(|kind| (kind, self.0.get(kind).map_or(0.0, |&bytes| bytes as f64)))
    }

    pub fn total(&self) -> f64 {
        self.0.values().sum::<usize>() as f64
    }
}

fn kind_of_cell(topic: &str) -> &'static str {
    match topic.split(':').next() {
        Some("chat") => MESSAGES,
        Some("tidings") => CLAIMS,
        _ => CELLS,
    }
}

/// It follows the layout in `router/src/entities/keys.rs`.
fn kind_of_row(group: &[u8], key: &[u8]) -> &'static str {
    let is_of =
        |kind: &&str| group.starts_with(kind.as_bytes()) || key.starts_with(kind.as_bytes());
    let is_part = group.windows(2).any(|bytes| bytes == b"\xffp");
    match ["wallet", "counter", "board", "ranking", "entrant"].into_iter().find(is_of) {
        Some("wallet") if is_part => HISTORY,
        Some("wallet") => WALLETS,
        Some("counter") => COUNTERS,
        Some(_) => BOARDS,
        None => OTHERS,
    }
}
