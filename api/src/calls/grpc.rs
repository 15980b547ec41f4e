//! A call over gRPC.
//!
//! The gate has read the whole message, and a reply must be encoded in its turn. So this goes around
//! tonic's server, which would copy the one and put off the other.

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, header::CONTENT_TYPE, request::Parts},
    response::Response,
};
use bytes::{BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tidings_proto::Error;
use tonic::Status;

use super::{Call, Payload};
use crate::{
    Api,
    gate::{Answerer, Backend, GRPC_PREFIX_BYTES},
};

pub(super) struct OverGrpc<Request, Reply> {
    pub call: Arc<Call<Request, Reply>>,
    pub api: Arc<Api>,
}

#[async_trait]
impl<Request: Payload, Reply: Payload> Answerer for OverGrpc<Request, Reply> {
    fn is_grpc(&self) -> bool {
        true
    }

    async fn answer(&self, by: &Backend, head: Parts, body: Vec<u8>) -> Result<Response, Error> {
        let request = decode(&body)?;
        drop((head, body));
        if let Some(advance) = self.call.advance {
            return Ok(respond(self.stream(by.clone(), request, advance)));
        }
        let reply = self.call.answer_backend(&self.api, by, request, |it| encode(&it)).await?;
        let mut trailers = HeaderMap::with_capacity(1);
        trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
        Ok(respond(stream::iter([Frame::data(reply), Frame::trailers(trailers)])))
    }
}

impl<Request: Payload, Reply: Payload> OverGrpc<Request, Reply> {
    /// Each reply is made only when the backend has room for it. Only an error ends them.
    fn stream(
        &self,
        by: Backend,
        request: Request,
        advance: fn(&mut Request, &Reply),
    ) -> impl Stream<Item = Frame<Bytes>> + Send + use<Request, Reply> {
        let state = (self.call.clone(), self.api.clone(), by, request);
        stream::unfold(Some(state), move |state| async move {
            let (call, api, by, mut request) = state?;
            match call.answer_backend(&api, &by, request.clone(), |it| it).await {
                Ok(reply) => {
                    advance(&mut request, &reply);
                    Some((Frame::data(encode(&reply)), Some((call, api, by, request))))
                }
                Err(error) => {
                    let mut trailers = HeaderMap::new();
                    Status::from(error).add_header(&mut trailers).ok()?;
                    Some((Frame::trailers(trailers), None))
                }
            }
        })
    }
}

/// gRPC's own code would be `INTERNAL`, which tells a caller to send the same again.
fn decode<T: Message + Default>(body: &[u8]) -> Result<T, Error> {
    match body.split_first_chunk::<GRPC_PREFIX_BYTES>() {
        Some((&[0, length @ ..], message))
            if u32::from_be_bytes(length) as usize == message.len() =>
        {
            T::decode(message).map_err(|error| Error::invalid(error.to_string()))
        }
        _ => Err(Error::invalid("the body is not one whole, uncompressed message")),
    }
}

fn encode(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(GRPC_PREFIX_BYTES + length);
    framed.put_uint(length as u64, GRPC_PREFIX_BYTES);
    message.encode_raw(&mut framed);
    framed.into()
}

fn respond(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response {
    let mut response = Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

#[cfg(test)]
mod tests {
    use tidings_proto::{Code, ReadRequest};

    use super::*;

    #[test]
    fn a_body_must_be_one_whole_uncompressed_message() {
        let request = ReadRequest { topic: "t".into(), ..ReadRequest::default() };
        let whole = encode(&request);
        assert_eq!(decode(&whole), Ok(request));

        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let compressed = [&[1], &whole[1..]].concat();
        for body in cut.chain([whole.repeat(2), compressed, vec![0, 0, 0, 0, 1, 0xff]]) {
            assert_eq!(decode::<ReadRequest>(&body).unwrap_err().code(), Code::InvalidArgument);
        }
    }
}
