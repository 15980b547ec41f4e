//! Takes in a call's body: charged as it arrives, inflated, and given room for what it will become.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody, to_bytes},
    http::HeaderMap,
};
use http_body_util::BodyExt;
use tidings_proto::{Error, limits::decoded};
use tidings_proxy::port::{LARGE_BYTES, inflate, is_gzip, run_in_turn};
use tokio::time::timeout;

use super::{Connection, Gate, room::Taken};

/// What a call counts for beyond its body: its task, and its place in each queue.
const CALL_OVERHEAD_BYTES: usize = 4 << 10;

/// The time for a whole body. Past it, its call is refused.
const BODY_TIME: Duration = Duration::from_secs(60);

/// A body that is refused is read and thrown away up to this many times the limit, because most HTTP
/// clients see a reply only after they have sent everything.
const DISCARD_FACTOR: usize = 4;

/// What gRPC puts before a message: whether it is compressed, and its length.
pub(crate) const GRPC_PREFIX_BYTES: usize = 5;

/// An operator's calls pass the budgets by, so they must be small.
const OPERATOR_BYTES: usize = 4 << 10;

impl Connection {
    pub(super) async fn take_in(
        &self,
        headers: &HeaderMap,
        body: Body,
        is_grpc: bool,
    ) -> Result<(Vec<u8>, Taken<'_>), Error> {
        let limit = self.gate.post_bytes;
        let prefix_bytes = if is_grpc { GRPC_PREFIX_BYTES } else { 0 };
        let late = |_| Error::unavailable(format!("the body did not come within {BODY_TIME:?}"));
        let mut body =
            timeout(BODY_TIME, self.read(body, limit + prefix_bytes)).await.map_err(late)??;

        let encoding = if is_grpc { "grpc-encoding" } else { "content-encoding" };
        if is_gzip(headers, encoding)? && !body.is_empty() {
            let _waiting = self.carrier.holder().charge(body.capacity());
            let _turn = self.gate.cpu_turns.clone().take(self.carrier.number).await;
            body = if is_grpc { inflate_message(body, limit)? } else { inflate(&body, limit)? };
        }

        let room = match body.len() < LARGE_BYTES {
            true => self.gate.room.take(&self.at_work, weigh(&body, is_grpc))?,
            // Boxed, so that it is no part of every call's size.
            false => Box::pin(self.take_large_room(&mut body, is_grpc)).await?,
        };
        Ok((body, room))
    }

    async fn take_large_room(&self, body: &mut Vec<u8>, is_grpc: bool) -> Result<Taken<'_>, Error> {
        let Gate { room, buffers, cpu_turns, .. } = &*self.gate;
        body.shrink_to_fit();
        let _waiting = self.carrier.holder().charge(body.len());
        let bytes =
            run_in_turn(cpu_turns, self.carrier.number, body.len(), || weigh(body, is_grpc)).await;
        // So that no connection is closed for what waits here.
        if buffers.is_half_full() {
            room.take(&self.at_work, bytes)
        } else {
            room.wait_for(&self.at_work, bytes).await
        }
    }

    async fn read(&self, mut body: Body, limit: usize) -> Result<Vec<u8>, Error> {
        let mut charge = self.carrier.holder().charge(0);
        let mut kept = self.check_buffers(charge.holder()).map(|()| Vec::new());
        let mut size = 0;
        while size <= limit.saturating_mul(DISCARD_FACTOR)
            && let Some(frame) = body.frame().await
        {
            let cut_off = |error| Error::unavailable(format!("the body was cut off: {error}"));
            let piece = frame.map_err(cut_off)?.into_data().unwrap_or_default();
            size += piece.len();
            if size > limit {
                kept = Err(Error::limit(format!("the body has more than {limit} bytes")));
            }
            kept = kept.and_then(|mut bytes| {
                self.check_buffers(charge.holder())?;
                bytes.extend_from_slice(&piece);
                Ok(bytes)
            });
            if body.is_end_stream() {
                break;
            }
            charge.resize(kept.as_ref().map_or(0, Vec::capacity));
        }
        kept
    }
}

pub(super) async fn read_operators(body: Body) -> Result<Vec<u8>, Error> {
    let unread =
        |_| Error::limit(format!("the body was cut off, or has more than {OPERATOR_BYTES} bytes"));
    Ok(to_bytes(body, OPERATOR_BYTES).await.map_err(unread)?.into())
}

fn weigh(body: &[u8], is_grpc: bool) -> usize {
    let decoded = match is_grpc {
        true => decoded::protobuf_bytes(body.get(GRPC_PREFIX_BYTES..).unwrap_or_default()),
        false => decoded::json_bytes(body),
    };
    CALL_OVERHEAD_BYTES + decoded
}

fn inflate_message(framed: Vec<u8>, limit: usize) -> Result<Vec<u8>, Error> {
    let Some(([1, ..], compressed)) = framed.split_first_chunk::<GRPC_PREFIX_BYTES>() else {
        return Ok(framed);
    };
    let message = inflate(compressed, limit)?;
    Ok([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat())
}
