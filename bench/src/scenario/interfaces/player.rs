//! A player, on a bare WebSocket with JSON and on the Rust SDK.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures_util::{SinkExt, StreamExt, TryFutureExt};
use serde_json::{Value, json};
use tidings_client::{Client, ClientOptions, FriendCommand, Transport};
use tidings_proto::{CallRequest, Increments, PostRequest, ReadManyRequest};
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use super::{Interface, Timed, token, typed, works::Work};
use crate::peer::{Peer, Tidings};

pub struct Socket {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    last_id: u32,
}

impl Socket {
    pub async fn open(server: &Tidings) -> Result<Self> {
        let (stream, _) = connect_async_with_config(server.websocket_url(), None, true).await?;
        let mut socket = Self { stream, last_id: 0 };
        socket.call("connect", json!({ "token": token(server)? })).await?;
        Ok(socket)
    }

    async fn wait_for(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        loop {
            let message = self.stream.next().await.context("the connection ended")??;
            if message.is_text() {
                let frame: Value = serde_json::from_slice(&message.into_data())?;
                ensure!(frame["error"].is_null(), "{frame}");
                if is_wanted(&frame) {
                    return Ok(frame);
                }
            }
        }
    }
}

#[async_trait(?Send)]
impl Interface for Socket {
    fn call_for(&self, work: &Work) -> Option<&'static str> {
        work.frame
    }

    fn is_player(&self) -> bool {
        true
    }

    async fn call(&mut self, command: &str, request: Value) -> Result<Timed> {
        self.last_id += 1;
        let (id, frame) = (self.last_id, json!({ "id": self.last_id, command: request }));
        let began = Instant::now();
        self.stream.send(serde_json::to_string(&frame)?.into()).await?;
        let mut reply = self.wait_for(|reply| reply["id"] == id).await?;
        if command == "subscribe" {
            reply = self.wait_for(|reply| reply["snapshot"]["topic"] == request["topic"]).await?;
        }
        Ok(Timed { time: began.elapsed(), reply: reply.to_string() })
    }
}

pub fn rust(server: &Tidings) -> Result<Client> {
    let options = ClientOptions { transport: Transport::WebSocket, ..ClientOptions::default() };
    Ok(Client::connect_with(&server.websocket_url(), token(server)?, options)?.0)
}

#[async_trait(?Send)]
impl Interface for Client {
    fn call_for(&self, work: &Work) -> Option<&'static str> {
        work.frame
    }

    fn is_player(&self) -> bool {
        true
    }

    async fn call(&mut self, command: &str, json: Value) -> Result<Timed> {
        let client = &*self;
        match command {
            "subscribe" => {
                let began = Instant::now();
                let copy = client.subscribe(json["topic"].as_str().unwrap_or_default()).await?;
                let time = began.elapsed();
                Ok(Timed { time, reply: copy.cells().map(|cell| cell.value()).collect() })
            }
            "post" => {
                let post =
                    |it: PostRequest| client.post(it.events).map_err(|error| error.cause().clone());
                typed(json, post).await
            }
            "read" => typed(json, |it| client.read(it)).await,
            "readMany" => typed(json, |it: ReadManyRequest| client.read_many(it.reads)).await,
            "transact" => typed(json, |it| client.transact(it)).await,
            "readBoard" => typed(json, |it| client.ranking(it)).await,
            "increment" => typed(json, |it: Increments| client.increment(it.increments)).await,
            "account" => typed(json, |it| client.account(it)).await,
            "team" => typed(json, |it| client.team(it)).await,
            "chat" => typed(json, |it| client.chat(it)).await,
            "friend" => {
                let ask =
                    |it: FriendCommand| async move { client.friend(it.action(), &it.other).await };
                typed(json, ask).await
            }
            "call" => {
                let call =
                    |it: CallRequest| async move { Client::call(client, &it.name, &it.body).await };
                typed(json, call).await
            }
            _ => bail!("no method is known for {command}"),
        }
    }
}
