use std::time::Duration;

use tidings_proto::Limits;
use tidings_tls::Trust;

/// A client's limits, each with what happens past it.
#[derive(Debug, Clone)]
pub struct ClientOptions {
    /// For tools and servers: the player is not shown as online, and nothing is followed unasked.
    pub bare: bool,
    /// Shown to friends, such as `phone`.
    pub device: String,
    pub transport: Transport,
    /// For `wss://` and `https://`.
    pub trust: Trust,
    /// The ceiling of the first delay before reconnecting. It doubles with each failure.
    pub first_backoff: Duration,
    /// The ceiling doubles no further than this.
    pub longest_backoff: Duration,
    /// For a token, for a socket, and for the server to admit the client. Past it, the attempt
    /// fails and another follows.
    pub connect_timeout: Duration,
    /// A read or a post, the wait for a connection included. Past it, the call fails.
    pub call_timeout: Duration,
    /// Reads and posts under way. Past it, a new one is refused.
    pub calls: usize,
    /// One post as sent. Past it, the post is refused; the server would close the connection.
    pub post_bytes: usize,
    /// One frame from the server. Past it, the connection is dropped.
    pub frame_bytes: usize,
    /// Unread events. Past it, they give way to [`Lagged`](super::ClientEvent::Lagged).
    pub event_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transport {
    /// At each attempt, WebTransport if the server offers it and it answers soon, else WebSocket.
    Auto,
    WebSocket,
    Grpc,
    WebTransport,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            bare: false,
            device: String::new(),
            transport: Transport::Auto,
            trust: Trust::default(),
            first_backoff: Duration::from_millis(500),
            longest_backoff: Duration::from_secs(15),
            connect_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(30),
            calls: 1024,
            post_bytes: Limits::default().post_bytes,
            frame_bytes: 256 << 20,
            event_bytes: 32 << 20,
        }
    }
}
