//! What the generator needs of a server. Sockets, pacing, timing and checking are shared.

mod bun;
mod centrifugo;
mod cluster;
mod gathering;
mod jetstream;
mod lines;
mod nats;
mod requests;
mod send_loop;
mod tidings;
mod valkey;

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use tokio_tungstenite::tungstenite::Bytes;

pub use self::{
    bun::Bun,
    centrifugo::{Centrifugo, Channels},
    cluster::{Cluster, KEYSPACE, drop_keyspace, open_database},
    jetstream::{JetStream, StreamWriter},
    nats::Nats,
    send_loop::SendLoop,
    tidings::{Tidings, http_agent},
    valkey::{Pipeline, Valkey},
};
use crate::load::Post;

/// A running server.
#[async_trait]
pub trait Peer: Sync {
    fn pid(&self) -> u32;

    fn websocket_url(&self) -> String;

    fn speaker(&self, id: usize, topics: Vec<String>) -> Result<Box<dyn Speaker>>;

    async fn poster(&self) -> Result<Box<dyn Poster>>;

    /// One that gathers nothing, and puts at most so many posts in a request.
    async fn prompt_poster(&self, _events_each: usize) -> Result<Box<dyn Poster>> {
        self.poster().await
    }
}

/// One client's side of the server's protocol.
pub trait Speaker: Send {
    /// The messages that log in and subscribe on a new socket, resuming whatever is held.
    fn hello(&mut self) -> Vec<Bytes>;

    fn decode(&mut self, message: Bytes, heard: Listener) -> Result<()>;
}

pub type Listener<'a> = &'a mut dyn FnMut(Heard) -> Result<()>;

pub enum Heard<'a> {
    /// Every subscription is in place and up to date.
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
pub trait Poster: Send {
    /// Sends posts that are due together, and does not wait for an answer.
    async fn send(&mut self, posts: Vec<Post>) -> Result<()>;

    /// Waits until the server has accepted them all.
    async fn finish(&mut self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Tidings,
    Bun,
    Centrifugo,
    Nats,
    Valkey,
}

pub struct Program {
    pub kind: Kind,
    pub path: PathBuf,
}

impl Kind {
    pub const ROUTERS: [Self; 3] = [Self::Tidings, Self::Centrifugo, Self::Nats];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tidings => "Tidings",
            Self::Bun => "Bun",
            Self::Centrifugo => "Centrifugo",
            Self::Nats => "NATS",
            Self::Valkey => "Valkey",
        }
    }
}
