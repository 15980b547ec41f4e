//! Serves HTTP/1 or HTTP/2 on one socket, until it ends, is overdue or is evicted.

use std::{
    future::{poll_fn, ready},
    io, mem,
    pin::pin,
    sync::Arc,
    task::Poll,
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::Either, stream::FuturesUnordered};
use hyper::{Request, Response, body::Incoming, service::service_fn, upgrade::Upgraded};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tidings_link::wire::Socket;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Carrier, Exchange, metered::Metered};

/// How many times a socket is looked at within the time allowed for a head.
const LOOKS: u32 = 4;

enum Alarm {
    /// The requests under way may finish.
    Close,
    Drop,
}

/// Says whether the socket came to an orderly end, as it does at an upgrade.
pub async fn serve_http<F: Future<Output = Response<Body>> + Send + 'static>(
    server: &auto::Builder<TokioExecutor>,
    socket: impl Socket,
    carrier: &Arc<Carrier>,
    stop: &CancellationToken,
    respond: impl Fn(Request<Incoming>, Exchange) -> F,
) -> bool {
    let service = service_fn(|request| {
        let exchange = Exchange::begin(carrier.clone(), &request);
        // An error ends HTTP/1, and costs HTTP/2 less than an answer.
        match carrier.holder().is_evicted() {
            true => Either::Left(ready(Err(io::Error::other("the socket has been evicted")))),
            // Boxed, so that a stream does not hold its memory for as long as its reply lasts.
            false => Either::Right(Box::pin(respond(request, exchange)).map(Ok)),
        }
    });
    let socket = TokioIo::new(Metered::new(socket, carrier.clone()));
    let mut http = pin!(server.serve_connection_with_upgrades(socket, service));
    // In a set, which looks at each only when it has been woken.
    let mut alarms = FuturesUnordered::new();
    alarms.push(until_evicted(carrier).map(|()| Alarm::Drop).boxed());
    alarms.push(stop.run_until_cancelled(until_overdue(carrier)).map(|_| Alarm::Close).boxed());
    let mut has_given_way = false;
    poll_fn(|cx| {
        while let Poll::Ready(Some(alarm)) = alarms.poll_next_unpin(cx) {
            let Alarm::Close = alarm else { return Poll::Ready(false) };
            http.as_mut().graceful_shutdown();
            alarms.push(until_grace_ends(carrier).map(|()| Alarm::Drop).boxed());
        }
        // The runtime would run this straight after each call that has a reply. From the back of
        // its queue, all the replies that are ready share a write.
        if !mem::take(&mut has_given_way) && carrier.has_several_calls() {
            has_given_way = true;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        http.as_mut().poll(cx).map(|result| result.is_ok())
    })
    .await
}

/// The socket that [`serve_http`] was given, and what has been read from it past the request.
pub(crate) fn take_socket<S: Socket>(upgraded: Upgraded) -> Option<(S, Bytes)> {
    let parts = auto::upgrade::downcast::<TokioIo<Metered<S>>>(upgraded).ok()?;
    Some((parts.io.into_inner().socket, parts.read_buf))
}

async fn until_evicted(carrier: &Carrier) {
    while carrier.holder().unless_evicted(carrier.moved.notified()).await.is_some() {}
}

async fn until_overdue(carrier: &Carrier) {
    while !carrier.is_overdue(Instant::now()) {
        sleep(carrier.deadlines().head / LOOKS).await;
    }
}

/// Players leave in their own time, and the grace begins after the last.
async fn until_grace_ends(carrier: &Carrier) {
    loop {
        let had_players = carrier.has_players();
        sleep(carrier.deadlines().grace).await;
        if !had_players && !carrier.has_players() {
            return;
        }
    }
}
