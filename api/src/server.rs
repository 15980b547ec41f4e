//! The backend port: HTTP/1, HTTP/2 and gRPC on one listener, behind the API key.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Json, Router,
    extract::{Request, State},
    http::{
        HeaderMap, Method, StatusCode,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tidings_link::accept;
use tidings_proto::{Code, Error, SERVICES, game_server};
use tidings_proxy::introspection;
use tidings_tls::Tls;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{Api, grpc, http, http::Failure, players::KEY_SET_PATH};

const OPENAPI: &str = include_str!(concat!(env!("OUT_DIR"), "/openapi.json"));

/// Calls under way on one HTTP/2 connection. More wait at the caller.
const STREAMS: u32 = 1024;

const KEEPALIVE: Duration = Duration::from_secs(30);

/// How long calls under way have to finish once the port is closing.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Says why the process should be sent no traffic, if so.
pub type Readiness = Arc<dyn Fn() -> Result<(), &'static str> + Send + Sync>;

pub struct BackendPort {
    routes: Router,
    readiness: Readiness,
    /// Those of gRPC.
    services: Vec<&'static str>,
}

impl BackendPort {
    /// A port with only `/healthz` and `/readyz`.
    pub fn new(readiness: Readiness) -> Self {
        let probe = readiness.clone();
        let ready = async move || {
            probe().map(|()| "ready\n").map_err(|why| Failure(Error::unavailable(why)))
        };
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
        Self { routes, readiness, services: Vec::new() }
    }

    pub fn with_api(self, api: &Arc<Api>, key: &str) -> Self {
        let calls = http::routes(api).merge(grpc::routes(api));
        let api = api.clone();
        let openapi = ([(CONTENT_TYPE, "application/json")], OPENAPI);
        Self {
            routes: self
                .routes
                .route("/v1/openapi.json", get(openapi))
                .route(KEY_SET_PATH, get(async move || api.key_set().map(Json).map_err(Failure)))
                .merge(calls.route_layer(from_fn_with_state(Arc::from(key), check_key))),
            services: SERVICES
                .iter()
                .copied()
                .filter(|&name| name != game_server::SERVICE_NAME)
                .collect(),
            ..self
        }
    }

    pub async fn serve(self, listener: TcpListener, tls: Tls, stop: CancellationToken) {
        let standard = introspection(self.services, move || (self.readiness)().is_ok());
        let routes = self
            .routes
            .merge(standard)
            .fallback(no_such_path)
            .method_not_allowed_fallback(wrong_method);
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
            let (stop, tls) = (stop.clone(), tls.clone());
            connections.spawn(async move {
                // hyper's own timeouts begin only once it has seen which protocol this is.
                let greeting = timeout(KEEPALIVE, async {
                    let mut socket = BufReader::with_capacity(1, tls.accept(socket).await?);
                    socket.fill_buf().await?;
                    std::io::Result::Ok(socket)
                });
                if let Some(Ok(Ok(socket))) = stop.run_until_cancelled(greeting).await {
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

async fn check_key(State(key): State<Arc<str>>, request: Request, next: Next) -> Response {
    let header = request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    let bearer = header
        .and_then(|header| header.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let fault = match bearer {
        Some((_, given))
            if verify_slices_are_equal(given.trim().as_bytes(), key.as_bytes()).is_ok() =>
        {
            return next.run(request).await;
        }
        Some(_) => "the API key is wrong",
        None => "send the header `Authorization: Bearer API_KEY`",
    };
    refuse(request.headers(), Error::new(Code::Unauthenticated, fault))
}

async fn no_such_path(headers: HeaderMap) -> Response {
    refuse(&headers, Error::new(Code::NotFound, "this port has no such call"))
}

async fn wrong_method(method: Method) -> impl IntoResponse {
    (
        StatusCode::METHOD_NOT_ALLOWED,
        Failure(Error::invalid(format!("this path does not take {method}"))),
    )
}

fn refuse(request: &HeaderMap, error: Error) -> Response {
    if request
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        return tonic::Status::from(error).into_http();
    }
    Failure(error).into_response()
}
