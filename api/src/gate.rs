//! What every call to the backend port passes: its key is checked, room is taken for it, and it is
//! timed.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{MatchedPath, Request, State},
    http::{
        HeaderMap,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use tidings_metrics::{Budget, METRICS, Port};
use tidings_proto::{Code, Error, Limits};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    Keys,
    http::{Failure, read_body},
    keys::Action,
};

/// What a call counts for beyond its body: its task, and its place in each queue.
const CALL_OVERHEAD_BYTES: usize = 4 << 10;

/// What gRPC puts before a message.
const GRPC_PREFIX_BYTES: usize = 5;

pub(crate) struct Gate {
    keys: Arc<Keys>,
    room: Semaphore,
    limits: Limits,
}

pub(crate) async fn guard(
    State(gate): State<Arc<Gate>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let is_grpc = is_grpc(request.headers());
    let action = Action::of(request.method(), route.as_str(), request.uri().path());
    let response = gate.pass(action, is_grpc, request, next).await;
    let response = response.unwrap_or_else(|error| refuse(is_grpc, error));
    let status = response.extensions().get::<tonic::Status>();
    let code = status.map(|status| Error::from(status.clone()).code());
    if let Some(code) = code.or(response.extensions().get().copied()) {
        Port::Backend.count_refusal(code);
    }
    response
}

impl Gate {
    pub fn new(keys: Arc<Keys>, limits: &Limits) -> Arc<Self> {
        Arc::new(Self { keys, room: Semaphore::new(limits.backend_bytes), limits: limits.clone() })
    }

    pub fn measure(&self) {
        let limit = self.limits.backend_bytes;
        Budget::Backend.show_use(limit - self.room.available_permits(), limit);
    }

    async fn pass(
        &self,
        action: Action,
        is_grpc: bool,
        mut request: Request,
        next: Next,
    ) -> Result<Response, Error> {
        let pass = self.keys.authorize(bearer(request.headers())?, action)?;
        request.extensions_mut().insert(pass);
        // An operator must get through to a server that is overloaded, and may stream.
        if matches!(action, Action::Monitor | Action::All) {
            return Ok(next.run(request).await);
        }
        let (head, body) = request.into_parts();
        let (body, _room) = self.take_in(body, is_grpc).await?;
        let _timer = METRICS.backend_seconds.with_label_values(&[action.name()]).start_timer();
        Ok(next.run(Request::from_parts(head, body)).await)
    }

    /// Room is taken as the body comes, since not every caller says its length first.
    async fn take_in(
        &self,
        body: Body,
        is_grpc: bool,
    ) -> Result<(Body, SemaphorePermit<'_>), Error> {
        let take = |bytes: usize| {
            let room = self.room.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
            room.map_err(|_| Budget::Backend.shed("this server has all the calls it can hold"))
        };
        let limit = self.limits.post_bytes + if is_grpc { GRPC_PREFIX_BYTES } else { 0 };
        let mut room = take(CALL_OVERHEAD_BYTES);
        let bytes = read_body(body, limit, |bytes| {
            if let Ok(held) = &mut room {
                match take(bytes) {
                    Ok(more) => held.merge(more),
                    Err(error) => room = Err(error),
                }
            }
            room.is_ok()
        });
        Ok((bytes.await?.into(), room?))
    }
}

fn bearer(headers: &HeaderMap) -> Result<&str, Error> {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(secret.trim()),
        _ => Err(Error::new(
            Code::Unauthenticated,
            "send the header `Authorization: Bearer API_KEY`",
        )),
    }
}

pub(crate) fn is_grpc(request: &HeaderMap) -> bool {
    request.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub(crate) fn refuse(is_grpc: bool, error: Error) -> Response {
    if is_grpc { tonic::Status::from(error).into_http() } else { Failure(error).into_response() }
}
