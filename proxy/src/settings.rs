use std::{
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::Balancers;

/// A proxy's limits and timing, each with what happens past it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Open connections. Past it, new ones get HTTP 503.
    pub connections: usize,
    /// One player's. Past it, their oldest is closed.
    pub player_connections: NonZeroUsize,
    /// Past it, the reply to `connect` waits its turn.
    pub admissions_per_second: NonZeroU32,
    /// Past each of these five, a command or a `connect` is refused with a time to retry. A
    /// minute's worth may be used at once. An address may be a load balancer's, so it has no default.
    pub connection_commands_per_minute: NonZeroU32,
    pub player_commands_per_minute: NonZeroU32,
    pub player_connects_per_minute: NonZeroU32,
    pub address_commands_per_minute: Option<NonZeroU32>,
    pub address_connects_per_minute: Option<NonZeroU32>,
    /// How long a client has for the HTTP upgrade, and again for `connect`. Past it, it is closed.
    #[serde(with = "humantime_serde")]
    pub connect_timeout: Duration,
    /// How long a frame may take from its first byte to its last. Past it, the client is closed.
    #[serde(with = "humantime_serde")]
    pub frame_timeout: Duration,
    /// A client that is silent for this long is pinged. One that stays silent, or takes no data,
    /// for three of these is closed.
    #[serde(with = "humantime_serde")]
    pub heartbeat: Duration,
    /// What may wait to be sent to one client. Past it, the client is skipped ahead later.
    pub client_queue_bytes: usize,
    /// A topic's latest updates, kept for clients that resume. Older ones get a snapshot.
    pub history_bytes: usize,
    /// All replicas, their histories, and their frames on the way to clients. Near it, the clients
    /// that hold the most of it lose their topics, and may try again.
    pub replicas_bytes: usize,
    /// All else that clients hold, after they have signed in and before. Past either, the heaviest
    /// connections are closed. They are shares of the server's memory.
    #[serde(skip)]
    pub clients_bytes: usize,
    #[serde(skip)]
    pub strangers_bytes: usize,
    /// How long a replica is kept after its last subscriber leaves.
    #[serde(with = "humantime_serde")]
    pub linger: Duration,
    /// About how often each subscribed topic is compared with the store, as a last resort.
    #[serde(with = "humantime_serde")]
    pub reread_interval: Duration,
    /// The longest time over which a stopping proxy tells its clients to move.
    #[serde(with = "humantime_serde")]
    pub drain_spread: Duration,
    /// The web pages that may connect, beside those on this host and on loopback. `*` is any.
    pub origins: Vec<String>,
    /// Whether each TCP socket begins with a load balancer's PROXY header. One that does not is closed.
    pub proxy_protocol: bool,
    /// The HTTP load balancers whose `X-Forwarded-For` is believed.
    pub trusted_balancers: Balancers,
    /// Whether writes to many clients share a system call, where the kernel allows it.
    pub io_uring: bool,
    pub web_transport: bool,
    /// Its UDP address, if not that of the client port.
    pub web_transport_listen: Option<String>,
    /// The UDP port that clients are told, if not the one listened on.
    pub web_transport_port: Option<u16>,
}

impl Settings {
    pub fn check(&self) -> Result<(), String> {
        let bad = self.origins.iter().find(|origin| !crate::origins::is_well_formed(origin));
        bad.map_or(Ok(()), |bad| {
            Err(format!(
                "origins: {bad:?} must be \"*\", \"null\" or SCHEME://HOST[:PORT] with no path, \
                 where HOST may be * or *.DOMAIN"
            ))
        })
    }
}

impl Default for Settings {
    fn default() -> Self {
        let rate = |rate| NonZeroU32::new(rate).expect("it is not zero");
        Self {
            connections: 500_000,
            player_connections: NonZeroUsize::new(16).expect("it is not zero"),
            admissions_per_second: rate(5000),
            connection_commands_per_minute: rate(12_000),
            player_commands_per_minute: rate(24_000),
            player_connects_per_minute: rate(300),
            address_commands_per_minute: None,
            address_connects_per_minute: None,
            connect_timeout: Duration::from_secs(10),
            frame_timeout: Duration::from_secs(60),
            heartbeat: Duration::from_secs(15),
            client_queue_bytes: 1 << 20,
            history_bytes: 32 << 10,
            replicas_bytes: 2 << 30,
            clients_bytes: 2 << 30,
            strangers_bytes: 256 << 20,
            linger: Duration::from_secs(10),
            reread_interval: Duration::from_secs(4 * 60 * 60),
            drain_spread: Duration::from_secs(10),
            origins: Vec::new(),
            proxy_protocol: false,
            trusted_balancers: Balancers::default(),
            io_uring: true,
            web_transport: true,
            web_transport_listen: None,
            web_transport_port: None,
        }
    }
}
