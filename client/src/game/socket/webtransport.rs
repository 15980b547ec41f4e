//! The WebTransport transport, and asking a server whether it has one.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tidings_proto::{ServerFrame, WebTransportOffer};
use tidings_tls::Trust;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::task::AbortOnDropHandle;
use web_transport_quinn::{
    Session,
    proto::ConnectRequest,
    quinn::{
        ClientConfig, Connection, Endpoint, TransportConfig, crypto::rustls::QuicClientConfig,
    },
};

use super::{Address, Socket, Transport, decode, fault, holding::Holding, websocket};

const PREFIX_BYTES: usize = 4;

/// The answer to `/v1/transports`. Past it, there is taken to be no offer.
const ANSWER_BYTES: usize = 16 << 10;

/// The asides that are read at once. More wait at the server.
const ASIDES: u8 = 32;

/// Nothing tells of a dead server until it is sent something.
const KEEPALIVE: Duration = Duration::from_secs(5);

/// HTTP/3's code for a close that is no fault of the protocol.
const NO_ERROR: u32 = 0x100;

pub(super) struct Offer {
    host: String,
    peer: SocketAddr,
    trust: Trust,
}

/// The snapshots that come on streams of their own.
pub(super) struct Asides {
    pub holding: Holding,
    streams: BoxStream<'static, io::Result<(u64, ServerFrame)>>,
    fault: Option<io::Error>,
    _closer: Closer,
}

/// The library has a task that would keep a dropped connection open.
struct Closer(Connection);

pub(super) async fn discover(address: &Address) -> io::Result<Offer> {
    let (stream, mut peer) = address.connect("http/1.1").await?;
    let (mut calls, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(fault)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let prefix = address.path.strip_suffix(websocket::PATH).unwrap_or_default();
    let request = Request::get(format!("{prefix}/v1/transports"))
        .header(header::HOST, &address.authority)
        .body(Empty::<Bytes>::new());
    let response = calls.send_request(request.map_err(fault)?).await.map_err(fault)?;
    let body = Limited::new(response.into_body(), ANSWER_BYTES).collect().await.map_err(fault)?;

    // Read loosely, so that a later server may say more.
    let answer: serde_json::Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    let mut offer = answer["webTransport"].as_object().cloned().unwrap_or_default();
    offer.retain(|name, _| name == "port" || name == "certificateHash");
    let WebTransportOffer { port, certificate_hash } = serde_json::from_value(offer.into())?;
    let port = u16::try_from(port).ok().filter(|&port| port != 0);
    peer.set_port(port.ok_or_else(|| fault("the server offers no WebTransport"))?);
    let trust = match certificate_hash.is_empty() {
        true => address.trust.clone(),
        false => Trust::hash(certificate_hash),
    };
    Ok(Offer { host: address.host.clone(), peer, trust })
}

impl Offer {
    pub async fn dial(self, frame_bytes: usize) -> io::Result<Socket> {
        let closer = Closer(self.connect().await?);
        let url = format!("https://{}:{}/v1/wt", self.host, self.peer.port());
        let request = ConnectRequest::new(url.parse::<url::Url>().map_err(fault)?);
        let session = Session::connect(closer.0.clone(), request).await.map_err(fault)?;
        let streams = session.open_bi().await.map_err(fault)?;
        let socket = Socket::prefixed(Transport::WebTransport, streams, PREFIX_BYTES, frame_bytes);

        let streams = stream::try_unfold(session, |session| async {
            Ok(Some((session.accept_uni().await.map_err(fault)?, session)))
        });
        let heard = super::Heard(socket.heard.0.clone());
        let streams =
            streams.map_ok(move |stream| read_aside(heard.listen_to(stream), frame_bytes));
        let streams = streams.try_buffer_unordered(ASIDES.into()).boxed();
        let asides =
            Asides { holding: Holding::new(frame_bytes), streams, fault: None, _closer: closer };
        Ok(Socket { asides: Some(asides), ..socket })
    }

    async fn connect(&self) -> io::Result<Connection> {
        let crypto = QuicClientConfig::try_from(self.trust.config(&[web_transport_quinn::ALPN])?);
        let mut config = ClientConfig::new(Arc::new(crypto.map_err(fault)?));
        let mut transport = TransportConfig::default();
        transport.keep_alive_interval(Some(KEEPALIVE)).max_concurrent_uni_streams(ASIDES.into());
        config.transport_config(Arc::new(transport));
        // Bound to no one interface, the socket follows the device from network to network.
        let local: IpAddr = match self.peer.ip() {
            ip if ip.is_loopback() => ip,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let endpoint = Endpoint::client((local, 0).into())?;
        let connecting =
            endpoint.connect_with(config, self.peer, self.host.trim_matches(['[', ']']));
        connecting.map_err(fault)?.await.map_err(fault)
    }
}

impl Asides {
    /// The frames of `main`, with each aside put in its place.
    pub fn poll_merged(
        &mut self,
        cx: &mut Context<'_>,
        mut main: impl FnMut(&mut Context<'_>) -> Poll<io::Result<ServerFrame>>,
    ) -> Poll<io::Result<ServerFrame>> {
        loop {
            if let Some(frame) = self.holding.pop() {
                return Poll::Ready(Ok(frame));
            }
            if self.fault.is_none()
                && let Poll::Ready(Some(aside)) = self.streams.poll_next_unpin(cx)
            {
                self.fault =
                    aside.and_then(|(number, frame)| self.holding.arrive(number, frame)).err();
                continue;
            }
            // A fault waits its turn: the server's reason may be among the unread frames.
            let Poll::Ready(frame) = main(cx) else {
                return self.fault.take().map_or(Poll::Pending, |fault| Poll::Ready(Err(fault)));
            };
            self.holding.receive(frame?)?;
        }
    }
}

async fn read_aside(
    mut stream: impl AsyncRead + Unpin,
    frame_bytes: usize,
) -> io::Result<(u64, ServerFrame)> {
    let (number, mut bytes) = (stream.read_u64().await?, Vec::new());
    if stream.take(frame_bytes as u64 + 1).read_to_end(&mut bytes).await? > frame_bytes {
        return Err(fault("a snapshot is larger than a frame may be"));
    }
    Ok((number, decode(bytes.into())?))
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close(NO_ERROR.into(), b"");
    }
}
