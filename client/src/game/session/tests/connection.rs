use std::collections::BTreeSet;

use tidings_proto::{Pong, Posted, Reconnect};

use super::*;

fn delay_after_cut(rig: &mut Rig) -> Duration {
    let start = rig.now;
    rig.cut();
    rig.connect();
    rig.now - start
}

#[test]
fn clients_cut_off_together_do_not_return_together() {
    let delays = (0..100).map(|seed| {
        let mut rig = Rig::new(ClientOptions::default(), true, seed);
        rig.connect();
        delay_after_cut(&mut rig).as_millis() / 50
    });
    assert_eq!(delays.collect::<BTreeSet<_>>(), (2..10).collect());
}

#[test]
fn the_backoff_grows_until_a_connection_lasts() {
    let ClientOptions { first_backoff, longest_backoff, .. } = ClientOptions::default();
    let mut rig = Rig::connected();
    let delays: Vec<_> = (0..50).map(|_| delay_after_cut(&mut rig)).collect();
    assert!(
        delays[5..].iter().all(|delay| (longest_backoff / 4..=longest_backoff).contains(delay))
    );
    rig.pass(10 * SECOND);
    assert!(delay_after_cut(&mut rig) <= first_backoff);
}

#[test]
fn a_move_waits_only_for_posts_under_way() {
    let mut rig = Rig::connected();
    let (start, mut under_way) = (rig.now, rig.post("v"));
    let (id, _) = rig.sent_one();
    rig.give(0, Body::Reconnect(Reconnect {}));
    let _held = rig.post("v");
    assert_eq!((rig.sent(), rig.session.poll_action()), (vec![], None));

    rig.give(id, Body::Posted(Posted {}));
    assert_eq!(under_way.try_recv().unwrap(), Ok(()));
    rig.connect();
    assert_eq!(rig.now, start);
    assert!(matches!(rig.sent_one(), (_, Command::Post(_))));

    // This time the reply never comes.
    rig.give(0, Body::Reconnect(Reconnect {}));
    assert_eq!(rig.next_action(), Action::HangUp);
    assert_eq!(rig.now, start + 2 * SECOND);
}

#[test]
fn a_server_that_keeps_asking_for_a_move_is_backed_off_from() {
    let mut rig = Rig::connected();
    let start = rig.now;
    for _ in 0..5 {
        rig.give(0, Body::Reconnect(Reconnect {}));
        rig.connect();
    }
    assert!(rig.now > start + SECOND);
}

#[test]
fn silence_leads_to_a_ping_and_then_to_a_new_connection() {
    let mut rig = Rig::connected();
    rig.pass(HEARTBEAT);
    let (id, Command::Ping(_)) = rig.sent_one() else { panic!("not a ping") };
    rig.give(id, Body::Pong(Pong {}));

    // A large frame trickles in.
    for _ in 0..5 {
        rig.pass(HEARTBEAT);
        rig.session.heard(rig.now);
    }
    let last_heard = rig.now;
    assert_eq!(rig.next_action(), Action::HangUp);
    assert_eq!(rig.now, last_heard + 2 * HEARTBEAT);
    assert_eq!(rig.next_action(), Action::Dial);
}

#[test]
fn a_server_that_never_admits_is_given_up_on() {
    let mut rig = Rig::new(ClientOptions::default(), true, 1);
    let start = rig.now;
    rig.dial();
    assert_eq!(rig.next_action(), Action::HangUp);
    assert_eq!(rig.now, start + ClientOptions::default().connect_timeout);
    assert!(matches!(rig.events()[..], [ClientEvent::Disconnected { .. }]));
}
