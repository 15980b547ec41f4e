use bytes::{Bytes, BytesMut};
use prost::Message;
use tidings_proto::link::SentPost;

/// The most that is set aside for later messages.
const SHARED_BYTES: usize = 8 << 10;

/// Encodes short-lived messages into a few shared buffers, which spares each two allocations.
#[derive(Default)]
pub struct Encoder {
    buffer: BytesMut,
    total_bytes: usize,
}

impl Encoder {
    pub fn encode(&mut self, message: &impl Message) -> Bytes {
        let bytes = message.encoded_len();
        if self.buffer.capacity() < bytes {
            self.buffer = BytesMut::with_capacity(bytes + self.total_bytes.min(SHARED_BYTES));
        }
        self.total_bytes += bytes;
        message.encode(&mut self.buffer).expect("it has room");
        self.buffer.split().freeze()
    }

    pub fn encode_post(&mut self, post: &SentPost) -> Bytes {
        match post {
            SentPost::Decoded(post) => self.encode(&**post),
            SentPost::Encoded(bytes) => bytes.clone(),
        }
    }
}
