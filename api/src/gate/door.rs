//! One declared call's way through the gate, by one protocol.

use std::{
    future::poll_fn,
    sync::{Arc, OnceLock},
    task::Poll,
};

use async_trait::async_trait;
use axum::{
    extract::Request,
    http::{Method, request::Parts},
    response::Response,
    routing::{MethodFilter, MethodRouter, on},
};
use futures_util::TryFutureExt;
use tidings_metrics::{Histogram, METRICS, Port};
use tidings_proto::Error;
use tidings_proxy::port::{LARGE_BYTES, run_aside};

use super::{Connection, body::read_operators, is_grpc, refuse};
use crate::keys::{Action, Pass};

pub(crate) struct Door {
    pub verb: Method,
    pub path: String,
    action: Action,
    answerer: Box<dyn Answerer>,
    seconds: OnceLock<Histogram>,
}

#[async_trait]
pub(crate) trait Answerer: Send + Sync + 'static {
    fn is_grpc(&self) -> bool;

    /// Its first step decodes the body.
    async fn answer(&self, by: &Backend, head: Parts, body: Vec<u8>) -> Result<Response, Error>;
}

/// Who is calling. Its key has been checked for the call's action.
#[derive(Clone)]
pub(crate) struct Backend {
    pub connection: Arc<Connection>,
    pub pass: Pass,
}

impl Door {
    pub fn new(verb: Method, path: &str, action: &Action, answerer: Box<dyn Answerer>) -> Self {
        Self { verb, path: path.into(), action: action.clone(), answerer, seconds: OnceLock::new() }
    }

    /// It is no `async fn`, which would hold and copy the request once more.
    pub fn enter(
        self: Arc<Self>,
        connection: Arc<Connection>,
        request: Request,
    ) -> impl Future<Output = Response> + Send {
        let is_grpc = self.answerer.is_grpc() && is_grpc(request.headers());
        self.pass(connection, request).unwrap_or_else(move |error| {
            Port::Backend.count_refusal(error.code());
            refuse(is_grpc, error)
        })
    }

    pub fn route(self: Arc<Self>) -> MethodRouter {
        let verb = MethodFilter::try_from(self.verb.clone()).expect("the verb was checked");
        on(verb, move |request: Request| self.enter(Connection::of(&request), request))
    }

    async fn pass(
        self: Arc<Self>,
        connection: Arc<Connection>,
        request: Request,
    ) -> Result<Response, Error> {
        let (head, body) = request.into_parts();
        let pass = connection.authorize(&head.headers, &self.action)?;
        let backend = Backend { connection, pass };
        if self.action.is_operators() {
            let body = Box::pin(read_operators(body)).await?;
            return self.answerer.answer(&backend, head, body).await;
        }

        let connection = &backend.connection;
        let is_grpc = self.answerer.is_grpc();
        let (body, _room) = connection.take_in(&head.headers, body, is_grpc).await?;
        let seconds = || METRICS.backend_seconds.with_label_values(&[self.action.name()]);
        let _timer = self.seconds.get_or_init(seconds).start_timer();
        let bytes = body.len();
        let mut call = self.answerer.answer(&backend, head, body);
        if bytes >= LARGE_BYTES {
            let _turn = connection.gate.cpu_turns.clone().take(connection.carrier.number).await;
            let step = poll_fn(|cx| Poll::Ready(run_aside(bytes, || call.as_mut().poll(cx))));
            if let Poll::Ready(result) = step.await {
                return result;
            }
        }
        call.await
    }
}
