//! The client port: accepts sockets and upgrades them to WebSocket.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER},
    server::conn::http1,
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tidings_link::{accept, wire::Socket};
use tidings_metrics::Budget;
use tidings_proto::{Error, ErrorReply};
use tokio::{net::TcpListener, time::timeout};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use crate::{OpenCall, Proxy, connections::stopping, websocket};

/// An upgrade request's headers. Past it, the request is refused.
const HEADER_BYTES: usize = 32 << 10;

/// The body of an [`OpenCall`]. Past it, the request is refused.
const BODY_BYTES: usize = 8 << 10;

/// A backlog is better kept in the outbox, where it can be skipped, than in the kernel.
#[cfg(target_os = "linux")]
const KERNEL_BACKLOG_BYTES: u32 = 128 << 10;

impl Proxy {
    /// Accepts clients until the proxy drains.
    pub async fn listen(self: &Arc<Self>, listener: TcpListener) {
        let draining = &self.connections.draining;
        while let Some(socket) = draining.run_until_cancelled(accept(&listener)).await {
            // This fails only on a socket that is already dead, as its first read will show.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(KERNEL_BACKLOG_BYTES);
            if let Ok(from) = socket.peer_addr() {
                self.accept(socket, from.ip());
            }
        }
    }

    /// Serves a socket on which the client is about to send its HTTP request.
    pub fn accept(self: &Arc<Self>, socket: impl Socket, from: IpAddr) {
        // Two tasks, so that the second does not keep the memory of the HTTP exchange.
        let proxy = self.clone();
        self.connections.tasks.spawn(async move {
            let upgrade = timeout(proxy.settings.connect_timeout, proxy.upgrade(socket, from));
            if let Some(Ok(Some((socket, unread)))) =
                proxy.connections.draining.run_until_cancelled(upgrade).await
            {
                proxy.connections.tasks.spawn(websocket::serve(
                    proxy.clone(),
                    socket,
                    unread,
                    from,
                ));
            }
        });
    }

    async fn upgrade<S: Socket>(&self, socket: S, from: IpAddr) -> Option<(S, Vec<u8>)> {
        let upgrade = Mutex::new(None);
        let service = service_fn(|request| {
            self.respond(request, from, &upgrade)
                .map(|response| Ok::<_, Infallible>(response.unwrap_or_else(refuse)))
        });
        let http = http1::Builder::new()
            .max_buf_size(HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        http.with_upgrades().await.ok()?;
        let upgrade = upgrade.lock().take()?;
        let parts = upgrade.await.ok()?.downcast::<TokioIo<S>>().ok()?;
        Some((parts.io.into_inner(), parts.read_buf.to_vec()))
    }

    async fn respond(
        &self,
        mut request: Request<Incoming>,
        from: IpAddr,
        upgrade: &Mutex<Option<OnUpgrade>>,
    ) -> Result<Response<Full<Bytes>>, Error> {
        match request.uri().path() {
            "/healthz" => Ok(Response::new("ok\n".into())),
            "/readyz" if self.is_ready() => Ok(Response::new("ready\n".into())),
            "/readyz" => Err(Error::unavailable("no router can be reached")),
            "/v1/ws" if self.connections.is_draining() => Err(stopping()),
            "/v1/ws" if self.connections.tasks.len() > self.settings.connections => {
                Err(Budget::Connections.shed("this proxy has all the connections it may"))
            }
            "/v1/ws" => {
                let response = create_response_with_body(&request, Full::default)
                    .map_err(|error| Error::invalid(error.to_string()))?;
                *upgrade.lock() = Some(hyper::upgrade::on(&mut request));
                Ok(response)
            }
            _ => self.pass_on(request, from).await,
        }
    }

    async fn pass_on(
        &self,
        request: Request<Incoming>,
        from: IpAddr,
    ) -> Result<Response<Full<Bytes>>, Error> {
        let (head, body) = request.into_parts();
        let too_large = |_| Error::limit(format!("the body has more than {BODY_BYTES} bytes"));
        let body = Limited::new(body, BODY_BYTES).collect().await.map_err(too_large)?;
        let body = (head.method == Method::POST).then(|| body.to_bytes());
        let hint = "this is the client port, with a WebSocket at /v1/ws; backends use the API port";
        let answer = self.rules.answer(OpenCall { path: head.uri.path().into(), body, from });
        Ok(json(answer.ok_or_else(|| Error::not_found(hint))?.await?))
    }
}

fn refuse(error: Error) -> Response<Full<Bytes>> {
    let status = StatusCode::from_u16(error.http_status()).expect("each code has a valid one");
    let retry_after = error.retry_after_seconds().map(|seconds| (RETRY_AFTER, seconds.into()));
    let body = serde_json::to_vec(&ErrorReply { error: Some(error) });
    let mut response = json(body.expect("its code is a known one"));
    *response.status_mut() = status;
    response.headers_mut().extend(retry_after);
    response
}

fn json(body: Vec<u8>) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
