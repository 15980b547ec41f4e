//! One connection's frames, over whichever transport.

mod grpc;
mod holding;
mod websocket;
mod webtransport;

use std::{
    fmt::Display,
    future::poll_fn,
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_util::{Sink, SinkExt, StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message as _;
use tidings_proto::{ClientFrame, Error, ServerFrame};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_util::{codec::LengthDelimitedCodec, io::InspectReader};

use self::webtransport::Asides;
use super::Transport;
use crate::address::Address;

/// How long [`Transport::Auto`] gives the question of what the server offers, and then WebTransport.
const TRIAL: Duration = Duration::from_secs(2);

pub(super) struct Socket {
    pub transport: Transport,
    asides: Option<Asides>,
    output: Pin<Box<dyn Sink<Bytes, Error = io::Error> + Send>>,
    input: BoxStream<'static, io::Result<Bytes>>,
    heard: Heard,
}

/// Set whenever bytes come, whether or not they complete a frame.
#[derive(Clone, Default)]
struct Heard(Arc<AtomicBool>);

impl Socket {
    pub async fn dial(
        address: Address,
        transport: Transport,
        frame_bytes: usize,
    ) -> Result<Self, Error> {
        let dial = async {
            match transport {
                Transport::WebSocket => websocket::dial(&address, frame_bytes).await,
                Transport::Grpc => grpc::dial(&address, frame_bytes).await,
                Transport::WebTransport => {
                    webtransport::discover(&address).await?.dial(frame_bytes).await
                }
                Transport::Auto => match Self::try_web_transport(&address, frame_bytes).await {
                    Ok(socket) => Ok(socket),
                    Err(error) => {
                        tracing::debug!(%error, "falling back to WebSocket");
                        websocket::dial(&address, frame_bytes).await
                    }
                },
            }
        };
        let failed = |cause| format!("cannot connect to {}: {cause}", address.authority);
        dial.await.map_err(|cause| Error::unavailable(failed(cause)))
    }

    /// Sends all that `outgoing` gives while it waits for a frame. It may be cancelled.
    pub async fn exchange(
        &mut self,
        mut outgoing: impl FnMut() -> Option<ClientFrame>,
    ) -> Result<ServerFrame, Error> {
        let exchange = poll_fn(|cx| {
            let sent = self.poll_send(cx, &mut outgoing);
            // A failed write waits its turn: the server's reason may be among the unread frames.
            match (self.poll_receive(cx), sent) {
                (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
                (received, _) => received,
            }
        });
        exchange.await.map_err(|cause| Error::unavailable(format!("the connection ended: {cause}")))
    }

    /// Whether any bytes came since the last call.
    pub fn take_heard(&self) -> bool {
        self.heard.0.swap(false, Ordering::Relaxed)
    }

    pub async fn close(mut self) {
        if self.output.close().await.is_ok() && self.transport == Transport::WebTransport {
            // No kernel would send the goodbye after the program has ended.
            while let Some(Ok(_)) = self.input.next().await {}
        }
    }

    async fn try_web_transport(address: &Address, frame_bytes: usize) -> io::Result<Self> {
        let offer = timeout(TRIAL, webtransport::discover(address)).await??;
        timeout(TRIAL, offer.dial(frame_bytes)).await?
    }

    /// Over two streams in which each frame follows its big-endian length.
    fn prefixed(
        transport: Transport,
        (output, input): (impl AsyncWrite + Send + 'static, impl AsyncRead + Send + 'static),
        prefix_bytes: usize,
        frame_bytes: usize,
    ) -> Self {
        let (heard, mut codec) = (Heard::default(), LengthDelimitedCodec::builder());
        codec.length_field_length(prefix_bytes);
        let output = Box::pin(codec.max_frame_length(u32::MAX as usize).new_write(output));
        let input = codec.max_frame_length(frame_bytes).new_read(heard.listen_to(input));
        Self {
            transport,
            output,
            input: input.map_ok(BytesMut::freeze).boxed(),
            asides: None,
            heard,
        }
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        outgoing: &mut impl FnMut() -> Option<ClientFrame>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.output.poll_ready_unpin(cx))?;
            let Some(frame) = outgoing() else { return self.output.poll_flush_unpin(cx) };
            if let Some(asides) = &mut self.asides {
                asides.holding.note_sent(&frame);
            }
            self.output.start_send_unpin(frame.encode_to_vec().into())?;
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<ServerFrame>> {
        let mut main = |cx: &mut Context<'_>| {
            let bytes = ready!(self.input.poll_next_unpin(cx));
            Poll::Ready(decode(bytes.unwrap_or_else(|| Err(fault("the server closed it")))?))
        };
        match &mut self.asides {
            Some(asides) => asides.poll_merged(cx, main),
            None => main(cx),
        }
    }
}

impl Heard {
    fn listen_to<R: AsyncRead>(&self, input: R) -> InspectReader<R, impl FnMut(&[u8]) + use<R>> {
        let flag = self.0.clone();
        InspectReader::new(input, move |_| flag.store(true, Ordering::Relaxed))
    }
}

fn decode(bytes: Bytes) -> io::Result<ServerFrame> {
    ServerFrame::decode(bytes).map_err(fault)
}

fn fault(cause: impl Display) -> io::Error {
    io::Error::other(cause.to_string())
}
