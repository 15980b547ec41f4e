use tidings_proto::Renewed;

use super::*;

/// Keeps the connection alive until the session asks for a token.
fn idle_until_fetch(rig: &mut Rig) {
    while rig.session.poll_action() != Some(Action::FetchToken) {
        assert!(!rig.session.is_over() && rig.events().is_empty());
        rig.session.heard(rig.now);
        rig.pass(SECOND);
    }
}

#[test]
fn a_token_is_renewed_before_it_runs_out_in_spite_of_failures() {
    let mut rig = Rig::connected();
    let start = rig.now;
    idle_until_fetch(&mut rig);
    rig.session.token_fetched(Err(error(Code::Unavailable)), rig.now);
    idle_until_fetch(&mut rig);
    rig.give_token();
    let (id, _) = rig.sent_one();
    rig.refuse(id, Code::Unauthenticated);
    idle_until_fetch(&mut rig);
    rig.give_token();
    let (id, Command::Renew(renew)) = rig.sent_one() else { panic!("not renew") };
    assert_eq!(renew.token, "token3");
    assert!((TOKEN_LIFE / 2..TOKEN_LIFE).contains(&(rig.now - start)));

    let renewed_at = rig.now;
    rig.give(id, Body::Renewed(Renewed { expires_in_ms: 100_000 }));
    idle_until_fetch(&mut rig);
    assert!((50..100).contains(&(rig.now - renewed_at).as_secs()));
}

#[test]
fn a_token_is_reused_until_it_is_old_or_refused() {
    let mut rig = Rig::connected();
    rig.cut();
    assert_eq!(rig.connect(), "token1");
    rig.refuse(0, Code::TokenExpired);
    assert_eq!(rig.connect(), "token2");
    rig.cut();
    rig.now += TOKEN_LIFE;
    assert_eq!(rig.connect(), "token3");
}

#[test]
fn an_app_that_slept_past_its_token_gets_another_and_resumes() {
    let mut rig = Rig::following(vec![]);
    // The monotonic clock stood still, so only the server knows.
    rig.cut();
    let (id, _) = rig.dial();
    rig.refuse(id, Code::TokenExpired);
    assert_eq!(rig.connect(), "token2");
    assert_eq!(rig.accept_subscribe(0), "v1");
}

#[test]
fn a_fixed_token_that_runs_out_is_an_error() {
    let mut rig = Rig::connected_with(ClientOptions::default(), false);
    let mut answer = rig.subscribe("t");
    rig.refuse(0, Code::TokenExpired);
    assert_eq!(rig.events(), [ClientEvent::Failed(error(Code::TokenExpired))]);
    assert_eq!(answer.try_recv().unwrap(), Err(error(Code::TokenExpired)));
    assert_eq!(rig.read().try_recv().unwrap(), Err(error(Code::TokenExpired)));
}

#[test]
fn a_source_whose_tokens_are_all_refused_is_an_error() {
    let mut rig = Rig::new(ClientOptions::default(), true, 1);
    for expected in ["token1", "token2", "token3"] {
        let (id, token) = rig.dial();
        assert_eq!(token, expected);
        rig.refuse(id, Code::Unauthenticated);
    }
    let refused = disconnected(Code::Unauthenticated);
    let failed = ClientEvent::Failed(error(Code::Unauthenticated));
    assert_eq!(rig.events(), [refused.clone(), refused, failed]);
}

#[test]
fn a_failing_source_is_reported_and_asked_again() {
    let mut rig = Rig::new(ClientOptions::default(), true, 1);
    assert_eq!(rig.next_action(), Action::FetchToken);
    rig.session.token_fetched(Err(error(Code::Unavailable)), rig.now);
    rig.connect();
    assert_eq!(rig.events(), [disconnected(Code::Unavailable), connected()]);
}
