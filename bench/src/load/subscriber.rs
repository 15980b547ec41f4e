//! One WebSocket client, for any server.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use super::{
    ledger::Ledger,
    plan::{Plan, topic_name},
};
use crate::peer::{Decoder, Heard, Peer};

const READ_BUFFER_BYTES: usize = 2 << 10;

pub struct Subscriber {
    id: usize,
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    decoder: Box<dyn Decoder>,
    ledger: Arc<Mutex<Ledger>>,
    ready: bool,
}

impl Subscriber {
    pub async fn join(
        peer: &dyn Peer,
        plan: &Plan,
        id: usize,
        ledger: &Arc<Mutex<Ledger>>,
    ) -> Result<Self> {
        let topics: Vec<_> = plan.topics_of(id).map(topic_name).collect();
        let (hello, decoder) = peer.subscriber(id, &topics)?;
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
        let (mut socket, _) =
            connect_async_with_config(peer.websocket_url(), Some(config), true).await?;
        for message in hello {
            socket.feed(Message::Binary(message)).await?;
        }
        socket.flush().await?;
        let mut subscriber = Self { id, socket, decoder, ledger: ledger.clone(), ready: false };
        while !subscriber.ready {
            subscriber.receive().await?;
        }
        Ok(subscriber)
    }

    /// Ends only when something is wrong.
    pub async fn listen(mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.receive().await {
                return error.context(format!("subscriber {} failed", self.id));
            }
        }
    }

    async fn receive(&mut self) -> Result<()> {
        let message = match self.socket.next().await.context("the connection ended")?? {
            Message::Binary(message) => message,
            Message::Ping(_) | Message::Pong(_) => return Ok(()),
            other => bail!("the server sent {other:?}"),
        };
        let mut replies = Vec::new();
        self.decoder.decode(message, &mut |heard| {
            match heard {
                Heard::Ready => self.ready = true,
                Heard::Value { topic, key, payload } => {
                    self.ledger.lock().value(self.id, topic, key, payload)?;
                }
                Heard::Snapshot { topic, cells } => {
                    self.ledger.lock().snapshot(self.id, topic, cells)?;
                }
                Heard::Reply(reply) => replies.push(reply),
            }
            Ok(())
        })?;
        for reply in replies {
            self.socket.send(Message::Binary(reply)).await?;
        }
        Ok(())
    }
}
