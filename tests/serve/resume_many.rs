//! `resume` renews what is unchanged and allowed, and leaves everything else.

use std::collections::BTreeMap;

use tidings_proto::{
    Code, Connect, Event, Follow, Resume, Resumed, Subscribe, Unsubscribe, client_frame::Command,
    connect::Mode, server_frame::Body,
};

use crate::{
    calls::post,
    support::{
        Server,
        subscriber::{FORMATS, Format},
        token,
        wire::Wire,
        within,
    },
};

type Copies = Vec<(String, String)>;

async fn open(server: &Server, format: Format, mode: Mode, read: &str) -> Wire {
    let mut wire = Wire::open(&server.ws_url(), format).await.unwrap();
    let connect = Connect { mode: mode.into(), ..Connect::bare(token("ann", &[read], &[])) };
    wire.send(1, Command::Connect(connect)).await.unwrap();
    assert!(matches!(next(&mut wire).await, Body::Connected(_)));
    wire
}

async fn next(wire: &mut Wire) -> Body {
    within("a frame comes", wire.receive()).await.unwrap().body.unwrap()
}

async fn copies(server: &Server, topics: &[&str]) -> Copies {
    let mut wire = open(server, Format::Json, Mode::Bare, "*").await;
    let mut copies = Vec::new();
    for topic in topics {
        let subscribe = Subscribe { topic: topic.to_string(), ..Subscribe::default() };
        wire.send(2, Command::Subscribe(subscribe)).await.unwrap();
        next(&mut wire).await;
        let Body::Snapshot(snapshot) = next(&mut wire).await else { panic!("no snapshot") };
        copies.push((snapshot.topic, snapshot.version));
    }
    copies
}

async fn resume(wire: &mut Wire, copies: &Copies, automatic: usize) -> Resumed {
    wire.send(2, Command::Resume(Resume::pack(copies, automatic))).await.unwrap();
    match next(wire).await {
        Body::Resumed(reply) => reply,
        other => panic!("{other:?}"),
    }
}

fn put(topic: &str, ts: u64) -> Event {
    Event::put(topic, "k", "f", "v").with_ts(ts)
}

#[tokio::test]
async fn changed_and_forbidden_topics_are_left_and_the_rest_go_on() {
    let mut server = Server::start().await;
    let topics = ["m:changed", "m:empty", "m:é", "secret"];
    post(&server, [put("m:changed", 1), put("m:é", 1), put("secret", 1)]).await;
    for (format, ts) in FORMATS.into_iter().zip(2..) {
        let held = copies(&server, &topics).await;
        server.restart().await;
        post(&server, [put("m:changed", ts)]).await;

        let mut wire = open(&server, format, Mode::Bare, "m:*").await;
        assert_eq!(resume(&mut wire, &held, 0).await.outcomes(&held), [false, true, true, false]);
        post(&server, [Event::put("m:changed", "other", "f", "v").with_ts(ts), put("secret", ts)])
            .await;
        post(&server, [put("m:é", ts)]).await;
        let Body::Update(update) = next(&mut wire).await else { panic!("no update") };
        assert_eq!((&*update.topic, update.cells[0].ts), ("m:é", ts));

        wire.send(3, Command::Resume(Resume::default())).await.unwrap();
        let Body::Error(error) = next(&mut wire).await else { panic!("it was taken twice") };
        assert_eq!(error.code(), Code::InvalidArgument);
    }
}

#[tokio::test]
async fn follow_begins_what_was_not_resumed_or_is_offered_again() {
    let server = Server::start().await;
    let topics = ["counter:ann", "inbox:ann", "inbox:bob", "secret", "wallet:ann"];
    let held = copies(&server, &topics).await;

    let mut wire = open(&server, Format::Protobuf, Mode::Deferred, "*").await;
    assert_eq!(resume(&mut wire, &held, 5).await.left, [2, 3]);
    let unwanted = Unsubscribe { topic: "friends:ann".into() };
    wire.send(3, Command::Unsubscribe(unwanted)).await.unwrap();
    let again =
        Subscribe { topic: "wallet:ann".into(), version: held[4].1.clone(), digests: Vec::new() };
    wire.send(4, Command::Follow(Follow { topics: vec![again] })).await.unwrap();

    let mut begun = BTreeMap::new();
    while !["account:ann", "player:ann", "wallet:ann"].iter().all(|it| begun.contains_key(*it)) {
        if let Body::Following(notice) = next(&mut wire).await {
            begun.insert(notice.topic, notice.catch_up);
        }
    }
    assert_eq!(begun["wallet:ann"], 0);
    // These are loaded, so they would have come before any that had to be read.
    for topic in ["counter:ann", "inbox:ann", "friends:ann"] {
        assert!(!begun.contains_key(topic), "{begun:?}");
    }
}
