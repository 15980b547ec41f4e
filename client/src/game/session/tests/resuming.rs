//! Many copies resumed in one command.

use tidings_proto::{Follow, Following, Resume, Resumed};

use super::*;

/// The last two are automatic.
const TOPICS: [&str; 4] = ["x", "y", "a", "b"];

/// It has reconnected and sent `resume`, whose id is given. Each copy has version `v1`.
fn resuming() -> (Rig, u32) {
    let mut rig = Rig::connected();
    let of = |topic: &str| Snapshot { topic: topic.into(), ..snapshot(1, vec![]) };
    TOPICS[..2].iter().for_each(|topic| rig.load(of(topic)));
    for topic in &TOPICS[2..] {
        rig.give(0, Body::Following(Following { topic: topic.to_string(), catch_up: 0 }));
        rig.give(0, Body::Snapshot(of(topic)));
    }
    rig.cut();
    rig.connect();
    rig.events();
    let (id, command) = rig.sent_one();
    let copies = TOPICS.map(|topic| (topic.into(), "v1".into()));
    assert_eq!(command, Command::Resume(Resume::pack(&copies, 2)));
    (rig, id)
}

fn long_way(asked_for: &[&str], automatic: &[&str]) -> Vec<Command> {
    let copy = |topic: &&str| Subscribe {
        topic: topic.to_string(),
        version: "v1".into(),
        digests: Vec::new(),
    };
    let follow = Command::Follow(Follow { topics: automatic.iter().map(copy).collect() });
    asked_for.iter().map(copy).map(Command::Subscribe).chain([follow]).collect()
}

fn commands(rig: &mut Rig) -> Vec<Command> {
    rig.sent().into_iter().map(|(_, command)| command).collect()
}

#[test]
fn only_the_topics_that_are_left_go_the_long_way() {
    let (mut rig, id) = resuming();
    rig.give(id, Body::Resumed(Resumed::new([None, Some("v1"), Some("v1"), None])));
    assert_eq!(rig.events(), ["y", "a"].map(|topic| ClientEvent::Fresh { topic: topic.into() }));
    assert_eq!(commands(&mut rig), long_way(&["x"], &["b"]));
}

#[test]
fn after_a_wrong_digest_or_an_error_all_do() {
    let wrong = Body::Resumed(Resumed::new(["v1", "v1", "v1", "v1x"].map(Some)));
    for reply in [wrong, Body::Error(error(Code::RateLimited))] {
        let (mut rig, id) = resuming();
        rig.give(id, reply);
        rig.give(0, Body::Update(Update { topic: "x".into(), ..update(2, vec![cell("k", 1)]) }));
        assert_eq!(rig.events(), []);
        assert_eq!(commands(&mut rig), long_way(&TOPICS[..2], &TOPICS[2..]));
    }
}

#[test]
fn a_topic_that_the_server_follows_meanwhile_is_still_asked_for() {
    let (mut rig, id) = resuming();
    rig.give(0, Body::Following(Following { topic: "x".into(), catch_up: 0 }));
    rig.give(id, Body::Resumed(Resumed::new([None, Some("v1"), Some("v1"), Some("v1")])));
    assert_eq!(commands(&mut rig), long_way(&["x"], &[]));
}
