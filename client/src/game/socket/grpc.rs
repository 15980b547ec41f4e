//! The gRPC transport: one call of `Game.Open`. Frames that wait together leave in one chunk.

use std::io;

use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::{Request, body::Frame, client::conn::http2, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Address, Socket, Transport, fault};

/// A compression flag, which is always zero here, and a length of four bytes.
const PREFIX_BYTES: usize = 5;

const CHUNK_BYTES: usize = 16 << 10;

pub(super) async fn dial(address: &Address, frame_bytes: usize) -> io::Result<Socket> {
    let stream = TokioIo::new(address.connect("h2").await?.0);
    let (mut calls, connection) =
        http2::handshake(TokioExecutor::new(), stream).await.map_err(fault)?;
    // It ends when the call is dropped.
    tokio::spawn(connection);

    let (output, body) = tokio::io::duplex(CHUNK_BYTES);
    let request = Request::post(address.url("http", "/tidings.v1.Game/Open"))
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .body(StreamBody::new(ReaderStream::with_capacity(body, CHUNK_BYTES).map_ok(Frame::data)));
    let response = calls.send_request(request.map_err(fault)?).await.map_err(fault)?;
    if let Some(refusal) = tonic::Status::from_header_map(response.headers()) {
        return Err(fault(refusal.message()));
    } else if !response.status().is_success() {
        return Err(fault(format_args!("it answered {}", response.status())));
    }
    let input = StreamReader::new(response.into_body().into_data_stream().map_err(fault));
    Ok(Socket::prefixed(Transport::Grpc, (output, input), PREFIX_BYTES, frame_bytes))
}
