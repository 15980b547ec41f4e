//! The data model, written without the code under test, and cells that are likely to collide.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tidings_proto::{Cell, Micros, Scope};

/// Expiries fall between one and this.
pub const LAST_EXPIRY: Micros = 12;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for a longer or another run.
pub fn config(cases: u32) -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

pub fn post(keys: u8) -> impl Strategy<Value = Vec<Cell>> {
    prop::collection::vec(cell(keys), 1..5)
}

fn cell(keys: u8) -> impl Strategy<Value = Cell> {
    let names = (0..keys, prop::sample::select(&["f", "g"][..]));
    let value = prop::sample::select(&["", "a", "b"][..]);
    let expiry = prop::option::weighted(0.25, 1..=LAST_EXPIRY);
    (0..40, names, value, 1..10u64, expiry).prop_map(
        |(kind, (key, field), value, ts, expires_at)| {
            let key = format!("{key:02}");
            match kind {
                0..28 => Cell { expires_at, ..Cell::put(key, field, value, ts) },
                28..33 => Cell::delete_field(key, field, ts),
                33..39 => Cell::delete_key(key, ts),
                _ => Cell::delete_topic(ts.div_ceil(2)),
            }
        },
    )
}

/// What is live after all these cells, in (key, field) order.
pub fn live(cells: &[Cell], now: Micros) -> Vec<Cell> {
    let rank = |cell: &Cell| (cell.ts, cell.value.clone(), cell.expires_at.unwrap_or(Micros::MAX));
    let mut values: Vec<_> = cells.iter().filter(|cell| !cell.delete).cloned().collect();
    values.sort_by(|a, b| (&a.key, &a.field, rank(b)).cmp(&(&b.key, &b.field, rank(a))));
    values.dedup_by(|a, b| is_same_name(a, b));
    values.retain(|value| !has_expired(value, now) && !cells.iter().any(|d| deletes(d, value)));
    values
}

/// The cells of the greatest keys, and whether there are others.
pub fn window(mut cells: Vec<Cell>, size: Option<usize>) -> (Vec<Cell>, Option<bool>) {
    let Some(size) = size else { return (cells, None) };
    let mut keys: Vec<_> = cells.iter().map(|cell| cell.key.clone()).collect();
    keys.dedup();
    let inside = &keys[keys.len().saturating_sub(size)..];
    cells.retain(|cell| inside.contains(&cell.key));
    (cells, Some(keys.len() > size))
}

pub fn deletes(deletion: &Cell, value: &Cell) -> bool {
    let is_under = match deletion.scope() {
        Scope::Field => is_same_name(deletion, value),
        Scope::Key => deletion.key == value.key,
        Scope::Topic => true,
    };
    deletion.delete && is_under && value.ts <= deletion.ts
}

pub fn has_expired(cell: &Cell, now: Micros) -> bool {
    cell.expires_at.is_some_and(|at| at <= now)
}

pub fn is_same_name(a: &Cell, b: &Cell) -> bool {
    a.key == b.key && a.field == b.field
}
