//! The WebSocket transport: one frame a message, JSON in text or protobuf in binary.

mod framing;
mod reader;

use std::{
    future::poll_fn,
    io,
    sync::Arc,
    task::{Context, Poll},
};

use tidings_link::wire::Socket;
use tidings_proto::{Code, Error};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::{
    self, Message,
    error::ProtocolError,
    protocol::{
        CloseFrame,
        frame::{
            FrameHeader,
            coding::{CloseCode, Control, Data, OpCode},
        },
    },
};

use self::reader::Reader;
use crate::{
    Proxy,
    connection::{self, Activity, Arrival, CONNECT_BYTES, End, Input, Outlet, Received, Transport},
    frame::Format,
    outbox::{Next, Outbox},
};

/// What a client takes before it has signed in, and then while it is idle, without TLS.
pub(crate) const STRANGER_BYTES: usize = 4 << 10;
pub(crate) const SEAT_BYTES: usize = 2 << 10;

/// Pieces that may wait for the socket before a client's pings are left unread.
const UNSENT_PIECES: usize = 16;

struct WebSocket<S> {
    outlet: Outlet<S>,
    /// It is kept until the client has signed in, and then only while there is input.
    reader: Option<Box<Reader>>,
    message_bytes: u32,
    /// The client broke WebSocket's own rules, and not those of a message.
    has_framing_fault: bool,
}

/// `unread` is what came with the HTTP request.
pub(crate) fn serve<S: Socket>(
    proxy: Arc<Proxy>,
    socket: S,
    unread: Vec<u8>,
    arrival: Box<Arrival>,
) -> impl Future<Output = ()> {
    let mut reader = Reader::new(unread, proxy.limits.post_bytes);
    reader.set_allowance(Some(CONNECT_BYTES));
    let socket = WebSocket {
        outlet: Outlet::new(socket),
        reader: Some(reader),
        message_bytes: proxy.limits.post_bytes.try_into().unwrap_or(u32::MAX),
        has_framing_fault: false,
    };
    connection::serve(proxy, socket, arrival)
}

impl<S: Socket> WebSocket<S> {
    fn take_reader(&mut self) -> Box<Reader> {
        self.reader.take().unwrap_or_else(|| Reader::new(Vec::new(), self.message_bytes as usize))
    }
}

impl<S: Socket> Transport for WebSocket<S> {
    const FORMAT: Format = Format::Json;

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Received> {
        use tungstenite::Error::{Capacity, Io, Protocol, Utf8};
        let mut reader = self.take_reader();
        let message = reader.poll_message(&mut self.outlet, cx);
        if message.is_pending() && reader.has_allowance() {
            // Answers its pings, since nothing else is being sent yet.
            let _ = self.outlet.poll_unsent(cx);
        }
        if message.is_ready() || reader.has_allowance() || reader.input().is_begun {
            self.reader = Some(reader);
        }
        let Poll::Ready(message) = message else { return Poll::Pending };
        Poll::Ready(match message {
            Ok(Message::Text(text)) => Ok(Some((text.into(), Format::Json))),
            Ok(Message::Binary(bytes)) => Ok(Some((bytes, Format::Protobuf))),
            Ok(Message::Close(_)) | Err(Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                Err(End::Gone)
            }
            Ok(_) => Ok(None),
            Err(Capacity(error)) => Err(Error::limit(error.to_string()).into()),
            Err(Io(error)) if error.kind() == io::ErrorKind::QuotaExceeded => {
                Err(Error::limit(format!("more than {CONNECT_BYTES} bytes came before connect"))
                    .into())
            }
            Err(error @ (Protocol(_) | Utf8(_))) => {
                self.has_framing_fault = matches!(error, Protocol(_));
                Err(Error::invalid(error.to_string()).into())
            }
            Err(_) => Err(End::Gone),
        })
    }

    fn input(&self) -> Input {
        self.reader.as_ref().map_or(Input { bytes: 0, is_begun: false }, |reader| reader.input())
    }

    fn sign_in(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.set_allowance(None);
        }
    }

    fn poll_send(&mut self, outbox: &Outbox, cx: &mut Context<'_>) -> Poll<io::Result<Next>> {
        let data = if outbox.format() == Format::Json { Data::Text } else { Data::Binary };
        let header = |batch: &mut _, length| write_header(batch, OpCode::Data(data), length);
        self.outlet.poll_send(outbox, cx, header, |_| None)
    }

    fn take_activity(&mut self) -> Activity {
        self.outlet.take_activity()
    }

    fn ping(&mut self) {
        let mut ping = Vec::new();
        write_header(&mut ping, OpCode::Control(Control::Ping), 0);
        self.outlet.queue(ping.into());
    }

    fn has_room_to_answer(&self) -> bool {
        self.outlet.unsent_pieces() < UNSENT_PIECES
    }

    async fn close(&mut self, reason: Option<Error>) -> io::Result<()> {
        let frame = reason.map(|error| close_frame(&error, self.has_framing_fault));
        self.take_reader().close(&mut self.outlet, frame);
        poll_fn(|cx| self.outlet.poll_unsent(cx)).await?;
        self.outlet.socket.shutdown().await?;
        // Closing a socket with unread input resets it, and the client may lose the reason.
        tokio::io::copy(&mut self.outlet.socket, &mut tokio::io::sink()).await.map(drop)
    }
}

fn write_header(buffer: &mut Vec<u8>, opcode: OpCode, length: usize) {
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(length as u64, buffer).expect("a Vec takes any write");
}

fn close_frame(error: &Error, is_framing_fault: bool) -> CloseFrame {
    let code = match error.code() {
        _ if is_framing_fault => CloseCode::Protocol,
        Code::InvalidArgument => CloseCode::Invalid,
        Code::LimitExceeded => CloseCode::Size,
        Code::Unavailable => CloseCode::Again,
        Code::Internal => CloseCode::Error,
        _ => CloseCode::Policy,
    };
    // A close frame has room for 123 bytes of reason; the error frame before it has the rest.
    let reason = error.message[..error.message.floor_char_boundary(123)].into();
    CloseFrame { code, reason }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::listener::ClientSocket;

    /// tokio adds 112 bytes to it, and rounds a task up to a multiple of 128.
    #[test]
    fn the_task_of_a_connection_takes_512_bytes() {
        fn bytes<A, B, C, D, F>(_: fn(A, B, C, D) -> F) -> usize {
            size_of::<F>()
        }
        let bytes = bytes(serve::<tidings_tls::Stream<ClientSocket>>);
        assert!(bytes <= 400, "its future has {bytes} bytes");
    }
}
