//! Printing users' text.

use std::{
    borrow::Cow,
    fmt,
    io::{self, BufWriter, Write},
};

use anyhow::Result;
use tidings_proto::{Cell, Scope};

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;

/// Standard output was closed, as by `head`. That is no fault.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ReaderLeft;

pub fn print(line: impl fmt::Display) -> Result<()> {
    print_all([line])
}

/// They share their system calls, and all have been written when it returns.
pub fn print_all(lines: impl IntoIterator<Item = impl fmt::Display>) -> Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let written = lines.into_iter().try_for_each(|line| writeln!(output, "{line}"));
    match written.and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        result => Ok(result?),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Escapes what a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

pub fn describe(cell: &Cell) -> String {
    let key = printable(&cell.key);
    let field = printable(&cell.field);
    match (cell.scope(), &cell.value) {
        (Scope::Topic, _) => "(topic deleted)".into(),
        (Scope::Key, _) => format!("{key}  (deleted)"),
        (Scope::Field, None) => format!("{key}  {field}  (deleted)"),
        (Scope::Field, Some(value)) => format!("{key}  {field} = {}", printable(value)),
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
