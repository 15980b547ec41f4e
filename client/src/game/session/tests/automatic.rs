//! Subscriptions that the server begins.

use tidings_proto::{Follow, Followed, Following, Unsubscribed};

use super::*;

impl Rig {
    /// The server follows topic `t`, whose snapshot has version `v1`.
    fn followed() -> Self {
        let mut rig = Self::connected();
        rig.give(0, following(0));
        rig.give(0, Body::Snapshot(snapshot(1, vec![cell("a", 1)])));
        assert!(matches!(rig.events()[..], [ClientEvent::Loaded(_)]));
        rig
    }

    /// Reconnects as far as `follow`, and gives its id.
    fn offer(&mut self) -> u32 {
        self.cut();
        self.connect();
        self.events();
        let (id, command) = self.sent_one();
        let topics =
            vec![Subscribe { topic: "t".into(), version: "v1".into(), digests: Vec::new() }];
        assert_eq!(command, Command::Follow(Follow { topics }));
        id
    }

    fn next_mode(&mut self) -> &'static str {
        self.cut();
        while self.next_action() != Action::Dial {}
        self.session.opened();
        let (_, Command::Connect(connect)) = self.sent_one() else { panic!("not connect") };
        connect.mode().as_str_name()
    }
}

fn following(catch_up: u32) -> Body {
    Body::Following(Following { topic: "t".into(), catch_up })
}

fn dropped() -> Body {
    Body::Followed(Followed { dropped: vec!["t".into()] })
}

fn ended(code: Code) -> Body {
    let (topic, reason) = ("t".into(), "why".into());
    Body::Unsubscribed(Unsubscribed { topic, reason, code: Some(code.into()) })
}

#[test]
fn only_a_client_with_copies_to_resume_defers() {
    let bare = ClientOptions { bare: true, ..ClientOptions::default() };
    assert_eq!(Rig::connected_with(bare, true).next_mode(), "BARE");
    assert_eq!(Rig::following(vec![]).next_mode(), "AUTOMATIC");
    assert_eq!(Rig::followed().next_mode(), "DEFERRED");
}

#[test]
fn a_resumed_topic_is_fresh_once_it_has_caught_up() {
    let mut rig = Rig::followed();
    let id = rig.offer();
    rig.give(id, Body::Followed(Followed::default()));
    rig.give(0, following(1));
    assert_eq!(rig.events(), []);
    rig.give(0, Body::Update(update(7, vec![cell("b", 2)])));
    assert_eq!(rig.events(), [ClientEvent::Changed(setting(vec![cell("b", 2)])), fresh()]);
}

#[test]
fn a_dropped_topic_ends() {
    let mut rig = Rig::followed();
    let id = rig.offer();
    rig.give(id, dropped());
    assert!(matches!(rig.events()[..], [ClientEvent::Ended { .. }]));
    assert_eq!(rig.session.copy("t"), None);
}

#[test]
fn a_refused_follow_is_sent_again_with_no_copies() {
    let mut rig = Rig::followed();
    let id = rig.offer();
    rig.refuse(id, Code::LimitExceeded);
    assert!(matches!(rig.events()[..], [ClientEvent::Ended { .. }]));
    assert_eq!(rig.sent_one().1, Command::Follow(Follow::default()));
}

#[test]
fn a_topic_that_the_game_has_just_asked_for_outlives_its_automatic_subscription() {
    let mut offered = Rig::followed();
    let id = offered.offer();
    for (mut rig, id, end) in
        [(offered, id, dropped()), (Rig::followed(), 0, ended(Code::NotFound))]
    {
        rig.subscribe("t");
        rig.give(id, end);
        assert_eq!(rig.accept_subscribe(0), "v1");
        assert!(rig.session.is_fresh("t"));
    }
}

#[test]
fn unsubscribing_from_an_offered_topic_tells_the_server() {
    let mut rig = Rig::followed();
    rig.offer();
    rig.session.unsubscribe("t");
    rig.give(0, following(0));
    let (id, Command::Unsubscribe(_)) = rig.sent_one() else { panic!("not unsubscribe") };
    rig.give(id, ended(Code::Internal));
    assert_eq!(rig.next_mode(), "AUTOMATIC");
}

#[test]
fn one_that_could_not_begin_is_asked_for() {
    let mut rig = Rig::connected();
    rig.give(0, ended(Code::Unavailable));
    rig.pass(SECOND);
    assert_eq!(rig.accept_subscribe(0), "");
    rig.give(0, Body::Snapshot(snapshot(1, vec![])));
    assert!(rig.session.is_fresh("t"));
}

#[test]
fn a_copy_whose_version_the_server_was_not_given_waits_for_a_snapshot() {
    let mut rig = Rig::following(vec![cell("a", 1)]);
    rig.cut();
    rig.connect();
    let (id, _) = rig.sent_one();
    rig.refuse(id, Code::Unavailable);
    rig.give(0, following(0));
    assert!(!rig.session.is_fresh("t"));
    rig.give(0, Body::Snapshot(snapshot(2, vec![])));
    assert!(rig.session.is_fresh("t"));
}

#[test]
fn the_reply_to_a_replaced_subscribe_is_ignored() {
    let mut rig = Rig::followed();
    rig.give(0, ended(Code::Unavailable));
    rig.pass(SECOND);
    let (retry, _) = rig.sent_one();
    rig.subscribe("t");
    rig.sent_one();
    rig.session.unsubscribe("t");
    rig.give(retry, Body::Subscribed(Subscribed::default()));
    assert_eq!(rig.session.copy("t"), None);
}
