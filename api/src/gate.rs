//! What every call to the backend port passes: its key is checked, room is taken for it, and it is
//! timed.

mod body;
mod connection;
mod door;
mod room;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header::CONTENT_TYPE},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::MethodRouter,
};
use tidings_metrics::{Budget, Pool, Port};
use tidings_proto::{Error, Limits};
use tidings_proxy::port::{Entrance, Turns, cpu_turns};

use self::room::Room;
pub(crate) use self::{
    body::GRPC_PREFIX_BYTES,
    connection::Connection,
    door::{Answerer, Backend, Door},
};
use crate::{Keys, failure::Failure, keys::Action};

/// Pages being read for backends, and one connection's part of them. More wait their turn. Large
/// pages have as many turns again, so that no small one waits for them to be encoded.
const PAGE_READS: usize = 32;
const ONE_CONNECTIONS_PAGE_READS: usize = 16;

pub(crate) struct Gate {
    keys: Arc<Keys>,
    post_bytes: usize,
    /// What the server is working on.
    room: Room,
    /// What waits for a backend.
    buffers: Arc<Pool>,
    pub entrance: Entrance,
    page_turns: Arc<Turns>,
    large_page_turns: Arc<Turns>,
    cpu_turns: Arc<Turns>,
}

impl Gate {
    pub fn new(keys: Arc<Keys>, limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            keys,
            post_bytes: limits.post_bytes,
            room: Room::new(limits),
            buffers: Pool::new(Budget::BackendBuffers, limits.backend_buffer_bytes),
            entrance: Entrance::new(Budget::BackendStrangers, limits.backend_stranger_bytes),
            page_turns: Turns::new(PAGE_READS, ONE_CONNECTIONS_PAGE_READS),
            large_page_turns: Turns::new(PAGE_READS, ONE_CONNECTIONS_PAGE_READS),
            cpu_turns: cpu_turns(),
        })
    }

    pub fn measure(&self) {
        self.room.measure();
        self.buffers.measure();
        self.entrance.strangers.measure();
    }
}

/// For an operator's route that is no declared call, and so has no [`Door`].
pub(crate) fn guard(action: Action, route: MethodRouter) -> MethodRouter {
    assert!(action.is_operators(), "only an operator passes the budgets by");
    route.route_layer(from_fn_with_state(action, check_key))
}

async fn check_key(State(action): State<Action>, request: Request, next: Next) -> Response {
    let response = match Connection::of(&request).authorize(request.headers(), &action) {
        Ok(_) => next.run(request).await,
        Err(error) => refuse(is_grpc(request.headers()), error),
    };
    let status = response.extensions().get::<tonic::Status>();
    let code = status.map(|status| Error::from(status.clone()).code());
    if let Some(code) = code.or(response.extensions().get().copied()) {
        Port::Backend.count_refusal(code);
    }
    response
}

pub(crate) fn is_grpc(request: &HeaderMap) -> bool {
    request.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub(crate) fn refuse(is_grpc: bool, error: Error) -> Response {
    if is_grpc { tonic::Status::from(error).into_http() } else { Failure(error).into_response() }
}
