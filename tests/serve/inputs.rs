//! Numbers, times and secrets as people's tools really write them.

use std::fs;

use futures_util::SinkExt;
use serde_json::json;
use tidings_client::Backend;
use tidings_proto::{Clock, Code, Event, SystemClock, server_frame::Body};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    calls::{connect, connected, http_get, http_post, open, post, request, stored},
    commands::{Running, run},
    support::{
        API_KEY, Server, TOKEN_SECRET,
        authority::Authority,
        free_address,
        subscriber::{Format, Socket},
        tidings, token, within,
    },
};

#[tokio::test]
async fn a_whole_number_may_be_written_as_a_float_on_every_json_path() {
    let server = Server::start().await;
    let scores = r#"{"scores":[{"id":"1","player":"ann","score":120.0},
                               {"id":"1","player":"bob","score":"-1.2e2"}]}"#;
    let url = format!("{}/v1/boards/arena/scores", server.api_url());
    let reply = request(url.clone(), Some(API_KEY), Some(scores.into())).await.unwrap();
    assert_eq!(reply.status, 200, "{reply:?}");
    let ranking = http_get(&server, "/v1/boards/arena?limit=1.0").await.json();
    assert_eq!(ranking["entries"], json!([{"rank": 1, "player": "ann", "score": "120"}]));
    let reply = request(url, Some(API_KEY), Some(scores.replace(".0", ".5"))).await.unwrap();
    assert!(reply.message().starts_with("scores[0].score: must be a whole number"), "{reply:?}");

    let line = r#"{"topic":"t","key":"k","field":"f","value":"1.0","ts":1700000000000001.0}"#;
    run(server.command().args(["post", "-"]), line).await.output();
    let mut socket = connected(&server, Format::Json).await;
    // A long frame is outlined before it is decoded.
    for padding in [0, 100_000] {
        let frame = r#"{"id":7.0,"read":{"topic":"t","limit":1e1}}"#.to_owned();
        socket.stream.send((frame + &" ".repeat(padding)).into()).await.unwrap();
        let reply = within("it answers", socket.receive()).await.unwrap();
        let Some(Body::Page(page)) = reply.body else { panic!("{reply:?}") };
        assert_eq!(reply.id, 7);
        assert_eq!((page.cells[0].ts, page.cells[0].value()), (1_700_000_000_000_001, "1.0"));
    }
}

#[tokio::test]
async fn a_time_in_another_unit_is_refused_and_changes_nothing() {
    let server = Server::start().await;
    post(&server, [Event::put("t", "k", "f", "kept")]).await;
    let expiring = async |at: u64| {
        let event = json!({"topic": "t", "key": "k", "field": "f", "value": "v", "expiresAt": at});
        http_post(&server, json!({"events": [event]}).to_string()).await
    };
    let now = SystemClock.now();
    let soon = now + 3_600_000_000;
    for (time, unit) in
        [(soon / 1_000_000, "seconds"), (soon / 1000, "milliseconds"), (soon * 1000, "nanoseconds")]
    {
        let message = expiring(time).await.message();
        assert!(
            message.starts_with(&format!("events[0].expiresAt: looks like {unit};")),
            "{message}"
        );
        for (field, starts, ends) in [("startsAt", time, soon + 1), ("endsAt", 0, time)] {
            let promotion = json!({"id": "p", "game": "g", "startsAt": starts, "endsAt": ends});
            let url = format!("{}/v1/promotions", server.api_url());
            let reply = request(url, Some(API_KEY), Some(promotion.to_string())).await.unwrap();
            assert!(
                reply.message().starts_with(&format!("{field}: looks like {unit};")),
                "{reply:?}"
            );
        }
    }
    assert_eq!(stored(&server, "t").await["k"]["f"], "kept");
    // As a late retry has it.
    assert_eq!(expiring(now - 1).await.status, 200);
}

