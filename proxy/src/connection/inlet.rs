//! Reads protobuf frames from a stream in which each follows its length.

use std::{
    io,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use futures_util::StreamExt;
use tidings_proto::Error;
use tokio::{io::AsyncRead, task::coop};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{CONNECT_BYTES, End, Received};
use crate::frame::Format;

/// Small, because every connection has one and most only listen.
const READ_BUFFER_BYTES: usize = 512;

pub(crate) struct Inlet<R> {
    frames: FramedRead<R, LengthDelimitedCodec>,
    frame_bytes: usize,
    has_grown: bool,
}

impl<R: AsyncRead + Unpin> Inlet<R> {
    /// The length is big-endian, in `prefix_bytes`.
    pub fn new(stream: R, prefix_bytes: usize, frame_bytes: usize) -> Self {
        let codec = LengthDelimitedCodec::builder()
            .length_field_length(prefix_bytes)
            .max_frame_length(frame_bytes.min(CONNECT_BYTES))
            .new_codec();
        let frames = FramedRead::with_capacity(stream, codec, READ_BUFFER_BYTES);
        Self { frames, frame_bytes, has_grown: false }
    }

    pub fn lift_allowance(&mut self) {
        self.frames.decoder_mut().set_max_frame_length(self.frame_bytes);
    }

    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Received> {
        // Unlike a socket, these streams never make a task yield to others.
        let turn = ready!(coop::poll_proceed(cx));
        let Poll::Ready(frame) = self.frames.poll_next_unpin(cx) else {
            if self.frames.read_buffer().is_empty() && std::mem::take(&mut self.has_grown) {
                *self.frames.read_buffer_mut() = BytesMut::with_capacity(READ_BUFFER_BYTES);
            }
            return Poll::Pending;
        };
        turn.made_progress();
        Poll::Ready(match frame {
            Some(Ok(frame)) => {
                self.has_grown |= frame.len() > READ_BUFFER_BYTES;
                Ok(Some((frame.freeze(), Format::Protobuf)))
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                let limit = self.frames.decoder().max_frame_length();
                Err(Error::limit(format!("a frame has more than {limit} bytes")).into())
            }
            Some(Err(_)) | None => Err(End::Gone),
        })
    }

    /// Returns when the client has closed its side.
    pub async fn discard(&mut self) -> io::Result<()> {
        tokio::io::copy(self.frames.get_mut(), &mut tokio::io::sink()).await.map(drop)
    }
}
