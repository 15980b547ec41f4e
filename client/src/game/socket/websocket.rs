//! The WebSocket transport: one protobuf frame a message.

use std::{future::ready, io};

use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::{
    client_async_with_config,
    tungstenite::{self, Message, protocol::WebSocketConfig},
};

use super::{Address, Heard, Socket, Transport, fault};

pub(super) const PATH: &str = "/v1/ws";

/// The library zeroes this much before every read, so its default of 128 KiB is costly.
const READ_BUFFER_BYTES: usize = 8 << 10;

pub(super) async fn dial(address: &Address, frame_bytes: usize) -> io::Result<Socket> {
    let (heard, (stream, _)) = (Heard::default(), address.connect("http/1.1").await?);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_frame_size(Some(frame_bytes))
        .max_message_size(Some(frame_bytes));
    let url = address.url("ws", if address.path.is_empty() { PATH } else { &address.path });
    let upgrade = client_async_with_config(url, heard.listen_to(stream), Some(config));
    let (output, input) = upgrade.await.map_err(fault)?.0.split();
    Ok(Socket {
        transport: Transport::WebSocket,
        output: Box::pin(
            output.sink_map_err(fault).with(|frame| ready(Ok(Message::Binary(frame)))),
        ),
        input: input.filter_map(|message| ready(frame_of(message))).boxed(),
        asides: None,
        heard,
    })
}

fn frame_of(message: tungstenite::Result<Message>) -> Option<io::Result<bytes::Bytes>> {
    Some(match message {
        Ok(Message::Binary(bytes)) => Ok(bytes),
        Ok(Message::Text(_)) => Err(fault("the server sent text, not protobuf")),
        Ok(Message::Close(Some(close))) if !close.reason.is_empty() => {
            Err(fault(format_args!("the server closed it: {}", close.reason)))
        }
        Ok(Message::Close(_)) => Err(fault("the server closed it")),
        Ok(_) => return None,
        Err(error) => Err(fault(error)),
    })
}
