//! Clusters of real processes on a real database, under load and faults.

mod database;
mod harness;
mod orders;
mod proxies;
mod reads;
mod routers;
mod serve;
mod soak;
mod social;
#[path = "../support/mod.rs"]
mod support;
mod wallets;
