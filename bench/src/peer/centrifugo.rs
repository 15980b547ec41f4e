//! Centrifugo: subscribers on WebSocket with protobuf and a JWT, and posts through its gRPC API.

mod messages;
mod poster;
mod speaker;

use std::{fs, net::SocketAddr, path::Path, process::Command};

use anyhow::Result;
use async_trait::async_trait;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;

use self::{poster::Batches, speaker::Client};
use super::{Peer, Poster, Speaker, gathering::gathered};
use crate::{
    host::{Host, free_addresses, is_listening},
    process::Process,
};

pub struct Centrifugo {
    process: Process,
    command: Command,
    addresses: [SocketAddr; 2],
    signing_key: EncodingKey,
    has_maps: bool,
}

#[derive(Clone, Copy)]
pub enum Channels {
    /// With no history and no state.
    Plain,
    MapsInMemory,
    MapsInValkey(SocketAddr),
}

impl Centrifugo {
    pub async fn start(host: &Host, program: &Path, channels: Channels) -> Result<Self> {
        let (addresses, folder) = (free_addresses()?, host.folder()?);
        let secret = format!("{:032x}", fastrand::u128(..));
        let config = folder.path().join("config.json");
        fs::write(&config, settings(addresses, &secret, channels).to_string())?;
        let mut command = Command::new(program);
        command.env_clear().arg("--config").arg(config);
        Ok(Self {
            process: Process::start(host, &mut command, folder, || is_ready(addresses)).await?,
            command,
            addresses,
            signing_key: EncodingKey::from_secret(secret.as_bytes())?,
            has_maps: !matches!(channels, Channels::Plain),
        })
    }

    pub async fn restart(&mut self, host: &Host) -> Result<()> {
        self.process.restart(host, &mut self.command, || is_ready(self.addresses)).await
    }
}

#[async_trait]
impl Peer for Centrifugo {
    fn pid(&self) -> u32 {
        self.process.pid()
    }

    fn websocket_url(&self) -> String {
        format!("ws://{}/connection/websocket?format=protobuf", self.addresses[0])
    }

    fn speaker(&self, id: usize, topics: Vec<String>) -> Result<Box<dyn Speaker>> {
        let exp = jsonwebtoken::get_current_timestamp() + 24 * 3600;
        let claims = json!({ "sub": format!("player-{id}"), "exp": exp });
        let token = jsonwebtoken::encode(&Header::default(), &claims, &self.signing_key)?;
        Ok(Box::new(Client::new(token, topics, self.has_maps)))
    }

    async fn poster(&self) -> Result<Box<dyn Poster>> {
        Ok(gathered(Batches::connect(self.addresses[1], self.has_maps).await?))
    }
}

/// The buffers are as its manual advises for many connections. Limits that the scenarios would
/// pass are raised.
fn settings([http, grpc]: [SocketAddr; 2], secret: &str, channels: Channels) -> serde_json::Value {
    let mut namespace = json!({ "name": "bench", "allow_subscribe_for_client": true });
    if !matches!(channels, Channels::Plain) {
        namespace["subscription_type"] = json!("map");
        namespace["map"] = json!({ "mode": "persistent", "stream_ttl": "1h" });
    }
    let map_broker = match channels {
        Channels::MapsInValkey(at) => json!({ "type": "redis", "redis": { "address": at } }),
        _ => json!({ "type": "memory" }),
    };
    json!({
        "http_server": { "address": http.ip(), "port": http.port() },
        "grpc_api": { "enabled": true, "address": grpc.ip(), "port": grpc.port() },
        "usage_stats": { "disabled": true },
        "log": { "level": "warn" },
        "websocket": {
            "use_write_buffer_pool": true,
            "read_buffer_size": 512,
            "message_size_limit": 4 << 20,
            "write_timeout": "60s",
        },
        "client": {
            "token": { "hmac_secret_key": secret },
            "channel_limit": 10_000,
            "queue_max_size": 16 << 20,
            "stale_close_delay": "180s",
            "ping_interval": "180s",
            "pong_timeout": "120s",
        },
        "channel": { "namespaces": [namespace] },
        "map_broker": map_broker,
    })
}

fn is_ready(addresses: [SocketAddr; 2]) -> bool {
    addresses.into_iter().all(is_listening)
}
