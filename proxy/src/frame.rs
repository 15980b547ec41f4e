//! A message to clients, encoded once for each format however many get it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use prost::Message;
use tidings_metrics::Port;
use tidings_proto::{ServerFrame, server_frame::Body};

use crate::memory::{Charge, Memory};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Protobuf,
    Json,
}

#[derive(Clone)]
pub(crate) struct Frame(Arc<Encodings>);

struct Encodings {
    protobuf: Bytes,
    json: OnceLock<Bytes>,
    is_reply: bool,
    _charge: Option<Charge>,
}

impl Frame {
    pub fn push(body: Body) -> Self {
        Self::new(0, body, false, None)
    }

    /// It counts against `memory` until the last client has been sent it.
    pub fn snapshot(body: Body, memory: &Arc<Memory>) -> Self {
        Self::new(0, body, false, Some(memory))
    }

    pub fn reply(id: u32, body: Body) -> Self {
        if let (1.., Body::Error(error)) = (id, &body) {
            Port::Client.count_refusal(error.code());
        }
        Self::new(id, body, true, None)
    }

    pub fn is_reply(&self) -> bool {
        self.0.is_reply
    }

    pub fn bytes(&self, format: Format) -> &Bytes {
        match format {
            Format::Protobuf => &self.0.protobuf,
            // Made from the protobuf, so that a frame in a history holds no decoded cells.
            Format::Json => self.0.json.get_or_init(|| {
                let frame = ServerFrame::decode(&self.0.protobuf[..]).expect("it was encoded here");
                serde_json::to_vec(&frame).expect("its enums hold known values").into()
            }),
        }
    }

    /// The memory that holding the frame can keep in use.
    pub fn weight(&self, format: Format) -> usize {
        size_of::<Encodings>() + self.bytes(format).len()
    }

    fn new(id: u32, body: Body, is_reply: bool, memory: Option<&Arc<Memory>>) -> Self {
        let protobuf: Bytes = ServerFrame { id, body: Some(body) }.encode_to_vec().into();
        let _charge = memory.map(|memory| memory.charge(protobuf.len()));
        Self(Arc::new(Encodings { protobuf, json: OnceLock::new(), is_reply, _charge }))
    }
}
