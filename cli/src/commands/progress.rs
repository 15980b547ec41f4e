//! Progress on standard error, for work that lasts.

use std::{
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Progress {
    verb: &'static str,
    unit: &'static str,
    done: u64,
    total: Option<u64>,
    shown_at: Instant,
    /// A terminal line is being rewritten in place.
    is_line_open: bool,
}

impl Progress {
    pub fn new(verb: &'static str, total: Option<u64>, unit: &'static str) -> Self {
        Self { verb, unit, done: 0, total, shown_at: Instant::now(), is_line_open: false }
    }

    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn add(&mut self, more: u64) {
        self.done += more;
        if self.shown_at.elapsed() >= INTERVAL {
            (self.shown_at, self.is_line_open) = (Instant::now(), stderr().is_terminal());
            let of_total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
            let end = if self.is_line_open { '\r' } else { '\n' };
            eprint!("{} {}{of_total} {}{end}", self.verb, self.done, self.unit);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_line_open {
            eprint!("\x1b[K");
        }
    }
}
