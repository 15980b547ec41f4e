//! The gRPC transport: one call of `Game.Open` is one connection.
//!
//! It goes around tonic, which would encode each frame again for every client.

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::{BufMut, Bytes};
use futures_channel::{mpsc, oneshot};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    HeaderMap, Request, Response,
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
};
use tidings_proto::Error;
use tokio::io::AsyncWrite;
use tokio_util::io::StreamReader;
use tonic::Status;

use crate::{
    Proxy,
    connection::{self, Activity, Arrival, Inlet, Input, Outlet, Received, Transport},
    outbox::{Next, Outbox},
    port::Exchange,
};

pub(crate) const PATH: &str = "/tidings.v1.Game/Open";

/// A compression flag, which is always zero here, and a length of four bytes.
const PREFIX_BYTES: usize = 5;

/// A large frame is handed over in pieces of this size, so that a slow client shows progress.
const CHUNK_BYTES: usize = 64 << 10;

/// What a call takes before its client has signed in, and then while it is idle, with its socket.
const STRANGER_BYTES: usize = 8 << 10;
const SEAT_BYTES: usize = 34 << 10;

struct Call {
    exchange: Exchange,
    inlet: Inlet<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>>,
    outlet: Outlet<Chunks>,
}

/// The response's body. Each write is one chunk of it.
///
/// Tokio's channel would set 3 KiB aside for its one place.
struct Chunks(mpsc::Sender<Frame<Bytes>>);

pub(crate) fn open(
    proxy: &Arc<Proxy>,
    request: Request<Incoming>,
    from: IpAddr,
    mut exchange: Exchange,
) -> Result<Response<Body>, Error> {
    let seat_bytes = SEAT_BYTES + exchange.carrier().tls_bytes();
    proxy.connections.check_room(seat_bytes)?;
    if request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
        return Ok(Status::unimplemented("messages must not be compressed").into_http());
    }
    let (sender, chunks) = mpsc::channel(0);
    // A client that has no more to say goes on receiving, until it cancels the call.
    let (while_replying, cancelled) = oneshot::channel::<()>();
    let cancelled = cancelled.map(|_| Ok(Bytes::new())).into_stream();
    let input = request.into_body().into_data_stream().map_err(io::Error::other).chain(cancelled);
    let charge = exchange.carrier().holder().charge(STRANGER_BYTES);
    let arrival = Box::new(Arrival { from, seat_bytes, charge });
    exchange.become_connection();
    let call = Call {
        exchange,
        inlet: Inlet::new(StreamReader::new(input.boxed()), PREFIX_BYTES, proxy.limits.post_bytes),
        outlet: Outlet::new(Chunks(sender)),
    };
    let carried = proxy.connections.carried.token();
    let serving = connection::serve(proxy.clone(), call, arrival);
    proxy.connections.tasks.spawn(serving.map(|()| drop(carried)));

    let body = chunks.map(move |chunk| {
        let _ = &while_replying;
        Ok::<_, Infallible>(chunk)
    });
    let mut response = Response::new(Body::new(StreamBody::new(body)));
    let mut kind = HeaderValue::from_static("application/grpc");
    // That keeps it out of HTTP/2's table of headers, which then takes no memory.
    kind.set_sensitive(true);
    response.headers_mut().insert(CONTENT_TYPE, kind);
    Ok(response)
}

impl Transport for Call {
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Received> {
        self.inlet.poll_receive(cx)
    }

    fn input(&self) -> Input {
        self.inlet.input()
    }

    fn sign_in(&mut self) {
        self.exchange.sign_in();
        self.inlet.lift_allowance();
    }

    fn poll_send(&mut self, outbox: &Outbox, cx: &mut Context<'_>) -> Poll<io::Result<Next>> {
        let header = |batch: &mut Vec<u8>, length| batch.put_uint(length as u64, PREFIX_BYTES);
        self.outlet.poll_send(outbox, cx, header, |_| None)
    }

    fn take_activity(&mut self) -> Activity {
        // HTTP/2's own pings find a client that has vanished.
        Activity { heard: true, ..self.outlet.take_activity() }
    }

    async fn close(&mut self, reason: Option<Error>) -> io::Result<()> {
        let mut trailers = HeaderMap::new();
        let status = reason.map_or_else(|| Status::cancelled("the client left"), Status::from);
        status.add_header(&mut trailers).map_err(io::Error::other)?;
        let body = &mut self.outlet.socket.0;
        poll_fn(|cx| body.poll_ready(cx)).await.map_err(gone)?;
        body.start_send(Frame::trailers(trailers)).map_err(gone)?;
        self.inlet.discard().await
    }
}

impl AsyncWrite for Chunks {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.0.poll_ready(cx)).map_err(gone)?;
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.start_send(Frame::data(Bytes::copy_from_slice(chunk))).map_err(gone)?;
        Poll::Ready(Ok(chunk.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn gone<E>(_: E) -> io::Error {
    io::ErrorKind::BrokenPipe.into()
}
