//! The WebSocket transport: one protobuf frame a message.

use std::{
    fmt::Display,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use futures_util::{SinkExt, StreamExt};
use prost::Message as _;
use tidings_proto::{ClientFrame, Error, ServerFrame};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{self, Message, http::Uri, protocol::WebSocketConfig},
};
use tokio_util::io::InspectReader;

/// The library zeroes this much before every read, so its default of 128 KiB is costly.
const READ_BUFFER_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub(super) struct Address {
    host_and_port: String,
    url: String,
}

pub(super) struct Socket {
    stream: WebSocketStream<InspectReader<TcpStream, OnRead>>,
    heard: Arc<AtomicBool>,
}

type OnRead = Box<dyn FnMut(&[u8]) + Send>;

impl Address {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let wrong = || Error::invalid("url: must look like ws://HOST:PORT");
        let uri: Uri = url.parse().map_err(|_| wrong())?;
        let authority = uri.authority().filter(|_| uri.scheme_str() == Some("ws"));
        let (authority, host) = authority.zip(uri.host()).ok_or_else(wrong)?;
        let port = authority.as_str().strip_prefix(host).ok_or_else(wrong)?;
        if host.is_empty() || (!port.is_empty() && uri.port().is_none()) {
            return Err(wrong());
        }
        let url = if uri.path() == "/" { format!("ws://{authority}/v1/ws") } else { url.into() };
        Ok(Self { host_and_port: format!("{host}:{}", uri.port_u16().unwrap_or(80)), url })
    }
}

impl Socket {
    pub async fn dial(address: Address, frame_bytes: usize) -> Result<Self, Error> {
        let Address { host_and_port, url } = address;
        let failed = |cause: &dyn Display| {
            Error::unavailable(format!("cannot connect to {host_and_port}: {cause}"))
        };
        let tcp = TcpStream::connect(&host_and_port).await.map_err(|error| failed(&error))?;
        tcp.set_nodelay(true).map_err(|error| failed(&error))?;

        let heard = Arc::new(AtomicBool::new(false));
        let flag = heard.clone();
        let on_read: OnRead = Box::new(move |_| flag.store(true, Ordering::Relaxed));
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_frame_size(Some(frame_bytes))
            .max_message_size(Some(frame_bytes));
        let upgrade = client_async_with_config(url, InspectReader::new(tcp, on_read), Some(config));
        let (stream, _) = upgrade.await.map_err(|error| failed(&error))?;
        Ok(Self { stream, heard })
    }

    /// Sends all that `outgoing` gives while it waits for a frame. It may be cancelled.
    pub async fn exchange(
        &mut self,
        mut outgoing: impl FnMut() -> Option<ClientFrame>,
    ) -> Result<ServerFrame, Error> {
        poll_fn(|cx| {
            let sent = self.poll_send(cx, &mut outgoing);
            // A failed write waits its turn: the server's reason may be among the unread frames.
            match (self.poll_receive(cx), sent) {
                (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(broken(error))),
                (received, _) => received,
            }
        })
        .await
    }

    /// Whether any bytes came since the last call.
    pub fn take_heard(&self) -> bool {
        self.heard.swap(false, Ordering::Relaxed)
    }

    pub async fn close(mut self) {
        _ = self.stream.close(None).await;
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        outgoing: &mut impl FnMut() -> Option<ClientFrame>,
    ) -> Poll<tungstenite::Result<()>> {
        loop {
            ready!(self.stream.poll_ready_unpin(cx))?;
            let Some(frame) = outgoing() else { return self.stream.poll_flush_unpin(cx) };
            self.stream.start_send_unpin(Message::binary(frame.encode_to_vec()))?;
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<ServerFrame, Error>> {
        loop {
            return Poll::Ready(match ready!(self.stream.poll_next_unpin(cx)) {
                Some(Ok(Message::Binary(bytes))) => ServerFrame::decode(bytes).map_err(broken),
                Some(Ok(Message::Text(_))) => Err(broken("the server sent text, not protobuf")),
                Some(Ok(Message::Close(Some(close)))) if !close.reason.is_empty() => {
                    Err(broken(format_args!("the server closed it: {}", close.reason)))
                }
                Some(Ok(Message::Close(_))) | None => Err(broken("the server closed it")),
                Some(Ok(_)) => continue,
                Some(Err(error)) => Err(broken(error)),
            });
        }
    }
}

fn broken(cause: impl Display) -> Error {
    Error::unavailable(format!("the connection ended: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_path_is_added_and_other_urls_are_refused() {
        for (given, host_and_port, url) in [
            ("ws://a:1", "a:1", "ws://a:1/v1/ws"),
            ("ws://[::1]:1/", "[::1]:1", "ws://[::1]:1/v1/ws"),
            ("ws://a/game/v1/ws", "a:80", "ws://a/game/v1/ws"),
        ] {
            let address = Address::parse(given).unwrap();
            assert_eq!((&*address.host_and_port, &*address.url), (host_and_port, url));
        }
        for url in ["", "a:1", "http://a:1", "wss://a", "ws://a:99999", "ws://me:secret@a:1"] {
            assert!(Address::parse(url).is_err(), "{url}");
        }
    }
}
