//! The client port: accepts sockets and upgrades them to WebSocket.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tidings_link::{accept, wire::Socket};
use tidings_proto::{Code, Error, ErrorReply};
use tokio::{net::TcpListener, time::timeout};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use crate::{Proxy, connections::stopping, websocket};

/// An upgrade request's headers. Past it, the request is refused.
const HEADER_BYTES: usize = 32 << 10;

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
            self.accept(socket);
        }
    }

    /// Serves a socket on which the client is about to send its HTTP request.
    pub fn accept(self: &Arc<Self>, socket: impl Socket) {
        // Two tasks, so that the second does not keep the memory of the HTTP exchange.
        let proxy = self.clone();
        self.connections.tasks.spawn(async move {
            let upgrade = timeout(proxy.settings.connect_timeout, proxy.upgrade(socket));
            if let Some(Ok(Some((socket, unread)))) =
                proxy.connections.draining.run_until_cancelled(upgrade).await
            {
                proxy.connections.tasks.spawn(websocket::serve(proxy.clone(), socket, unread));
            }
        });
    }

    async fn upgrade<S: Socket>(&self, socket: S) -> Option<(S, Vec<u8>)> {
        let upgrade = Mutex::new(None);
        let service = service_fn(|request| {
            std::future::ready(Ok::<_, Infallible>(self.respond(request, &upgrade)))
        });
        let http = http1::Builder::new()
            .max_buf_size(HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        http.with_upgrades().await.ok()?;
        let upgrade = upgrade.lock().take()?;
        let parts = upgrade.await.ok()?.downcast::<TokioIo<S>>().ok()?;
        Some((parts.io.into_inner(), parts.read_buf.to_vec()))
    }

    fn respond(
        &self,
        mut request: Request<Incoming>,
        upgrade: &Mutex<Option<OnUpgrade>>,
    ) -> Response<Full<Bytes>> {
        let unavailable = StatusCode::SERVICE_UNAVAILABLE;
        match request.uri().path() {
            "/healthz" => Response::new("ok\n".into()),
            "/readyz" if self.is_ready() => Response::new("ready\n".into()),
            "/readyz" => refuse(unavailable, Error::unavailable("no router can be reached")),
            "/v1/ws" if self.connections.is_draining() => refuse(unavailable, stopping()),
            "/v1/ws" if self.connections.tasks.len() > self.settings.connections => {
                refuse(unavailable, Error::unavailable("this proxy has all the connections it may"))
            }
            "/v1/ws" => match create_response_with_body(&request, Full::default) {
                Ok(response) => {
                    *upgrade.lock() = Some(hyper::upgrade::on(&mut request));
                    response
                }
                Err(error) => refuse(StatusCode::BAD_REQUEST, Error::invalid(error.to_string())),
            },
            _ => {
                let hint = "this is the client port, with a WebSocket at /v1/ws; backends use the API port";
                refuse(StatusCode::NOT_FOUND, Error::new(Code::NotFound, hint))
            }
        }
    }
}

fn refuse(status: StatusCode, error: Error) -> Response<Full<Bytes>> {
    let body =
        serde_json::to_vec(&ErrorReply { error: Some(error) }).expect("its code is a known one");
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
