//! The client port's TCP side: accepts sockets and speaks HTTP/1 or HTTP/2 on them.

mod balancer;
mod forwarded;
mod routes;
mod socket;

use std::{io, net::IpAddr, sync::Arc};

use hyper_util::{
    rt::{TokioExecutor, TokioTimer},
    server::conn::auto,
};
use tidings_link::wire::Socket;
use tidings_metrics::Budget;
use tidings_tls::{Stream, Tls};
use tokio::{
    net::{TcpListener, TcpStream},
    task::yield_now,
    time::timeout,
};

pub use self::forwarded::Balancers;
use self::routes::{Upgrade, Visit};
pub(crate) use self::socket::ClientSocket;
use crate::{
    Proxy,
    connection::{Arrival, CLOSE_TIMEOUT},
    port::{Carrier, Deadlines, IDLE_TIME, serve_http, take_socket},
    websocket,
};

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
        let draining = &self.connections.draining;
        let tls = Arc::new(tls);
        let entrance = &self.connections.entrance;
        while let Some(socket) = draining.run_until_cancelled(entrance.accept(&listener)).await {
            if !self.make_room_for_a_socket().await {
                Budget::Connections.shed("too many sockets; see proxy.connections");
                continue;
            }
            // This fails only on a socket that is already dead, as its first read will show.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(KERNEL_BACKLOG_BYTES);
            let Ok(peer) = socket.peer_addr() else { continue };
            let carrier = self.carrier(peer.ip(), tls.identity().is_some());
            let proxy = self.clone();
            let tls = tls.clone();
            self.connections.carriers.spawn(async move {
                let holder = carrier.holder();
                let greeting = proxy.greet(socket, peer.ip(), &tls);
                let greeting =
                    holder.unless_evicted(timeout(proxy.settings.connect_timeout, greeting));
                match proxy.connections.draining.run_until_cancelled(greeting).await.flatten() {
                    Some(Ok(Ok((socket, from)))) => proxy.carry(socket, from, carrier),
                    Some(Ok(Err(error))) => tracing::debug!("cannot greet a client: {error}"),
                    Some(Err(_)) | None => {}
                }
            });
        }
    }

    /// Serves a socket on which the client is about to speak HTTP.
    pub fn accept(self: &Arc<Self>, socket: impl Socket, from: IpAddr) {
        self.carry(socket, from, self.carrier(from, false));
    }

    fn carry(self: &Arc<Self>, socket: impl Socket, from: IpAddr, carrier: Arc<Carrier>) {
        self.connections.carriers.spawn(self.clone().serve_http(socket, from, carrier));
    }

    /// Those who have not signed in give way to the newcomer.
    async fn make_room_for_a_socket(&self) -> bool {
        if self.connections.has_room_for_a_socket() {
            return true;
        }
        let is_made = self.connections.entrance.strangers.thin_out();
        // Their tasks close them.
        yield_now().await;
        is_made || self.connections.has_room_for_a_socket()
    }

    fn carrier(&self, peer: IpAddr, has_tls: bool) -> Arc<Carrier> {
        let head = self.settings.connect_timeout;
        // Some balancers open their sockets ahead of need.
        let first = if self.settings.trusted_balancers.includes(peer) { IDLE_TIME } else { head };
        let deadlines = Deadlines { first, head, grace: CLOSE_TIMEOUT };
        Carrier::new(&self.connections.entrance, has_tls, deadlines)
    }

    async fn greet(
        &self,
        mut socket: TcpStream,
        mut from: IpAddr,
        tls: &Tls,
    ) -> io::Result<(Stream<ClientSocket>, IpAddr)> {
        if self.settings.proxy_protocol {
            from = balancer::read_header(&mut socket).await?.unwrap_or(from);
        }
        let socket = ClientSocket::new(socket, self.settings.io_uring);
        Ok((tls.accept(socket).await?, from))
    }

    async fn serve_http<S: Socket>(
        self: Arc<Self>,
        socket: S,
        peer: IpAddr,
        carrier: Arc<Carrier>,
    ) -> Option<()> {
        let visit = Arc::new(Visit::new(self.clone(), peer));
        let respond = |request, exchange| visit.clone().respond(request, exchange);
        let draining = &self.connections.draining;
        serve_http(&self.http_server(), socket, &carrier, draining, respond).await.then_some(())?;

        let Upgrade { socket, from } = visit.take_upgrade()?;
        let (socket, unread) = take_socket::<S>(socket.await.ok()?)?;
        let seat_bytes = websocket::SEAT_BYTES + carrier.tls_bytes();
        let charge = carrier.holder().charge(websocket::STRANGER_BYTES + carrier.tls_bytes());
        let arrival = Box::new(Arrival { from, seat_bytes, charge });
        // Another task, so that it does not keep the memory of the HTTP exchange.
        self.connections.tasks.spawn(websocket::serve(
            self.clone(),
            socket,
            unread.to_vec(),
            arrival,
        ));
        Some(())
    }

    fn http_server(&self) -> auto::Builder<TokioExecutor> {
        let mut server = auto::Builder::new(TokioExecutor::new());
        // Nothing here is cached, and a date would be a fifth of the answer to an upgrade.
        server.http1().max_buf_size(HEADER_BYTES as usize).auto_date_header(false).writev(true);
        server
            .http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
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
