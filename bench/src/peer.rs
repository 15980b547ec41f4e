//! What the generator needs of a server. Sockets, pacing, timing and checking are shared.

mod cluster;
mod nats;
mod tidings;
mod valkey;

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use tokio_tungstenite::tungstenite::Bytes;

pub use self::cluster::{Cluster, KEYSPACE};
use self::nats::Nats;
pub use self::tidings::Tidings;
pub use self::valkey::{Pipeline, Valkey};
use crate::{host::Host, load::Post};

/// A running server.
#[async_trait]
pub trait Peer {
    fn pid(&self) -> u32;

    fn websocket_url(&self) -> String;

    /// The messages that log a client in and subscribe it, and the reader of what comes back.
    fn subscriber(&self, id: usize, topics: &[String]) -> Result<(Vec<Bytes>, Box<dyn Decoder>)>;

    async fn poster(&self) -> Result<Box<dyn Poster>>;
}

pub trait Decoder: Send {
    fn decode(&mut self, message: Bytes, heard: &mut dyn FnMut(Heard) -> Result<()>) -> Result<()>;
}

pub enum Heard<'a> {
    /// Every subscription is in place.
    Ready,
    Value {
        topic: &'a str,
        key: &'a str,
        payload: &'a [u8],
    },
    /// Keys and payloads that replace what the client holds of the topic.
    Snapshot {
        topic: &'a str,
        cells: &'a [(&'a str, &'a [u8])],
    },
    /// The server wants this sent back.
    Reply(Bytes),
}

#[async_trait]
pub trait Poster {
    /// Sends posts that are due together, and does not wait for an answer.
    async fn send(&mut self, posts: Vec<Post>) -> Result<()>;

    /// Waits until the server has accepted them all.
    async fn finish(&mut self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Tidings,
    Nats,
}

pub struct Program {
    pub kind: Kind,
    pub path: PathBuf,
}

impl Program {
    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::Tidings => "tidings",
            Kind::Nats => "nats",
        }
    }

    pub async fn start(&self, host: &Host) -> Result<Box<dyn Peer>> {
        Ok(match self.kind {
            Kind::Tidings => Box::new(Tidings::start(host, &self.path).await?),
            Kind::Nats => Box::new(Nats::start(host, &self.path).await?),
        })
    }
}
