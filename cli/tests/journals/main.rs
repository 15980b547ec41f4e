//! The features that live in journals, against a real server.

mod boards;
mod counters;
#[path = "../support/mod.rs"]
mod support;
mod wallets;

use wallets::http;
