//! The backend port: HTTP/1, HTTP/2 and gRPC on one listener, behind the keys.

mod routes;

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    http::{
        HeaderMap, HeaderValue, Method, StatusCode, Version,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::{get, post, post_service},
};
use futures_util::FutureExt;
use hyper_util::{
    rt::{TokioExecutor, TokioTimer},
    server::conn::auto,
};
use tidings_metrics::{METRICS, TEXT_FORMAT};
use tidings_proto::{
    Code, DESCRIPTORS, Error, Limits,
    backups_server::{self, BackupsServer},
};
use tidings_proxy::port::{Carrier, Deadlines, IDLE_TIME, introspection, serve_http};
use tidings_tls::Tls;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{JoinSet, yield_now},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use self::routes::Routes;
use crate::{
    Api, Keys, console,
    failure::Failure,
    gate::{Connection, Gate, guard, is_grpc, refuse},
    keys::Action,
    openapi,
    players::KEY_SET_PATH,
};

/// Calls under way on one HTTP/2 connection. More wait at the caller.
const STREAMS: u32 = 1024;

/// What may wait to be sent on one call before its next message is asked for.
const SEND_BYTES: usize = 16 << 10;

/// The most that is read at a time, and so the most that a request's head may have.
const READ_BYTES: usize = 128 << 10;

/// Sockets that have shown no key take files too. Past this many, the oldest give way.
const STRANGERS: usize = 1024;

/// These can leave a body unread, which ends an HTTP/1 connection, so the caller must not reuse it.
const EARLY_REFUSALS: [StatusCode; 4] = [
    StatusCode::UNAUTHORIZED,
    StatusCode::FORBIDDEN,
    StatusCode::NOT_FOUND,
    StatusCode::METHOD_NOT_ALLOWED,
];

const KEEPALIVE: Duration = Duration::from_secs(30);

const DEADLINES: Deadlines =
    Deadlines { first: IDLE_TIME, head: Duration::from_secs(30), grace: Duration::from_secs(5) };

/// Says why the process should be sent no traffic, if so.
pub type Readiness = Arc<dyn Fn() -> Result<(), &'static str> + Send + Sync>;

/// Brings the gauges up to date, before they are read.
pub type Gauges = Arc<dyn Fn() + Send + Sync>;

pub struct BackendPort {
    routes: Routes,
    gate: Arc<Gate>,
    readiness: Readiness,
    /// Those of gRPC.
    services: BTreeSet<String>,
    descriptors: Vec<&'static [u8]>,
}

impl BackendPort {
    /// A port with only `/healthz`, `/readyz` and `/metrics`.
    pub fn new(readiness: Readiness, gauges: Gauges, keys: Arc<Keys>, limits: &Limits) -> Self {
        let gate = Gate::new(keys, limits);
        let metrics = {
            let readiness = readiness.clone();
            let gate = gate.clone();
            async move || {
                METRICS.ready.set(readiness().is_ok().into());
                gate.measure();
                gauges();
                ([(CONTENT_TYPE, TEXT_FORMAT)], tidings_metrics::render())
            }
        };
        let probe = readiness.clone();
        let ready = async move || {
            probe().map(|()| "ready\n").map_err(|why| Failure(Error::unavailable(why)))
        };
        let mut routes = Routes::default();
        routes.all = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", guard(Action::Monitor, get(metrics)));
        Self { routes, gate, readiness, services: BTreeSet::new(), descriptors: vec![DESCRIPTORS] }
    }

    pub fn with_api(mut self, api: &Arc<Api>) -> Self {
        let features = api.features.clone();
        let calls = &features.calls;
        self.services.extend(calls.iter().map(|call| call.declaration().service.clone()));
        self.services.insert(backups_server::SERVICE_NAME.into());
        self.descriptors.clone_from(&features.descriptors);
        self.routes = calls.doors(api).into_iter().fold(self.routes, Routes::with_door);
        // Its stream keeps a snapshot open, which no declared call can.
        let backups = post_service(BackupsServer::from_arc(api.clone()));
        let mut routes =
            Router::new().route("/tidings.v1.Backups/Take", guard(Action::All, backups));
        for service in &self.services {
            let unknown = guard(Action::All, post(no_such_method));
            routes = routes.route(&format!("/{service}/{{*method}}"), unknown);
        }

        let document = Arc::new(LazyLock::new(move || openapi::document(&features).to_string()));
        let document =
            async move || ([(CONTENT_TYPE, "application/json")], String::clone(&document));
        let api = api.clone();
        self.routes.all = self
            .routes
            .all
            .merge(routes)
            .route(KEY_SET_PATH, get(async move || api.key_set().map(Json).map_err(Failure)))
            .route("/v1/openapi.json", get(document))
            .merge(console::routes());
        self
    }

    pub async fn serve(self, listener: TcpListener, tls: Tls, stop: CancellationToken) {
        let standard = introspection(Vec::from_iter(self.services), &self.descriptors, move || {
            (self.readiness)().is_ok()
        });
        let mut routes = self.routes;
        routes.all = routes
            .all
            .merge(standard)
            .fallback(no_such_path)
            .method_not_allowed_fallback(wrong_method)
            .with_state(());
        let routes = Arc::new(routes);
        let mut connections = JoinSet::new();
        let entrance = &self.gate.entrance;
        while let Some(socket) = stop.run_until_cancelled(entrance.accept(&listener)).await {
            if entrance.strangers.holders() >= STRANGERS && entrance.strangers.thin_out() {
                // Their tasks close them.
                yield_now().await;
            }
            let carrier = Carrier::new(entrance, tls.identity().is_some(), DEADLINES);
            let connection = Connection::new(self.gate.clone(), carrier, stop.clone());
            connections.spawn(serve_socket(socket, connection, routes.clone(), tls.clone()));
            while connections.try_join_next().is_some() {}
        }
        drop(listener);
        connections.join_all().await;
    }
}

async fn serve_socket(
    socket: TcpStream,
    connection: Arc<Connection>,
    routes: Arc<Routes>,
    tls: Tls,
) {
    let Connection { carrier, stop, .. } = &*connection;
    let greeting = async {
        carrier.holder().unless_evicted(timeout(DEADLINES.head, tls.accept(socket))).await
    };
    let Some(Some(Ok(Ok(socket)))) = stop.run_until_cancelled(greeting).await else { return };
    let mut server = auto::Builder::new(TokioExecutor::new());
    // A reply is kept as it is, and so stays charged, until it has been written.
    server.http1().max_buf_size(READ_BYTES).writev(true);
    server
        .http2()
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .max_concurrent_streams(STREAMS)
        .max_send_buf_size(SEND_BYTES)
        .keep_alive_interval(KEEPALIVE);
    serve_http(&server, socket, carrier, stop, |request, exchange| {
        let request = request.map(Body::new);
        let has_inline_body = request.version() < Version::HTTP_2 && !request.is_end_stream();
        routes.respond(connection.clone(), request).map(move |mut response| {
            if has_inline_body && EARLY_REFUSALS.contains(&response.status()) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            exchange.reply(response)
        })
    })
    .await;
}

async fn no_such_path(headers: HeaderMap) -> Response {
    refuse(is_grpc(&headers), Error::new(Code::NotFound, "this port has no such call"))
}

/// gRPC clients know an older server by this status.
async fn no_such_method() -> Response {
    tonic::Status::unimplemented("this service has no such method").into_http()
}

async fn wrong_method(method: Method) -> impl IntoResponse {
    (
        StatusCode::METHOD_NOT_ALLOWED,
        Failure(Error::invalid(format!("this path does not take {method}"))),
    )
}
