//! The log, on standard error.

use std::io::{self, IsTerminal};

use serde::{Deserialize, Serialize};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl LogLevel {
    pub fn start(self) {
        // Libraries never go below `info`: there they print whole frames, with tokens in them.
        let (own, libraries) = match self {
            Self::Error => (Level::ERROR, Level::ERROR),
            Self::Warn => (Level::WARN, Level::ERROR),
            Self::Info => (Level::INFO, Level::ERROR),
            Self::Debug => (Level::DEBUG, Level::INFO),
        };
        let filter = Targets::new().with_target("tidings", own).with_default(libraries);
        let lines = fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
        tracing_subscriber::registry().with(lines.with_target(false)).with(filter).init();
    }
}
