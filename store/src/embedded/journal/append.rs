//! An entry on its way to the writer, and the check of its head there.

use foldhash::HashMap;
use tidings_proto::Micros;

use super::{DeadRows, layout};
use crate::{
    Entry, StoreError,
    embedded::{
        engine::{Fault, Write},
        view::View,
    },
    journal::value,
};

/// Encoded by the caller, which leaves less to the one thread that everyone waits for.
pub struct Append {
    journal: String,
    number: u64,
    rows: Vec<Write>,
    dead: DeadRows,
    is_unconditional: bool,
}

/// Adds the appends of one group to its batch.
pub struct Appender<'a> {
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
            let name_bytes = buffer.len();
            let value = row.value.as_ref().map(|value| {
                value::push(&mut buffer, value, row.expires_at);
                buffer[name_bytes..].into()
            });
            match (&value, row.expires_at) {
                (None, _) => dead.add_now(buffer.len()),
                (Some(_), Some(at)) => dead.add_later(buffer.len(), at, now),
                (Some(_), None) => {}
            }
            rows.push(Write::row(&buffer[..name_bytes], value, row.expires_at.is_none()));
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
        let row = |row: &Write| row.key.len() + row.value.as_ref().map_or(0, |value| value.len());
        self.journal.len() + self.rows.iter().map(row).sum::<usize>()
    }
}

impl<'a> Appender<'a> {
    pub fn new(view: &'a View) -> Self {
        Self { view, taken: HashMap::default() }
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

    pub fn finish(self, writes: &mut Vec<Write>, dead: &mut DeadRows) {
        for (journal, taken) in self.taken {
            if let Some(head @ 1..) = taken.iter().map(|append| append.number).max() {
                let value = Some(layout::head_value(head).into());
                writes.push(Write::row(&layout::of_head(journal), value, false));
            }
            for append in taken {
                dead.add_all(&append.dead);
                writes.extend_from_slice(&append.rows);
            }
        }
    }
}
