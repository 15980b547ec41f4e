//! An entry on its way to the writer, and the check of its head there.

use std::collections::{HashMap, HashSet};

use fjall::{OwnedWriteBatch, UserKey, UserValue};
use tidings_proto::Micros;

use super::{DeadRows, layout};
use crate::{
    Entry, StoreError,
    embedded::engine::{Engine, Fault, View},
    journal::value,
};

/// Encoded by the caller, which leaves less to the one thread that everyone waits for.
pub struct Append {
    journal: String,
    number: u64,
    rows: Vec<(UserKey, Option<UserValue>)>,
    dead: DeadRows,
    is_unconditional: bool,
}

/// Adds the appends of one group to its batch.
pub struct Appender<'a> {
    engine: &'a Engine,
    view: &'a View,
    /// For each journal, the entries taken so far, in order.
    taken: HashMap<&'a str, Vec<&'a Append>>,
}

impl Append {
    pub fn new(journal: &str, entry: &Entry, now: Micros) -> Result<Self, StoreError> {
        layout::check(journal, &[], &[])?;
        let (mut rows, mut dead) = (Vec::with_capacity(entry.rows.len()), DeadRows::default());
        let mut buffer = Vec::new();
        for row in &entry.rows {
            layout::check(journal, &row.key.group, &row.key.key)?;
            buffer.clear();
            layout::push_row(&mut buffer, journal, &row.key);
            let name = UserKey::from(&buffer[..]);
            let value = row.value.as_ref().map(|value| {
                value::push(&mut buffer, value, row.expires_at);
                UserValue::from(&buffer[name.len()..])
            });
            match (&value, row.expires_at) {
                (None, _) => dead.add_now(buffer.len()),
                (Some(_), Some(at)) => dead.add_later(buffer.len(), at, now),
                (Some(_), None) => {}
            }
            rows.push((name, value));
        }
        Ok(Self {
            journal: journal.into(),
            number: entry.number,
            rows,
            dead,
            is_unconditional: false,
        })
    }

    /// For a restore: it is taken whatever the head, which a number of zero leaves alone.
    pub fn unconditional(self) -> Self {
        Self { is_unconditional: true, ..self }
    }

    pub fn bytes(&self) -> usize {
        let row = |(name, value): &(UserKey, Option<UserValue>)| {
            name.len() + value.as_ref().map_or(0, |value| value.len())
        };
        self.journal.len() + self.rows.iter().map(row).sum::<usize>()
    }
}

impl<'a> Appender<'a> {
    pub fn new(engine: &'a Engine, view: &'a View) -> Self {
        Self { engine, view, taken: HashMap::new() }
    }

    /// Whether the entry follows the head.
    pub fn offer(&mut self, append: &'a Append) -> Result<bool, Fault> {
        let head = match self.taken.get(&*append.journal).and_then(|taken| taken.last()) {
            Some(last) => last.number,
            None => layout::read_head(self.view, &append.journal)?,
        };
        let follows = append.is_unconditional || append.number.checked_sub(1) == Some(head);
        if follows {
            self.taken.entry(&append.journal).or_default().push(append);
        }
        Ok(follows)
    }

    pub fn finish(self, writes: &mut OwnedWriteBatch, dead: &mut DeadRows) {
        let keyspace = &self.engine.rows;
        for (journal, taken) in self.taken {
            if let Some(head @ 1..) = taken.iter().map(|append| append.number).max() {
                writes.insert(keyspace, layout::of_head(journal), layout::head_value(head));
            }
            // A batch has one sequence number, so it may name a key only once.
            let mut written = (taken.len() > 1).then(HashSet::<&[u8]>::new);
            for append in taken.into_iter().rev() {
                dead.add_all(&append.dead);
                for (name, value) in &append.rows {
                    if written.as_mut().is_some_and(|written| !written.insert(name)) {
                        continue;
                    }
                    match value {
                        Some(value) => writes.insert(keyspace, name.clone(), value.clone()),
                        None => writes.remove(keyspace, name.clone()),
                    }
                }
            }
        }
    }
}