#[tokio::test]
async fn a_secret_means_the_same_in_a_variable_a_file_and_the_keys_file() {
    let written = |secret: &str| format!("\u{feff}{secret}\r\n");
    let claims = tidings_api::Claims { sub: "ann".into(), exp: 4e9, ..Default::default() };
    let sign = |secret: &str| tidings_api::Tokens::new(secret).unwrap().sign(&claims);
    for place in ["variable", "file", "keys file"] {
        let folder = tempfile::tempdir().unwrap();
        let listen = free_address();
        let api_listen = free_address();
        let mut serve = tidings(folder.path());
        serve.args(["serve", "--data", ".", "--listen", &listen, "--api-listen", &api_listen]);
        let key = written(API_KEY);
        let secret = written(TOKEN_SECRET);
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        if place == "variable" {
            serve.env("TIDINGS_API_KEY", key).env("TIDINGS_TOKEN_SECRET", secret);
        } else if place == "file" {
            write("api-key", key);
            write("token-secret", secret);
        } else {
            let keys = format!(
                "token_secrets = [{}]\r\n\r\n[keys.a]\r\nsecrets = [{}]\r\nactions = ['all']\r\ntopics = ['*']",
                json!(secret),
                json!(key)
            );
            write("keys.toml", written(&keys));
            serve.env("TIDINGS_KEYS_FILE", "keys.toml");
        }
        let mut server = Running::start(&mut serve);
        assert!(server.line().await.contains("is ready"));

        let backend = Backend::new(&format!("http://{api_listen}"), API_KEY).unwrap();
        backend.post(vec![Event::put("t", "k", "f", "v")]).await.unwrap();
        for (token, is_accepted) in [
            (sign(TOKEN_SECRET), true),
            (sign(&written(TOKEN_SECRET)), true),
            (sign(&format!("{TOKEN_SECRET}x")), false),
        ] {
            let url = format!("ws://{listen}/v1/ws");
            let mut socket = Socket::open(&url, Format::Json).await.unwrap();
            socket.send(1, connect(&token)).await.unwrap();
            match within("it answers", socket.receive()).await.unwrap().body.unwrap() {
                Body::Error(error) if !is_accepted => {
                    assert_eq!(error.code(), Code::Unauthenticated)
                }
                body => {
                    assert!(is_accepted && matches!(body, Body::Connected(_)), "{place}: {body:?}")
                }
            }
        }
        server.kill().await;
    }
}

#[tokio::test]
async fn a_token_may_end_in_a_newline() {
    let server = Server::start().await;
    let mut socket = open(&server, Format::Json).await;
    socket.send(1, connect(&(token("ann", &[], &[]) + "\r\n"))).await.unwrap();
    let reply = within("it answers", socket.receive()).await.unwrap();
    assert!(matches!(reply.body, Some(Body::Connected(_))), "{reply:?}");
}

#[tokio::test]
async fn pem_files_may_be_saved_on_windows() {
    let authority = Authority::create();
    for path in authority.files() {
        let text = fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
        fs::write(path, format!("\u{feff}{text}\r\n")).unwrap();
    }
    let server = Server::with_config(&authority.config()).await;
    run(server.command().args(["get", "t"]), "").await.output();
    let mut check = server.command();
    check.args(["config", "check", "serve", "--store", "cql://127.0.0.1/game"]);
    run(check.env("TIDINGS_CQL_TLS_CA_FILE", &authority.files()[2]), "").await.output();
}

#[tokio::test]
async fn a_refusal_that_leaves_a_body_unread_says_that_the_connection_ends() {
    let server = Server::start().await;
    for (path, status) in [("/v1/events", 401), ("/nowhere", 404), ("/healthz", 405)] {
        let mut socket = TcpStream::connect(&server.api_listen).await.unwrap();
        let head = format!("POST {path} HTTP/1.1\r\nContent-Length: 100\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut reply = String::new();
        within("the reply ends", socket.read_to_string(&mut reply)).await.unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
        assert!(reply.contains("connection: close\r\n"), "{reply}");
    }
}
