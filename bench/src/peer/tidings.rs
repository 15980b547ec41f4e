//! `tidings serve` with its defaults: tokens checked, and every post fsynced before it is sent on.

use std::{iter, net::SocketAddr, path::Path, process::Command as Program, time::Duration};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use jsonwebtoken::{EncodingKey, Header};
use prost::Message;
use serde_json::json;
use tidings_client::{Backend, Publisher, Receipt};
use tidings_proto::{
    ClientFrame, Connect, Event, ServerFrame, Subscribe, client_frame::Command, server_frame::Body,
};
use tokio_tungstenite::tungstenite::Bytes;

use super::{Decoder, Heard, Peer, Poster};
use crate::{
    host::{Host, free_addresses},
    load::Post,
    process::Process,
};

pub struct Tidings {
    process: Process,
    command: Program,
    api: SocketAddr,
    clients: SocketAddr,
    backend: Backend,
    backend_port: (SocketAddr, String),
    signing_key: EncodingKey,
}

/// The API key and the token secret.
pub(super) struct Credentials([String; 2]);

struct Frames {
    unloaded: usize,
}

struct Posts {
    publisher: Publisher,
    receipts: Vec<Receipt>,
}

impl Tidings {
    pub async fn start(host: &Host, program: &Path) -> Result<Self> {
        Self::with_config(host, program, "").await
    }

    pub async fn with_config(host: &Host, program: &Path, toml: &str) -> Result<Self> {
        Self::launch(host, program, &Credentials::random(), &["serve"], toml).await
    }

    pub async fn start_with(host: &Host, program: &Path, args: &[&str]) -> Result<Self> {
        Self::launch(host, program, &Credentials::random(), args, "").await
    }

    pub(super) async fn launch(
        host: &Host,
        program: &Path,
        credentials: &Credentials,
        args: &[&str],
        toml: &str,
    ) -> Result<Self> {
        let ([clients, api], folder) = (free_addresses()?, host.folder()?);
        let [api_key, secret] = credentials.0.clone();
        let config = folder.path().join("tidings.toml");
        std::fs::write(&config, toml)?;
        let mut command = Program::new(program);
        command
            .env_clear()
            .envs([("TIDINGS_API_KEY", &api_key), ("TIDINGS_TOKEN_SECRET", &secret)])
            .args(args)
            .env("TIDINGS_LISTEN", clients.to_string())
            .env("TIDINGS_API_LISTEN", api.to_string())
            .arg("--config")
            .arg(config)
            .arg("--data")
            .arg(folder.path().join("data"));
        Ok(Self {
            process: Process::start(host, &mut command, folder, || is_ready(api)).await?,
            command,
            api,
            clients,
            backend: Backend::new(&format!("http://{api}"), &api_key)?,
            backend_port: (api, api_key),
            signing_key: EncodingKey::from_secret(secret.as_bytes())?,
        })
    }

    pub async fn restart(&mut self, host: &Host) -> Result<()> {
        self.process.restart(host, &mut self.command, || is_ready(self.api)).await
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Its address and the API key.
    pub fn backend_port(&self) -> (SocketAddr, &str) {
        (self.backend_port.0, &self.backend_port.1)
    }

    pub fn token(&self, player: usize) -> Result<String> {
        self.token_with(&format!("player-{player}"), &["*"])
    }

    pub fn token_with(&self, player: &str, read: &[&str]) -> Result<String> {
        let exp = jsonwebtoken::get_current_timestamp() + 24 * 3600;
        let claims = json!({ "sub": player, "exp": exp, "read": read });
        Ok(jsonwebtoken::encode(&Header::default(), &claims, &self.signing_key)?)
    }
}

impl Credentials {
    pub fn random() -> Self {
        Self([(); 2].map(|()| format!("{:032x}", fastrand::u128(..))))
    }
}

#[async_trait]
impl Peer for Tidings {
    fn pid(&self) -> u32 {
        self.process.pid()
    }

    fn websocket_url(&self) -> String {
        format!("ws://{}/v1/ws", self.clients)
    }

    fn subscriber(&self, id: usize, topics: &[String]) -> Result<(Vec<Bytes>, Box<dyn Decoder>)> {
        let connect = Command::Connect(Connect::bare(self.token(id)?));
        let subscribe = |topic: &String| {
            Command::Subscribe(Subscribe { topic: topic.clone(), version: String::new() })
        };
        let commands = iter::once(connect).chain(topics.iter().map(subscribe));
        let frames =
            commands.zip(1..).map(|(command, id)| ClientFrame { id, command: Some(command) });
        let messages = frames.map(|frame| frame.encode_to_vec().into()).collect();
        Ok((messages, Box::new(Frames { unloaded: topics.len() })))
    }

    async fn poster(&self) -> Result<Box<dyn Poster>> {
        Ok(Box::new(Posts {
            publisher: Publisher::new(self.backend.clone()),
            receipts: Vec::new(),
        }))
    }
}

impl Decoder for Frames {
    fn decode(&mut self, message: Bytes, heard: &mut dyn FnMut(Heard) -> Result<()>) -> Result<()> {
        let (topic, cells) = match ServerFrame::decode(message)?.body {
            Some(Body::Snapshot(snapshot)) if self.unloaded > 0 => {
                ensure!(snapshot.cells.is_empty(), "{} has cells before any post", snapshot.topic);
                self.unloaded -= 1;
                return if self.unloaded == 0 { heard(Heard::Ready) } else { Ok(()) };
            }
            Some(Body::Snapshot(snapshot)) => {
                return heard(Heard::Snapshot {
                    topic: &snapshot.topic,
                    cells: &Vec::from_iter(
                        snapshot.cells.iter().map(|cell| (&*cell.key, cell.value().as_bytes())),
                    ),
                });
            }
            Some(Body::Update(update)) => (update.topic, update.cells),
            Some(Body::Error(error)) => bail!(error),
            Some(Body::Unsubscribed(end)) => bail!("{} was ended: {}", end.topic, end.reason),
            _ => return Ok(()),
        };
        cells.iter().try_for_each(|cell| {
            heard(Heard::Value { topic: &topic, key: &cell.key, payload: cell.value().as_bytes() })
        })
    }
}

#[async_trait]
impl Poster for Posts {
    async fn send(&mut self, posts: Vec<Post>) -> Result<()> {
        for Post { topic, key, payload } in posts {
            let events = vec![Event::put(topic, key, "f", payload)];
            self.receipts.push(self.publisher.enqueue(events).await?);
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        for receipt in self.receipts.drain(..) {
            receipt.await?;
        }
        Ok(())
    }
}

pub fn is_ready(api: SocketAddr) -> bool {
    let http = ureq::config::Config::builder().proxy(None);
    let http = http.timeout_global(Some(Duration::from_secs(1))).build().new_agent();
    http.get(format!("http://{api}/readyz")).call().is_ok()
}
