//! HTTP/2 with nothing done unasked: a body ends, and a reply is read, only if the caller says so.

use std::{future::poll_fn, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use h2::{
    RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
};
use prost::{
    Message,
    bytes::{BufMut, Bytes},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::http::{Request, header::CONTENT_TYPE, request::Builder};

use super::target::open_socket;

/// A compression flag, which is always zero here, and a length of four bytes.
pub const GRPC_PREFIX_BYTES: usize = 5;

pub struct Connection {
    pub calls: Calls,
    /// It ends with the connection.
    pub driver: AbortOnDropHandle<Result<(), h2::Error>>,
}

#[derive(Clone)]
pub struct Calls(SendRequest<Bytes>);

/// The body of a request.
pub struct Body(SendStream<Bytes>);

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        Self::open_with(&h2::client::Builder::new(), address).await
    }

    pub async fn open_with(settings: &h2::client::Builder, address: SocketAddr) -> Result<Self> {
        let (calls, driver) = settings.handshake(open_socket(address).await?).await?;
        Ok(Self { calls: Calls(calls), driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}

impl Calls {
    pub async fn begin(&self, head: Builder) -> Result<(ResponseFuture, Body)> {
        let (reply, body) = self.0.clone().ready().await?.send_request(head.body(())?, false)?;
        Ok((reply, Body(body)))
    }

    /// Sends a whole request, and waits for the head of its reply.
    pub async fn call(&self, head: Builder, message: Bytes) -> Result<(RecvStream, Body)> {
        let (reply, mut body) = self.begin(head).await?;
        body.0.send_data(message, true)?;
        Ok((accepted(reply).await?, body))
    }
}

impl Body {
    /// Returns once the server has made room for all of it.
    pub async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            self.0.reserve_capacity(bytes.len());
            let room = poll_fn(|cx| self.0.poll_capacity(cx)).await.context("the call ended")??;
            self.0.send_data(bytes.split_to(room.min(bytes.len())), false)?;
        }
        Ok(())
    }

    pub async fn until_reset(&mut self) -> Result<()> {
        bail!("the call was reset: {}", poll_fn(|cx| self.0.poll_reset(cx)).await?)
    }
}

pub async fn accepted(reply: ResponseFuture) -> Result<RecvStream> {
    let reply = reply.await?;
    if let Some(refusal) = tonic::Status::from_header_map(reply.headers()) {
        bail!("it answered {refusal}");
    }
    ensure!(reply.status().is_success(), "it answered {}", reply.status());
    Ok(reply.into_body())
}

pub fn grpc_head(address: SocketAddr, method: &str) -> Builder {
    Request::post(format!("http://{address}/{method}"))
        .header(CONTENT_TYPE, "application/grpc")
        .header("te", "trailers")
}

pub fn grpc_prefix(length: usize) -> Vec<u8> {
    let mut prefix = Vec::new();
    prefix.put_uint(length as u64, GRPC_PREFIX_BYTES);
    prefix
}

pub fn grpc_message(message: &impl Message) -> Bytes {
    [grpc_prefix(message.encoded_len()), message.encode_to_vec()].concat().into()
}
