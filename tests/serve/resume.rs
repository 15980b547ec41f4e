//! A returning client is sent no more than it needs.

use std::time::Duration;

use tidings_proto::Event;

use crate::{
    calls::{expect_delivery, join, key, next_update, numbered, numbers, post, stored},
    support::{
        Server,
        subscriber::{FORMATS, Format, Subscriber},
    },
};

#[tokio::test]
async fn after_a_restart_an_unchanged_topic_sends_no_cells() {
    let mut server = Server::start().await;
    let topics = ["plain", "empty", "pruned", "wiped", "expired", "chat:long"];
    // These versions come from replicas that merged the posts; after the restart, from a read.
    let mut subscribers = Vec::new();
    for format in FORMATS {
        subscribers.push(join(&server, format, &topics).await);
    }
    for topic in ["plain", "pruned", "wiped", "expired", "chat:long"] {
        post(&server, numbered(topic, 0..80)).await;
    }
    let changes = [
        Event::put("plain", key(0), "text", "lasting").with_ttl(Duration::from_secs(3600)),
        Event::delete_field("pruned", key(1), "text"),
        Event::delete_key("pruned", key(2)),
        Event::delete_key("pruned", "never there"),
        Event::delete_topic("wiped"),
        Event::put("expired", key(0), "text", "brief").with_ttl(Duration::from_millis(200)),
        Event::delete_key("chat:long", key(79)),
        Event::delete_key("chat:long", key(3)),
    ];
    post(&server, changes).await;
    for subscriber in &mut subscribers {
        let sizes =
            |subscriber: &Subscriber| topics.map(|topic| subscriber.copies[topic].cells.len());
        subscriber.follow_until("it is up to date", |it| sizes(it) == [80, 0, 78, 0, 79, 50]).await;
        subscriber.ping().await;
        assert_eq!(numbers(&subscriber.copies["chat:long"].values()), Vec::from_iter(29..79));
    }

    server.restart().await;
    for subscriber in &mut subscribers {
        let before = topics.map(|topic| subscriber.copies[topic].counts);
        subscriber.resume().await;
        subscriber.ping().await;
        assert_eq!(topics.map(|topic| subscriber.copies[topic].counts), before);
        assert!(subscriber.copies.values().all(|copy| copy.is_current()));
    }
    expect_delivery(&server, &mut subscribers[0], "empty").await;
}

#[tokio::test]
async fn a_short_absence_is_made_up_by_updates_and_a_long_one_by_a_snapshot() {
    let server = Server::with_config("proxy.history_bytes = 2000").await;
    post(&server, numbered("t", 0..20)).await;
    let mut witness = join(&server, Format::Protobuf, &["t"]).await;
    let mut phone = join(&server, Format::Json, &["t"]).await;
    for (missed, snapshots, updates, cells) in [(20..23, 1, 3, 23), (23..63, 2, 3, 23 + 63)] {
        phone.disconnect();
        for event in numbered("t", missed) {
            post(&server, [event]).await;
            next_update(&mut witness).await;
        }
        phone.resume().await;
        let counts = phone.copies["t"].counts;
        assert_eq!((counts.snapshots, counts.updates, counts.cells), (snapshots, updates, cells));
        assert_eq!(phone.copies["t"].values(), stored(&server, "t").await);
    }
    expect_delivery(&server, &mut phone, "t").await;
}

#[tokio::test]
async fn after_a_restart_a_large_copy_is_sent_only_the_parts_that_changed() {
    let mut server = Server::start().await;
    let cell =
        |topic, number, value: &str| Event::put(topic, key(number), "text", value.repeat(500));
    for topic in ["t", "chat:a"] {
        post(&server, (0..500).map(|number| cell(topic, number, "é"))).await;
    }
    let mut phones = Vec::new();
    for format in FORMATS {
        phones.push(join(&server, format, &["t", "chat:a"]).await);
    }
    let one_changed = vec![cell("t", 7, "x"), cell("chat:a", 500, "x")];
    let some_deleted = vec![Event::delete_key("t", key(8)), Event::delete_key("chat:a", key(490))];
    let all_changed = Vec::from_iter((0..500).map(|number| cell("t", number, "ø")));
    for (changes, sent) in [(one_changed, 2..20), (some_deleted, 1..20), (all_changed, 500..501)] {
        phones.iter_mut().for_each(Subscriber::disconnect);
        post(&server, changes).await;
        server.restart().await;
        for phone in &mut phones {
            let before = phone.total(|counts| counts.cells);
            phone.resume().await;
            let cells = phone.total(|counts| counts.cells) - before;
            assert!(sent.contains(&cells), "{cells} cells were sent");
            let newcomer = join(&server, Format::Protobuf, &["t", "chat:a"]).await;
            for topic in ["t", "chat:a"] {
                assert_eq!(phone.copies[topic].cells, newcomer.copies[topic].cells);
            }
        }
    }
}

#[tokio::test]
async fn a_chat_client_that_missed_a_whole_window_can_see_the_hole() {
    let mut server = Server::start().await;
    post(&server, numbered("chat:a", 0..10)).await;
    let mut phone = join(&server, Format::Json, &["chat:a"]).await;
    phone.disconnect();
    post(&server, numbered("chat:a", 10..100)).await;
    server.restart().await;
    phone.resume().await;
    let copy = &phone.copies["chat:a"];
    assert_eq!((copy.more, &copy.window_start), (Some(true), &Some(key(50))));
    assert_eq!(numbers(&copy.values()), Vec::from_iter(50..100));
}

#[tokio::test]
async fn an_unknown_or_garbled_version_gets_a_snapshot() {
    let server = Server::start().await;
    post(&server, [numbered("t", 0..3), numbered("other", 0..4)].concat()).await;
    let mut phone = join(&server, Format::Json, &["t", "other"]).await;
    let foreign = phone.copies["other"].version.clone();
    let versions = [foreign, "AAAAAAAAAAAAAAAA".into(), "é\u{0}?".into(), "v".repeat(100_000)];
    for (snapshots, version) in (2..).zip(versions) {
        let copy = phone.copies.get_mut("t").unwrap();
        copy.cells.clear();
        copy.version = version;
        phone.resume().await;
        assert_eq!(numbers(&phone.copies["t"].values()), [0, 1, 2]);
        assert_eq!(phone.copies["t"].counts.snapshots, snapshots);
    }
}

#[tokio::test]
async fn a_deletion_that_races_the_first_snapshot_is_not_lost() {
    let server = Server::start().await;
    let topics: Vec<_> = (0..40).map(|number| format!("player:{number}")).collect();
    post(&server, topics.iter().map(|topic| Event::put(topic, "status", "online", "true"))).await;
    let mut friend = join(&server, Format::Protobuf, &[]).await;
    for topic in &topics {
        let leave = post(&server, [Event::delete_key(topic, "status")]);
        tokio::join!(leave, friend.subscribe(topic)).1.unwrap();
    }
    friend.converge(&topics.into_iter().map(|topic| (topic, Default::default())).collect()).await;
}
