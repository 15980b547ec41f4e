//! Cells and the merge rule.
//!
//! A [`Cell`] is one of three things: a value, a deletion (`delete`, with a scope), or the marker
//! of a value that expired (neither `value` nor `delete`).

use crate::{Cell, Micros, Scope, limits::CELL_OVERHEAD_BYTES};

impl Cell {
    pub fn put(
        key: impl Into<String>,
        field: impl Into<String>,
        value: impl Into<String>,
        ts: u64,
    ) -> Self {
        Self {
            key: key.into(),
            field: field.into(),
            value: Some(value.into()),
            ts,
            ..Self::default()
        }
    }

    pub fn delete_field(key: impl Into<String>, field: impl Into<String>, ts: u64) -> Self {
        Self { key: key.into(), field: field.into(), ts, delete: true, ..Self::default() }
    }

    pub fn delete_key(key: impl Into<String>, ts: u64) -> Self {
        Self { scope: Scope::Key.into(), ..Self::delete_field(key, "", ts) }
    }

    pub fn delete_topic(ts: u64) -> Self {
        Self { scope: Scope::Topic.into(), ..Self::delete_field("", "", ts) }
    }

    pub fn expiring(self, at: Micros) -> Self {
        Self { expires_at: Some(at), ..self }
    }

    pub fn is_live(&self, now: Micros) -> bool {
        self.value.is_some() && self.expires_at.is_none_or(|at| now < at)
    }

    /// The merge rule between two states of one cell: the greater `ts`, then a deletion, then the
    /// greater value bytes, then the later expiry. A key or topic deletion beats every cell under
    /// it whose `ts` is not greater. Tests hold the replica and the stores to it.
    pub fn beats(&self, other: &Self) -> bool {
        self.rank() > other.rank()
    }

    /// What the cell counts for against limits in bytes.
    pub fn weight(&self) -> usize {
        CELL_OVERHEAD_BYTES + self.key.len() + self.field.len() + self.value().len()
    }

    fn rank(&self) -> (u64, bool, &str, Micros) {
        (self.ts, self.delete, self.value(), self.expires_at.unwrap_or(Micros::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_outranks_the_next() {
        let ascending = [
            Cell::put("k", "f", "z", 1),
            Cell::put("k", "f", "", 2),
            Cell::put("k", "f", "a", 2).expiring(10),
            Cell::put("k", "f", "a", 2).expiring(20),
            Cell::put("k", "f", "a", 2),
            Cell::put("k", "f", "é", 2).expiring(5),
            Cell::delete_field("k", "f", 2),
            Cell::put("k", "f", "a", 3),
        ];
        for (i, a) in ascending.iter().enumerate() {
            for (j, b) in ascending.iter().enumerate() {
                assert_eq!(a.beats(b), i > j, "{a:?} against {b:?}");
            }
        }
    }
}
