use tidings_proto::{Fresh, Stale, Unsubscribed};

use super::*;
use crate::{ClientEvent::Changed, Hole};

fn window(start: &str, snapshot: Snapshot) -> Snapshot {
    Snapshot { more: Some(true), window_start: Some(start.into()), ..snapshot }
}

fn ending(code: Code) -> Body {
    let code = Some(code.into());
    Body::Unsubscribed(Unsubscribed { topic: "t".into(), reason: "why".into(), code })
}

#[test]
fn one_update_is_one_event() {
    let mut rig = Rig::connected();
    rig.load(window("b", snapshot(1, vec![cell("b", 1), cell("c", 1), cell("d", 1)])));
    let below =
        vec![Cell::delete_topic(5), Cell::delete_key("a", 5), Cell::delete_field("a", "f", 6)];
    let (removed, set) = (vec![Cell::delete_field("c", "f", 2)], vec![cell("e", 2), cell("f", 2)]);
    let cells = [&below[..], &removed, &set].concat();
    rig.give(0, Body::Update(Update { window_start: Some("d".into()), ..update(2, cells) }));

    let slid_out = vec!["b".into()];
    let changes = Changes { deleted_below: below, removed, slid_out, more: true, ..setting(set) };
    assert_eq!(rig.events(), [Changed(changes)]);
    assert_eq!(rig.cells(), [cell("d", 1), cell("e", 2), cell("f", 2)]);
}

#[test]
fn a_later_snapshot_becomes_the_difference() {
    let mut rig = Rig::following(vec![cell("gone", 1), cell("new", 1), cell("same", 1)]);
    let before = rig.session.copy("t").unwrap();
    let cells = vec![cell("new", 2), cell("same", 1)];
    rig.give(0, Body::Snapshot(snapshot(9, cells.clone())));
    rig.give(0, Body::Snapshot(snapshot(20, cells.clone())));
    rig.give(0, Body::Update(update(21, vec![])));

    let removed = vec![Cell::delete_field("gone", "f", 1)];
    assert_eq!(rig.events(), [Changed(Changes { removed, ..setting(vec![cell("new", 2)]) })]);
    assert_eq!(rig.cells(), cells);
    assert_eq!(before.value("new", "f"), Some("value1"));
}

#[test]
fn a_window_that_leaps_leaves_a_hole_and_one_that_overlaps_does_not() {
    let mut rig = Rig::following(vec![cell("a", 1), cell("b", 1)]);
    rig.give(0, Body::Snapshot(window("b", snapshot(2, vec![cell("b", 1), cell("c", 1)]))));
    assert!(matches!(&rig.events()[..], [Changed(_)]));

    let cells = vec![cell("x", 1), cell("y", 1)];
    rig.give(0, Body::Snapshot(window("x", snapshot(3, cells.clone()))));
    let changes = Changes { slid_out: vec!["b".into(), "c".into()], more: true, ..setting(cells) };
    let hole = Hole { topic: "t".into(), after: Some("c".into()), before: "x".into() };
    assert_eq!(rig.events(), [Changed(changes), ClientEvent::Hole(hole)]);

    let leap = Update { window_start: Some("z".into()), ..update(4, vec![cell("z", 1)]) };
    rig.give(0, Body::Update(leap));
    assert!(matches!(&rig.events()[..], [Changed(_), ClientEvent::Hole(_)]));
}

#[test]
fn a_gap_is_repaired_by_subscribing_again() {
    let mut rig = Rig::following(vec![]);
    rig.give(0, Body::Update(update(3, vec![cell("a", 3)])));
    rig.give(0, Body::Update(update(4, vec![cell("a", 4)])));
    assert_eq!((rig.events(), rig.cells()), (vec![stale()], vec![]));

    assert_eq!(rig.accept_subscribe(1), "v1");
    rig.give(0, Body::Snapshot(snapshot(4, vec![cell("a", 4)])));
    assert_eq!(rig.events(), [Changed(setting(vec![cell("a", 4)])), fresh()]);
}

