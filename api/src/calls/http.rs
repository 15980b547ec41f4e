//! A call over HTTP, in JSON.

use std::{net::IpAddr, sync::Arc};

use async_trait::async_trait;
use axum::{
    extract::{FromRequestParts, Path, Query},
    http::{HeaderValue, Uri, header::CONTENT_TYPE, request::Parts},
    response::Response,
};
use futures_util::FutureExt;
use prost::encoding::{self, DecodeContext};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tidings_proto::{Code, Error, json};

use super::{Answering, Call, Caller, Payload, Rest};
use crate::{
    Api,
    gate::{Answerer, Backend},
};

pub(super) struct OverHttp<Request, Reply> {
    pub call: Arc<Call<Request, Reply>>,
    pub api: Arc<Api>,
    pub given: Option<Vec<String>>,
}

pub(super) fn answer_stranger<Request: Payload, Reply: Payload>(
    call: Arc<Call<Request, Reply>>,
    api: Arc<Api>,
    from: IpAddr,
    body: &[u8],
) -> Answering<'static, Vec<u8>> {
    // What is said of malformed JSON would quote it, and it may hold a secret.
    let request = json::parse_untrusted(body).map_err(|_| {
        let name = Request::NAME;
        Error::invalid(format!("the body must be a JSON object with the fields of a {name}"))
    });
    async move {
        let reply = (call.handler)(&api, &Caller::Stranger(from), request?).await?;
        Ok(super::socket::to_json(&reply)?.text.into_bytes())
    }
    .boxed()
}

#[async_trait]
impl<Request: Payload, Reply: Payload> Answerer for OverHttp<Request, Reply> {
    fn is_grpc(&self) -> bool {
        false
    }

    async fn answer(&self, by: &Backend, head: Parts, body: Vec<u8>) -> Result<Response, Error> {
        let request = self.parse(head, body).await?;
        self.call.answer_backend(&self.api, by, request, respond).await?
    }
}

impl<Request: Payload, Reply: Payload> OverHttp<Request, Reply> {
    /// A body is JSON, whatever the content type says.
    async fn parse(&self, mut head: Parts, body: Vec<u8>) -> Result<Request, Error> {
        let route = self.call.declaration.route.as_ref().expect("it is served over HTTP");
        let values = match &self.given {
            Some(values) => values.clone(),
            None if route.in_path.is_empty() => Vec::new(),
            None => values_in_path(&mut head).await?,
        };
        let mut request = match &route.rest {
            Rest::Nowhere => Request::default(),
            Rest::Query { truths } => parse_query(&head.uri, truths)?,
            Rest::Body => json::parse(&body)?,
        };
        for ((name, number), value) in route.in_path.iter().zip(values) {
            if route.rest == Rest::Body && differs(&request.encode_to_vec(), *number, &value) {
                return Err(Error::invalid(format!("{name}: differs from the one in the path")));
            }
            let mut field = Vec::new();
            encoding::string::encode(*number, &value, &mut field);
            request.merge(&*field).expect("the field is a string");
        }
        Ok(request)
    }
}

fn respond(reply: impl Serialize) -> Result<Response, Error> {
    let unfit = |error: serde_json::Error| Error::new(Code::Internal, error.to_string());
    let mut response = Response::new(serde_json::to_vec(&reply).map_err(unfit)?.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn values_in_path(head: &mut Parts) -> Result<Vec<String>, Error> {
    let path = Path::from_request_parts(head, &()).await;
    Ok(path.map_err(|error| Error::invalid(error.body_text()))?.0)
}

/// An empty value is the same as none.
fn parse_query<T: DeserializeOwned>(uri: &Uri, truths: &[String]) -> Result<T, Error> {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(uri);
    let pairs = pairs.map_err(|error| Error::invalid(error.body_text()))?.0;
    // In the JSON mapping numbers may be text, but truth values may not.
    let typed = |(name, text): (String, String)| match text.parse() {
        Ok(truth) if truths.contains(&name) => (name, Value::Bool(truth)),
        _ => (name, Value::String(text)),
    };
    let fields = Map::from_iter(pairs.into_iter().filter(|(_, text)| !text.is_empty()).map(typed));
    json::from_value(Value::Object(fields))
}

/// Whether an encoded message has another text in the field.
fn differs(mut message: &[u8], field: u32, text: &str) -> bool {
    while let Ok((number, kind)) = encoding::decode_key(&mut message) {
        let context = DecodeContext::default();
        let mut held = String::new();
        if number == field {
            return encoding::string::merge(kind, &mut held, &mut message, context).is_err()
                || held != text;
        } else if encoding::skip_field(kind, number, &mut message, context).is_err() {
            break;
        }
    }
    false
}
