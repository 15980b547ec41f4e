use super::*;

fn flooded() -> Rig {
    let options = ClientOptions { event_bytes: 2000, ..ClientOptions::default() };
    let mut rig = Rig::connected_with(options, false);
    rig.load(snapshot(1, vec![]));
    for seq in 2..=1000 {
        rig.give(0, Body::Update(update(seq, vec![cell(&format!("{seq:04}"), seq)])));
    }
    rig
}

#[test]
fn a_reader_that_fell_behind_is_told_so_and_given_the_present() {
    let mut rig = flooded();
    rig.subscribe("secret");
    let (id, _) = rig.sent_one();
    rig.refuse(id, Code::PermissionDenied);
    rig.cut();

    let copy = rig.session.copy("t").unwrap();
    assert_eq!(copy.keys().len(), 999);
    let reason = error(Code::PermissionDenied);
    let ended = ClientEvent::Ended { topic: "secret".into(), reason };
    let down = disconnected(Code::Unavailable);
    assert_eq!(
        rig.events(),
        [ClientEvent::Lagged, ended, down, ClientEvent::Loaded(copy), stale()]
    );
}

#[test]
fn a_copy_larger_than_the_queue_can_be_caught_up_with() {
    let mut rig = flooded();
    let copy = rig.session.copy("t").unwrap();
    assert_eq!(rig.session.poll_event(), Some(ClientEvent::Lagged));
    rig.give(0, Body::Update(update(1001, vec![cell("a", 1)])));
    let changed = ClientEvent::Changed(setting(vec![cell("a", 1)]));
    assert_eq!(rig.events(), [connected(), ClientEvent::Loaded(copy), changed]);
}

#[test]
fn a_failure_survives_the_lag() {
    let mut rig = flooded();
    rig.refuse(0, Code::TokenExpired);
    assert_eq!(rig.events(), [ClientEvent::Lagged, ClientEvent::Failed(error(Code::TokenExpired))]);
}

#[test]
fn nothing_is_kept_once_the_reader_is_gone() {
    let mut rig = Rig::following(vec![]);
    rig.session.discard_events();
    rig.give(0, Body::Update(update(2, vec![cell("a", 1)])));
    assert_eq!((rig.events(), rig.cells()), (vec![], vec![cell("a", 1)]));
}
