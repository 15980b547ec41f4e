//! Short ways to talk to a server.

use std::{collections::BTreeMap, ops::Range};

use serde_json::Value;
use tidings_proto::{
    Code, Connect, Error, Event, PostRequest, ReadRequest, ServerFrame, Subscribe, Update,
    client_frame::Command, server_frame::Body,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{
    API_KEY, DEADLINE, Server,
    subscriber::{Closed, Format, Socket, Subscriber, Values, values},
    token, within,
};

/// Topic, then key, then field, then value.
pub type State = BTreeMap<String, Values>;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The status and the error's code, such as `400 INVALID_ARGUMENT`.
    pub fn refusal(&self) -> String {
        format!("{} {}", self.status, self.json()["error"]["code"].as_str().unwrap())
    }

    pub fn message(&self) -> String {
        self.json()["error"]["message"].as_str().unwrap().into()
    }
}

/// A POST if there is a body, else a GET. `None` if no reply came.
pub async fn request(url: String, key: Option<&str>, body: Option<String>) -> Option<Reply> {
    let mut request = ureq::http::Request::builder().uri(url);
    if let Some(key) = key {
        request = request.header("Authorization", format!("Bearer {key}"));
    }
    let call = move || {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(DEADLINE)).build().new_agent();
        let response = match body {
            Some(body) => agent.run(request.method("POST").body(body).unwrap()),
            None => agent.run(request.body(()).unwrap()),
        };
        let mut response = response.ok()?;
        let body = response.body_mut().read_to_string().ok()?;
        Some(Reply { status: response.status().as_u16(), body })
    };
    tokio::task::spawn_blocking(call).await.unwrap()
}

/// A request such as `GET /path`, on a connection of its own. Returns the whole reply, with its head.
pub async fn exchange(address: &str, request: &str, key: &str, body: &str) -> String {
    let head = format!(
        "{request} HTTP/1.1\r\nHost: tidings\r\nConnection: close\r\n\
         Authorization: Bearer {key}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut socket = TcpStream::connect(address).await.unwrap();
    let mut reply = Vec::new();
    socket.write_all((head + body).as_bytes()).await.unwrap();
    // A refusal that leaves the body unread may end in a reset.
    _ = within("the reply ends", socket.read_to_end(&mut reply)).await;
    String::from_utf8(reply).unwrap()
}

pub async fn http_get(server: &Server, path: &str) -> Reply {
    request(format!("{}{path}", server.api_url()), Some(API_KEY), None).await.unwrap()
}

pub async fn http_post(server: &Server, body: impl Into<String>) -> Reply {
    let url = format!("{}/v1/events", server.api_url());
    request(url, Some(API_KEY), Some(body.into())).await.unwrap()
}

pub fn post_body(events: &[Event]) -> String {
    serde_json::to_string(&PostRequest { events: events.to_vec(), ..Default::default() }).unwrap()
}

pub async fn post(server: &Server, events: impl IntoIterator<Item = Event>) {
    server.backend().post(events.into_iter().collect()).await.unwrap();
}

/// What the store holds of a topic.
pub async fn stored(server: &Server, topic: &str) -> Values {
    let backend = server.backend();
    let mut cells = Vec::new();
    let mut request = ReadRequest { topic: topic.into(), ..ReadRequest::default() };
    loop {
        let page = backend.read(request.clone()).await.unwrap();
        cells.extend(page.cells);
        match page.next {
            Some(next) => request.cursor = next,
            None => return values(&cells),
        }
    }
}

/// A subscriber whose token grants everything.
pub async fn join(server: &Server, format: Format, topics: &[&str]) -> Subscriber {
    Subscriber::join(&server.ws_url(), format, &token("player", &["*"], &["*"]), topics).await
}

pub async fn open(server: &Server, format: Format) -> Socket {
    within("the socket opens", Socket::open(&server.ws_url(), format)).await.unwrap()
}

/// A socket that has had its `connected`.
pub async fn connected(server: &Server, format: Format) -> Socket {
    let mut socket = open(server, format).await;
    socket.send(1, connect(&token("player", &["*"], &["*"]))).await.unwrap();
    let reply = within("it is connected", socket.receive()).await.unwrap();
    assert!(matches!(reply.body, Some(Body::Connected(_))), "{reply:?}");
    socket
}

pub fn connect(token: &str) -> Command {
    Command::Connect(Connect::bare(token.into()))
}

pub fn subscribe(topic: &str) -> Command {
    Command::Subscribe(Subscribe { topic: topic.into(), ..Subscribe::default() })
}

pub fn read(topic: &str) -> Command {
    Command::Read(ReadRequest { topic: topic.into(), ..ReadRequest::default() })
}

pub fn client_post(events: impl IntoIterator<Item = Event>) -> Command {
    Command::Post(PostRequest { events: events.into_iter().collect(), ..Default::default() })
}

/// `OK`, or the name of the error's code.
pub fn outcome<T>(result: Result<T, Error>) -> &'static str {
    result.map_or_else(|error| error.code().as_str_name(), |_| "OK")
}

pub async fn next_update(subscriber: &mut Subscriber) -> Update {
    match subscriber.next().await.unwrap().body {
        Some(Body::Update(update)) => update,
        other => panic!("expected an update, not {other:?}"),
    }
}

/// Checks that the only thing still to come is an error, then a close with the same reason.
pub async fn expect_close(socket: &mut Socket, code: Code, close_code: u16) -> String {
    let (frames, Closed { code: closed_with, reason }) = socket.read_to_end().await;
    let [ServerFrame { body: Some(Body::Error(error)), .. }] = &frames[..] else {
        panic!("expected one error, not {frames:?}");
    };
    assert_eq!((error.code(), closed_with), (code, Some(close_code)), "{error}");
    assert!(!reason.is_empty() && error.message.starts_with(&reason), "{reason}: {error}");
    error.message.clone()
}

/// Shows that the server still serves: a post arrives at a subscriber of `topic`.
pub async fn expect_delivery(server: &Server, subscriber: &mut Subscriber, topic: &str) {
    let value = subscriber.copies[topic].counts.updates.to_string();
    post(server, [Event::put(topic, "probe", "n", &value)]).await;
    assert_eq!(next_update(subscriber).await.cells[0].value(), value);
}

/// One event for each number, with keys that sort as the numbers do.
pub fn numbered(topic: &str, numbers: Range<u32>) -> Vec<Event> {
    numbers.map(|number| Event::put(topic, key(number), "text", number.to_string())).collect()
}

pub fn key(number: u32) -> String {
    format!("{number:05}")
}

/// The numbers of the keys that `numbered` made.
pub fn numbers(values: &Values) -> Vec<u32> {
    values.keys().map(|key| key.parse().unwrap()).collect()
}
