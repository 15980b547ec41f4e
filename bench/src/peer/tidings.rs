//! `tidings serve` with its defaults: tokens checked, and every post fsynced before it is sent on.

mod speaker;

use std::{fs, net::SocketAddr, path::Path, process::Command as Program, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};
use tidings_client::{Backend, Event, Publisher, Receipt, Trust};

use self::speaker::Client;
use super::{Peer, Poster, Speaker, requests::Requests};
use crate::{
    host::{Host, free_addresses, is_listening},
    load::Post,
    process::Process,
    scenario::PATIENCE,
};

const TLS: &str = "tls.generate = true";

pub struct Tidings {
    process: Process,
    command: Program,
    api: SocketAddr,
    clients: SocketAddr,
    backend: Backend,
    backend_port: (SocketAddr, String),
    signing_key: EncodingKey,
    /// Of its own certificate, if it has one.
    trust: Option<Trust>,
    is_bare: bool,
}

/// The API key and the token secret.
pub(super) struct Credentials([String; 2]);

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

    pub async fn with_tls(host: &Host, program: &Path) -> Result<Self> {
        Self::with_config(host, program, TLS).await
    }

    pub async fn start_with(host: &Host, program: &Path, args: &[&str]) -> Result<Self> {
        Self::launch(host, program, &Credentials::random(), args, "").await
    }

    /// Told that it has only so much memory. Every limit is left at its default.
    pub async fn with_memory(
        host: &Host,
        program: &Path,
        args: &[&str],
        toml: &str,
        bytes: u64,
    ) -> Result<Self> {
        let settings = [("TIDINGS_MEMORY_BYTES", &*bytes.to_string())];
        Self::spawn(host, program, &Credentials::random(), args, toml, &settings).await
    }

    pub(super) async fn launch(
        host: &Host,
        program: &Path,
        credentials: &Credentials,
        args: &[&str],
        toml: &str,
    ) -> Result<Self> {
        Self::spawn(host, program, credentials, args, toml, &[]).await
    }

    async fn spawn(
        host: &Host,
        program: &Path,
        credentials: &Credentials,
        args: &[&str],
        toml: &str,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let ([clients, api], folder) = (free_addresses()?, host.folder()?);
        let [api_key, secret] = credentials.0.clone();
        let config = folder.path().join("tidings.toml");
        fs::write(&config, toml)?;
        let mut command = Program::new(program);
        command
            .env_clear()
            .envs([("TIDINGS_API_KEY", &api_key), ("TIDINGS_TOKEN_SECRET", &secret)])
            .envs(settings.iter().copied())
            .args(args)
            .env("TIDINGS_LISTEN", clients.to_string())
            .env("TIDINGS_API_LISTEN", api.to_string())
            .arg("--config")
            .arg(config)
            .arg("--data")
            .arg(folder.path().join("data"));
        let certificate = folder.path().join("data/tls-certificate.pem");
        let trust = || Trust::authorities(&fs::read(&certificate)?);
        let backend = || match toml {
            TLS => anyhow::Ok(Backend::with_trust(&format!("https://{api}"), &api_key, trust()?)?),
            _ => Ok(Backend::new(&format!("http://{api}"), &api_key)?),
        };
        // The probe speaks no TLS. A client that comes a moment early tries again.
        let is_ready =
            || if toml == TLS { is_listening(api) && trust().is_ok() } else { is_ready(api) };
        let process = Process::start(host, &mut command, folder, is_ready).await?;
        Ok(Self {
            process,
            command,
            api,
            clients,
            backend: backend()?,
            trust: trust().ok(),
            is_bare: false,
            backend_port: (api, api_key),
            signing_key: EncodingKey::from_secret(secret.as_bytes())?,
        })
    }

    /// Its subscribers will have no presence and no automatic subscriptions, unlike a game's.
    pub fn bare(self) -> Self {
        Self { is_bare: true, ..self }
    }

    pub fn metrics(&self) -> Result<String> {
        let (api, key) = self.backend_port();
        let request = http_agent().get(format!("http://{api}/metrics"));
        let request = request.config().timeout_global(Some(PATIENCE)).build();
        let mut answer = request.header("Authorization", format!("Bearer {key}")).call()?;
        Ok(answer.body_mut().read_to_string()?)
    }

    pub fn metric(&self, series: &str) -> Result<f64> {
        let metrics = self.metrics()?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("there is no metric {series}"))?.parse()?)
    }

    pub async fn restart(&mut self, host: &Host) -> Result<()> {
        self.process.restart(host, &mut self.command, || is_ready(self.api)).await
    }

    pub fn trust(&self) -> Trust {
        self.trust.clone().unwrap_or_default()
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn client_port(&self) -> SocketAddr {
        self.clients
    }

    /// Its address and the API key.
    pub fn backend_port(&self) -> (SocketAddr, &str) {
        (self.backend_port.0, &self.backend_port.1)
    }

    pub fn token(&self, player: usize) -> Result<String> {
        self.token_with(&format!("player-{player}"), &["*"])
    }

    pub fn token_with(&self, player: &str, read: &[&str]) -> Result<String> {
        self.sign(json!({ "sub": player, "read": read }))
    }

    /// A token with these claims, for a day.
    pub fn sign(&self, mut claims: Value) -> Result<String> {
        claims["exp"] = (jsonwebtoken::get_current_timestamp() + 24 * 3600).into();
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
        format!("{}://{}/v1/ws", if self.trust.is_some() { "wss" } else { "ws" }, self.clients)
    }

    fn speaker(&self, id: usize, topics: Vec<String>) -> Result<Box<dyn Speaker>> {
        Ok(Box::new(Client::new(self.token(id)?, self.is_bare, topics)))
    }

    async fn poster(&self) -> Result<Box<dyn Poster>> {
        Ok(Box::new(Posts {
            publisher: Publisher::new(self.backend.clone()),
            receipts: Vec::new(),
        }))
    }

    async fn prompt_poster(&self, events_each: usize) -> Result<Box<dyn Poster>> {
        let (api, key) = self.backend_port();
        Requests::poster(api, key, events_each)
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
    http_agent().get(format!("http://{api}/readyz")).call().is_ok()
}

/// It blocks its thread, for up to a second a call.
pub fn http_agent() -> ureq::Agent {
    let config = ureq::config::Config::builder().proxy(None);
    config.timeout_global(Some(Duration::from_secs(1))).build().new_agent()
}
