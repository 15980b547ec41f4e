//! The backend port, and the rules that the proxy applies to players.

mod boards;
mod checks;
mod counters;
mod days;
mod events;
mod grpc;
mod http;
mod journals;
mod namespaces;
mod pages;
mod players;
mod receipts;
mod server;
mod tokens;
mod wallets;

use std::sync::Arc;

use tidings_link::Routers;
use tidings_proto::{Clock, Limits, Stamper};

pub use crate::{
    boards::{BoardSettings, Boards, Feed, Mode, Order, Seasons},
    counters::{CounterSettings, Counters},
    journals::FeatureMachines,
    namespaces::{Access, Namespace, Namespaces},
    players::PlayerRules,
    server::{BackendPort, Readiness},
    tokens::{Claims, Tokens},
    wallets::{Decimal, WalletSettings},
};

/// What backends and players can do, whatever the transport. Callers check access first.
pub struct Api {
    routers: Arc<Routers>,
    limits: Limits,
    namespaces: Namespaces,
    features: Features,
    stamper: Stamper,
}

/// Each feature's settings.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Features {
    pub wallets: WalletSettings,
    pub counters: Counters,
    pub boards: Boards,
}

impl Api {
    pub fn new(
        routers: Arc<Routers>,
        limits: Limits,
        namespaces: Namespaces,
        features: Features,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        Arc::new(Self { routers, limits, namespaces, features, stamper: Stamper::new(clock) })
    }
}