#[test]
fn a_topic_is_stale_from_a_disconnect_until_it_has_caught_up() {
    let mut rig = Rig::following(vec![]);
    rig.cut();
    rig.connect();
    assert_eq!(rig.accept_subscribe(2), "v1");
    rig.give(0, Body::Update(update(70, vec![])));
    assert_eq!(rig.events(), [disconnected(Code::Unavailable), stale(), connected()]);
    assert!(!rig.session.is_fresh("t"));
    rig.give(0, Body::Update(update(71, vec![])));
    assert_eq!(rig.events(), [fresh()]);

    rig.cut();
    rig.connect();
    assert_eq!(rig.accept_subscribe(0), "v71");
    assert!(rig.session.is_fresh("t"));
}

#[test]
fn the_servers_staleness_is_passed_on_even_before_loading() {
    let mut rig = Rig::connected();
    let mut answer = rig.subscribe("t");
    let (id, _) = rig.sent_one();
    rig.give(0, Body::Stale(Stale { topic: "t".into() }));
    rig.give(id, Body::Subscribed(Subscribed::default()));
    assert_eq!(rig.events(), [stale()]);
    assert!(answer.try_recv().is_err());

    rig.give(0, Body::Snapshot(snapshot(1, vec![])));
    rig.give(0, Body::Stale(Stale { topic: "t".into() }));
    rig.give(0, Body::Fresh(Fresh { topic: "t".into() }));
    let loaded = ClientEvent::Loaded(answer.try_recv().unwrap().unwrap());
    assert_eq!(rig.events(), [loaded, fresh(), stale(), fresh()]);
}

#[test]
fn a_refusal_goes_to_the_caller_or_else_becomes_an_event() {
    let mut rig = Rig::following(vec![]);
    let mut answer = rig.subscribe("secret");
    let (id, _) = rig.sent_one();
    rig.refuse(id, Code::PermissionDenied);
    assert_eq!(answer.try_recv().unwrap(), Err(error(Code::PermissionDenied)));

    rig.give(0, ending(Code::PermissionDenied));
    let reason = error(Code::PermissionDenied);
    assert_eq!(rig.events(), [ClientEvent::Ended { topic: "t".into(), reason }]);
    assert_eq!(rig.session.copy("t"), None);
    rig.cut();
    rig.connect();
    assert_eq!(rig.sent(), []);
}

#[test]
fn a_passing_failure_is_retried_after_a_delay() {
    let mut rig = Rig::following(vec![]);
    rig.give(0, ending(Code::Unavailable));
    assert_eq!(rig.sent(), []);
    rig.pass(SECOND);
    let (id, _) = rig.sent_one();
    rig.refuse(id, Code::Internal);
    rig.pass(SECOND);
    assert_eq!(rig.accept_subscribe(0), "v1");
    assert_eq!(rig.events(), [stale(), fresh()]);
}

#[test]
fn frames_of_an_earlier_subscription_do_not_reach_a_later_one() {
    let mut rig = Rig::connected();
    let mut first = rig.subscribe("t");
    let (old, _) = rig.sent_one();
    rig.session.unsubscribe("t");
    assert!(first.try_recv().unwrap().is_err());
    let mut second = rig.subscribe("t");
    let [(_, Command::Unsubscribe(_)), (new, Command::Subscribe(_))] = rig.sent()[..] else {
        panic!("not an unsubscribe and a subscribe")
    };

    rig.give(old, Body::Subscribed(Subscribed::default()));
    rig.give(0, Body::Snapshot(snapshot(1, vec![cell("a", 1)])));
    rig.refuse(old, Code::Unavailable);
    rig.give(0, ending(Code::PermissionDenied));
    assert!(second.try_recv().is_err());

    rig.give(new, Body::Subscribed(Subscribed::default()));
    rig.give(0, Body::Snapshot(snapshot(5, vec![cell("a", 2)])));
    assert_eq!(second.try_recv().unwrap().unwrap().value("a", "f"), Some("value2"));
}

#[test]
fn changes_of_mind_that_were_never_sent_cost_nothing() {
    let mut rig = Rig::connected();
    for _ in 0..100 {
        rig.subscribe("t");
        rig.session.unsubscribe("t");
    }
    assert_eq!(rig.sent(), []);
}
