//! The backend port's HTTP/JSON calls.

use std::{str::FromStr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::{StatusCode, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http_body_util::BodyExt;
use tidings_proto::{
    ClusterStatus, Code, Error, ErrorReply, Page, PostRequest, Posted, ReadRequest, StatusRequest,
    json, link::to_router::Call,
};
use tokio::time::timeout;

use crate::Api;

/// An oversized body is read and thrown away up to this many times the limit, because most HTTP
/// clients see a reply only after they have sent everything.
const DISCARD_FACTOR: usize = 4;

/// The longest pause within a body. Past it, the request is refused.
const BODY_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct Failure(pub Error);

type Reply<T> = Result<Json<T>, Failure>;

pub(crate) fn routes(api: &Arc<Api>) -> Router {
    Router::new()
        .route("/v1/events", post(post_events))
        .route("/v1/topics/{*topic}", get(read_topic))
        .route("/v1/cluster", get(cluster_status))
        .with_state(api.clone())
        .merge(crate::wallets::routes(api))
}

async fn post_events(State(api): State<Arc<Api>>, body: Body) -> Reply<Posted> {
    let request: PostRequest = json::parse(&read_body(body, api.limits.post_bytes).await?)?;
    api.post(request.events).await?;
    Ok(Json(Posted {}))
}

async fn read_topic(
    State(api): State<Arc<Api>>,
    topic: Result<Path<String>, PathRejection>,
    parameters: Result<Query<Vec<(String, String)>>, QueryRejection>,
) -> Reply<Page> {
    let Path(topic) = topic.map_err(|error| Error::invalid(error.body_text()))?;
    let Query(parameters) = parameters.map_err(|error| Error::invalid(error.body_text()))?;
    let mut request = ReadRequest { topic, ..ReadRequest::default() };
    for (name, value) in parameters {
        match name.as_str() {
            "limit" => request.limit = parameter(&name, &value, "a whole number")?,
            "descending" => request.descending = parameter(&name, &value, "true or false")?,
            "cursor" => request.cursor = value,
            "startAfter" | "start_after" => request.start_after = value,
            _ => {
                let known = "limit, cursor, descending or startAfter";
                return Err(Error::invalid(format!(
                    "unknown parameter {name:?}; expected {known}"
                ))
                .into());
            }
        }
    }
    Ok(Json(api.read(request).await?))
}

async fn cluster_status(State(api): State<Arc<Api>>) -> Reply<ClusterStatus> {
    Ok(Json(api.routers.administer(Call::Status(StatusRequest {})).await?))
}

/// An empty value is the same as none.
pub(crate) fn parameter<T: FromStr + Default>(name: &str, value: &str, kind: &str) -> Result<T, Error> {
    if value.is_empty() {
        return Ok(T::default());
    }
    value.parse().map_err(|_| Error::invalid(format!("{name}: must be {kind}")))
}

pub(crate) async fn read_body(mut body: Body, limit: usize) -> Result<Vec<u8>, Error> {
    let (mut bytes, mut size) = (Vec::new(), 0);
    while size <= limit.saturating_mul(DISCARD_FACTOR)
        && let Some(frame) = timeout(BODY_PAUSE, body.frame())
            .await
            .map_err(|_| Error::unavailable("the body stalled"))?
    {
        let frame =
            frame.map_err(|error| Error::unavailable(format!("the body was cut off: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        size += data.len();
        if size <= limit {
            bytes.extend_from_slice(&data);
        }
    }
    if size > limit {
        return Err(Error::limit(format!("the body has more than {limit} bytes")));
    }
    Ok(bytes)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated | Code::TokenExpired => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::LimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(ErrorReply { error: Some(self.0) })).into_response()
    }
}
