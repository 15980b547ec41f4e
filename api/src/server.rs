//! The backend port: HTTP/1, HTTP/2 and gRPC on one listener, behind the keys.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    http::{HeaderMap, Method, StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tidings_link::accept;
use tidings_metrics::{METRICS, TEXT_FORMAT};
use tidings_proto::{Code, Error, Limits};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Api, Keys, console,
    gate::{Gate, guard, is_grpc, refuse},
    grpc, http,
    http::Failure,
    players::KEY_SET_PATH,
};

/// Calls under way on one HTTP/2 connection. More wait at the caller.
const STREAMS: u32 = 1024;

const KEEPALIVE: Duration = Duration::from_secs(30);

/// How long calls under way have to finish once the port is closing.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Says why the process should be sent no traffic, if so.
pub type Readiness = Arc<dyn Fn() -> Result<(), &'static str> + Send + Sync>;

/// Brings the gauges up to date, before they are read.
pub type Gauges = Arc<dyn Fn() + Send + Sync>;

pub struct BackendPort {
    routes: Router,
    gate: Arc<Gate>,
}

impl BackendPort {
    /// A port with only `/healthz`, `/readyz` and `/metrics`.
    pub fn new(readiness: Readiness, gauges: Gauges, keys: Arc<Keys>, limits: &Limits) -> Self {
        let gate = Gate::new(keys, limits);
        let metrics = {
            let (readiness, gate) = (readiness.clone(), gate.clone());
            async move || {
                METRICS.ready.set(readiness().is_ok().into());
                gate.measure();
                gauges();
                ([(CONTENT_TYPE, TEXT_FORMAT)], tidings_metrics::render())
            }
        };
        let ready = async move || {
            readiness().map(|()| "ready\n").map_err(|why| Failure(Error::unavailable(why)))
        };
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
        Self { routes, gate }.with_guarded(Router::new().route("/metrics", get(metrics)))
    }

    pub fn with_api(mut self, api: &Arc<Api>) -> Self {
        let calls = http::routes(api).merge(grpc::routes(api));
        let api = api.clone();
        self.routes = self
            .routes
            .route(KEY_SET_PATH, get(async move || api.key_set().map(Json).map_err(Failure)))
            .merge(console::routes());
        self.with_guarded(calls)
    }

    fn with_guarded(self, calls: Router) -> Self {
        let calls = calls.route_layer(from_fn_with_state(self.gate.clone(), guard));
        Self { routes: self.routes.merge(calls), ..self }
    }

    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        let routes = self.routes.fallback(no_such_path).method_not_allowed_fallback(wrong_method);
        let service = TowerToHyperService::new(routes.with_state(()));
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().timer(TokioTimer::new());
        server
            .http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(STREAMS)
            .keep_alive_interval(KEEPALIVE);

        let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());
        while let Some(socket) = stop.run_until_cancelled(accept(&listener)).await {
            let (server, service, watcher) = (server.clone(), service.clone(), graceful.watcher());
            let stop = stop.clone();
            connections.spawn(async move {
                // hyper's own timeouts begin only once it has seen which protocol this is.
                let first_byte = timeout(KEEPALIVE, socket.readable());
                if let Some(Ok(Ok(()))) = stop.run_until_cancelled(first_byte).await {
                    let _ =
                        watcher.watch(server.serve_connection(TokioIo::new(socket), service)).await;
                }
            });
            while connections.try_join_next().is_some() {}
        }
        drop(listener);
        let _ = timeout(SHUTDOWN_GRACE, graceful.shutdown()).await;
        connections.shutdown().await;
    }
}

async fn no_such_path(headers: HeaderMap) -> Response {
    refuse(is_grpc(&headers), Error::new(Code::NotFound, "this port has no such call"))
}

async fn wrong_method(method: Method) -> impl IntoResponse {
    (
        StatusCode::METHOD_NOT_ALLOWED,
        Failure(Error::invalid(format!("this path does not take {method}"))),
    )
}
