//! The loads of callers who have no credential.

use anyhow::Result;
use prost::bytes::Bytes;

use super::{
    flood::Flood,
    http2::{self, Calls},
    target::Transport,
    wire::{OPEN, unfinished},
};

/// The most that any load opens.
pub const SOCKETS: usize = 8000;

/// Together they pass 1 GiB. A debug build accepts more too slowly, and the kernel then drops
/// newcomers from the full backlog.
const CHECK_HEADS: usize = 5500;

/// Fewer, since each takes the generator a TLS handshake.
const SESSIONS: usize = 2000;

/// Just under what a client may send before it has connected.
const CONNECT_BYTES: usize = 63 << 10;

/// Just under the client port's limit, and under the one that hyper has unless told otherwise.
const HEAD_BYTES: [usize; 2] = [31 << 10, 390 << 10];

pub async fn leave_connects_unfinished(flood: &Flood) {
    let frame = unfinished(flood.transport, CONNECT_BYTES);
    let on_a_connection = async |_| {
        let mut wire = flood.open_wire().await?;
        flood.tally.opened();
        wire.write(frame.clone()).await?;
        flood.tally.sent(&frame);
        wire.read().await.map(drop)
    };
    let clients = flood.target.clients;
    let on_a_call = async |calls: &Calls, _| {
        let (reply, mut body) = calls.begin(http2::grpc_head(clients, OPEN)).await?;
        flood.tally.opened();
        body.write(frame.clone()).await?;
        flood.tally.sent(&frame);
        http2::accepted(reply).await?.data().await;
        Ok(())
    };
    match flood.transport {
        Transport::Grpc => flood.keep_calling(clients, 290, 64, on_a_call).await,
        Transport::WebTransport => flood.keep_trying(SESSIONS, on_a_connection).await,
        _ => flood.keep_trying(SOCKETS, on_a_connection).await,
    }
}

pub async fn leave_heads_unfinished(flood: &Flood) {
    let target = &flood.target;
    let address = if flood.transport.is_backend() { target.api } else { target.clients };
    let head = |bytes| format!("GET /healthz HTTP/1.1\r\nX-Padding: {}", "x".repeat(bytes));
    let heads = HEAD_BYTES.map(head).map(Bytes::from);
    let hoard = async |socket: usize| {
        flood.leave_request_unfinished(address, &heads[socket % heads.len()]).await
    };
    flood.keep_trying(if flood.shrink > 1 { CHECK_HEADS } else { SOCKETS }, hoard).await;
}

pub async fn leave_sessions_idle(flood: &Flood) {
    let idle = async |_| -> Result<()> {
        let open = flood.open_session().await?;
        flood.tally.opened();
        Err(open.session.closed().await.into())
    };
    flood.keep_trying(SESSIONS, idle).await;
}

pub async fn watch_health(flood: &Flood) {
    let api = flood.target.api;
    let watch = async |calls: &Calls, _| {
        let head = http2::grpc_head(api, "grpc.health.v1.Health/Watch");
        flood.tally.opened();
        let (mut states, _) = calls.call(head, http2::grpc_message(&())).await?;
        while states.data().await.transpose()?.is_some() {
            flood.tally.answered();
        }
        Ok(())
    };
    flood.keep_calling(api, 64, 1024, watch).await;
}
