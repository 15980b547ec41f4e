//! The client port's TCP side: accepts sockets and speaks HTTP/1 or HTTP/2 on them.

mod balancer;
mod routes;

use std::{convert::Infallible, io, net::IpAddr, pin::pin, sync::Arc};

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tidings_link::{accept, wire::Socket};
use tidings_metrics::Budget;
use tidings_tls::{Stream, Tls};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use self::routes::Visit;
use crate::{Proxy, connection::CLOSE_TIMEOUT, websocket};

/// A request's headers. Past it, the request is refused.
const HEADER_BYTES: u32 = 32 << 10;

/// Calls under way on one HTTP/2 connection. More wait at the client.
const STREAMS: u32 = 64;

/// What a call may send ahead of being read, and what may wait to be sent on it.
const STREAM_BYTES: u32 = 64 << 10;

/// A backlog is better kept in the outbox, where it can be skipped, than in the kernel.
#[cfg(target_os = "linux")]
const KERNEL_BACKLOG_BYTES: u32 = 128 << 10;

impl Proxy {
    /// Accepts clients until the proxy drains.
    pub async fn listen(self: &Arc<Self>, listener: TcpListener, tls: Tls) {
        let (draining, tls) = (&self.connections.draining, Arc::new(tls));
        while let Some(socket) = draining.run_until_cancelled(accept(&listener)).await {
            if !self.connections.has_room_for_a_socket(self.settings.connections) {
                Budget::Connections.shed("too many sockets");
                continue;
            }
            // This fails only on a socket that is already dead, as its first read will show.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(KERNEL_BACKLOG_BYTES);
            let (proxy, tls) = (self.clone(), tls.clone());
            self.connections.carriers.spawn(async move {
                let greeting = timeout(proxy.settings.connect_timeout, proxy.greet(socket, &tls));
                match proxy.connections.draining.run_until_cancelled(greeting).await {
                    Some(Ok(Ok((socket, from)))) => proxy.accept(socket, from),
                    Some(Ok(Err(error))) => tracing::debug!("cannot greet a client: {error}"),
                    Some(Err(_)) | None => {}
                }
            });
        }
    }

    /// Serves a socket on which the client is about to speak HTTP.
    pub fn accept(self: &Arc<Self>, socket: impl Socket, from: IpAddr) {
        self.connections.carriers.spawn(self.clone().serve_http(socket, from));
    }

    async fn greet(
        &self,
        mut socket: TcpStream,
        tls: &Tls,
    ) -> io::Result<(Stream<TcpStream>, IpAddr)> {
        let mut from = socket.peer_addr()?.ip();
        if self.settings.proxy_protocol {
            from = balancer::read_header(&mut socket).await?.unwrap_or(from);
        }
        Ok((tls.accept(socket).await?, from))
    }

    async fn serve_http<S: Socket>(self: Arc<Self>, socket: S, from: IpAddr) -> Option<()> {
        let visit = Arc::new(Visit::new(self.clone(), from));
        let service = service_fn(|request| visit.clone().respond(request).map(Ok::<_, Infallible>));
        let server = self.http_server();
        let mut http = pin!(server.serve_connection_with_upgrades(TokioIo::new(socket), service));
        let idle = async {
            let wait = || sleep(self.settings.connect_timeout);
            visit.until_idle(|| self.connections.draining.run_until_cancelled(wait())).await;
        };
        tokio::select! {
            biased;
            result = http.as_mut() => result.ok()?,
            () = idle => {
                http.as_mut().graceful_shutdown();
                tokio::select! {
                    biased;
                    result = http => result.ok()?,
                    () = visit.until_idle(|| sleep(CLOSE_TIMEOUT)) => return None,
                }
            }
        }
        let (upgrade, seat) = visit.take_upgrade()?;
        let parts = auto::upgrade::downcast::<TokioIo<S>>(upgrade.await.ok()?).ok()?;
        // Another task, so that it does not keep the memory of the HTTP exchange.
        seat.spawn(websocket::serve(
            self.clone(),
            parts.io.into_inner(),
            parts.read_buf.to_vec(),
            from,
        ));
        Some(())
    }

    fn http_server(&self) -> auto::Builder<TokioExecutor> {
        let mut server = auto::Builder::new(TokioExecutor::new());
        // Nothing here is cached, and a date would be a fifth of the answer to an upgrade.
        server.http1().max_buf_size(HEADER_BYTES as usize).auto_date_header(false);
        server
            .http2()
            .timer(TokioTimer::new())
            .max_header_list_size(HEADER_BYTES)
            .max_concurrent_streams(STREAMS)
            .initial_stream_window_size(STREAM_BYTES)
            // So that a call whose input is left unread holds up no other.
            .initial_connection_window_size(STREAMS * STREAM_BYTES)
            .max_send_buf_size(STREAM_BYTES as usize)
            .keep_alive_interval(self.settings.heartbeat)
            .keep_alive_timeout(2 * self.settings.heartbeat);
        server
    }
}
