//! The features that live in journals, against a real server.

#[path = "../support/mod.rs"]
mod support;
mod wallets;
