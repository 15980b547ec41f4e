//! A message to clients, encoded once for each format however many get it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use prost::Message;
use tidings_metrics::Port;
use tidings_proto::{ServerFrame, Snapshot, server_frame::Body};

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
    /// With its topic.
    snapshot: Option<Box<(String, Charge)>>,
}

impl Frame {
    pub fn push(body: Body) -> Self {
        Self(Arc::new(Encodings::new(0, body, false)))
    }

    /// It counts against `memory` until the last client has been sent it.
    pub fn snapshot(snapshot: Snapshot, memory: &Arc<Memory>) -> Self {
        let topic = snapshot.topic.clone();
        let mut encodings = Encodings::new(0, Body::Snapshot(snapshot), false);
        encodings.snapshot = Some(Box::new((topic, memory.charge(encodings.protobuf.len()))));
        Self(Arc::new(encodings))
    }

    pub fn reply(id: u32, body: Body) -> Self {
        if let (1.., Body::Error(error)) = (id, &body) {
            Port::Client.count_refusal(error.code());
        }
        Self(Arc::new(Encodings::new(id, body, true)))
    }

    pub fn is_reply(&self) -> bool {
        self.0.is_reply
    }

    /// The topic, if this is a snapshot.
    pub fn snapshot_of(&self) -> Option<&str> {
        self.0.snapshot.as_deref().map(|(topic, _)| topic.as_str())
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
}

impl Encodings {
    fn new(id: u32, body: Body, is_reply: bool) -> Self {
        let protobuf: Bytes = ServerFrame { id, body: Some(body) }.encode_to_vec().into();
        Self { protobuf, json: OnceLock::new(), is_reply, snapshot: None }
    }
}
