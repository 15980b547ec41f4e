//! The parts of an HTTP request as messages, with errors in Tidings' own form.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::request::Parts,
};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tidings_proto::{Error, json};
use tokio::time::timeout;

use super::Failure;
use crate::{Api, keys::Pass};

/// A body that is refused is read and thrown away up to this many times the limit, because most HTTP
/// clients see a reply only after they have sent everything.
const DISCARD_FACTOR: usize = 4;

/// The longest pause within a body. Past it, the request is refused.
const BODY_PAUSE: Duration = Duration::from_secs(30);

/// What the request's key allows.
pub(crate) type Caller = Extension<Pass>;

/// The variable parts of the path.
pub(crate) struct Names<T>(pub T);

/// The query, as the fields of a message. An empty value is the same as none.
pub(crate) struct Parameters<T>(pub T);

/// JSON, whatever the content type says.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Names<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| Error::invalid(error.body_text()))?.0))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let pairs = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri);
        let pairs = pairs.map_err(|error| Error::invalid(error.body_text()))?.0;
        // In the JSON mapping numbers may be text, but truth values may not.
        let typed = |(name, text): (String, String)| match (&*name, text.parse()) {
            ("descending", Ok(truth)) => (name, Value::Bool(truth)),
            _ => (name, Value::String(text)),
        };
        let fields: Map<_, _> =
            pairs.into_iter().filter(|(_, text)| !text.is_empty()).map(typed).collect();
        Ok(Self(json::from_value(Value::Object(fields))?))
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Failure> {
        let bytes = read_body(request.into_body(), api.limits.post_bytes, |_| true).await?;
        Ok(Self(json::parse(&bytes)?))
    }
}

/// `has_room` is told the size of each part. If it says no, what has been read is let go.
pub(crate) async fn read_body(
    mut body: axum::body::Body,
    limit: usize,
    mut has_room: impl FnMut(usize) -> bool,
) -> Result<Vec<u8>, Error> {
    let (mut bytes, mut size) = (Vec::new(), 0);
    let stalled = |_| Error::unavailable("the body stalled");
    while size <= limit.saturating_mul(DISCARD_FACTOR)
        && let Some(frame) = timeout(BODY_PAUSE, body.frame()).await.map_err(stalled)?
    {
        let frame =
            frame.map_err(|error| Error::unavailable(format!("the body was cut off: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        size += data.len();
        if size <= limit && has_room(data.len()) {
            bytes.extend_from_slice(&data);
        } else {
            bytes = Vec::new();
        }
    }
    if size > limit {
        return Err(Error::limit(format!("the body has more than {limit} bytes")));
    }
    Ok(bytes)
}
