//! The backend port, and the rules that the proxy applies to players.

mod events;
mod grpc;
mod http;
mod namespaces;
mod pages;
mod players;
mod server;
mod tokens;

use std::sync::Arc;

use tidings_link::Routers;
use tidings_proto::{Clock, Limits, Stamper};

pub use crate::{
    namespaces::{Access, Namespace, Namespaces},
    players::PlayerRules,
    server::{BackendPort, Readiness},
    tokens::{Claims, Tokens},
};

/// What backends and players can do, whatever the transport. Callers check access first.
pub struct Api {
    routers: Arc<Routers>,
    limits: Limits,
    namespaces: Namespaces,
    stamper: Stamper,
}

impl Api {
    pub fn new(
        routers: Arc<Routers>,
        limits: Limits,
        namespaces: Namespaces,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        Arc::new(Self { routers, limits, namespaces, stamper: Stamper::new(clock) })
    }
}
