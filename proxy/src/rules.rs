//! What the proxy leaves to others: who a client is, what it may read, and its other commands.

use futures_util::future::BoxFuture;
use tidings_proto::{Error, Micros, client_frame::Command, server_frame::Body};

pub trait Rules: Send + Sync + 'static {
    fn authenticate(&self, token: &str) -> Result<Box<dyn Player>, Error>;

    /// How many of the topic's greatest keys a subscription covers, if not all.
    fn window(&self, topic: &str) -> Option<usize>;
}

/// The bearer of a valid token.
pub trait Player: Send + Sync {
    fn id(&self) -> &str;

    fn expires_at(&self) -> Micros;

    fn check_read(&self, topic: &str) -> Result<(), Error>;

    /// Starts a command that is not about the connection or its subscriptions. Commands start in
    /// the order sent, and may finish in any.
    fn start(&self, command: Command) -> Result<BoxFuture<'static, Result<Body, Error>>, Error>;
}
