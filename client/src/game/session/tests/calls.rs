use tidings_proto::Posted;

use super::*;

#[test]
fn a_lost_read_is_asked_again_and_a_lost_post_is_reported() {
    let mut rig = Rig::connected();
    let (mut read, mut lost) = (rig.read(), rig.post("lost"));
    let [(old_read, _), (old_post, _)] = rig.sent()[..] else { panic!("not two frames") };
    rig.cut();
    assert_eq!(lost.try_recv().unwrap(), Err(PostError::MaybeStored(error(Code::Unavailable))));

    let mut later = rig.post("later");
    rig.connect();
    let [(new_read, Command::Read(_)), (new_post, Command::Post(post))] = &rig.sent()[..] else {
        panic!("not a read and a post")
    };
    assert_eq!(post.events, [Event::put("t", "k", "f", "later")]);

    // Replies meant for the earlier connection.
    rig.give(old_read, Body::Page(Page::default()));
    rig.give(old_post, Body::Posted(Posted {}));
    assert!(read.try_recv().is_err() && later.try_recv().is_err());

    let page = Page { cells: vec![cell("a", 1)], next: None };
    rig.give(*new_post, Body::Posted(Posted {}));
    rig.give(*new_read, Body::Page(page.clone()));
    assert_eq!(
        (read.try_recv().unwrap(), later.try_recv().unwrap()),
        (Ok(Body::Page(page)), Ok(()))
    );
}

#[test]
fn only_a_definite_refusal_says_that_a_post_was_not_stored() {
    let mut rig = Rig::connected();
    for (code, expected) in [
        (Code::PermissionDenied, PostError::NotStored(error(Code::PermissionDenied))),
        (Code::Unavailable, PostError::MaybeStored(error(Code::Unavailable))),
    ] {
        let mut answer = rig.post("v");
        let (id, _) = rig.sent_one();
        rig.refuse(id, code);
        assert_eq!(answer.try_recv().unwrap(), Err(expected));
    }
}

#[test]
fn calls_time_out_and_say_whether_they_were_sent() {
    let mut rig = Rig::connected();
    let mut sent = rig.post("v");
    rig.sent_one();
    rig.now = rig.session.deadline().unwrap();
    rig.pass(Duration::ZERO);
    assert!(matches!(sent.try_recv(), Ok(Err(PostError::MaybeStored(_)))));

    rig.cut();
    let mut unsent = rig.post("v");
    rig.pass(ClientOptions::default().call_timeout);
    let Ok(Err(PostError::NotStored(cause))) = unsent.try_recv() else { panic!("not refused") };
    assert_eq!(cause.message, "timed out before it was sent: why");
}

#[test]
fn calls_past_a_limit_are_refused_and_abandoned_ones_are_not_sent() {
    let options = ClientOptions { calls: 2, post_bytes: 100, ..ClientOptions::default() };
    let mut rig = Rig::connected_with(options, true);
    let mut large = rig.post(&"v".repeat(100));
    let (_kept, abandoned, mut surplus) = (rig.post("v"), rig.post("v"), rig.post("v"));
    for refused in [&mut large, &mut surplus] {
        assert_eq!(refused.try_recv().unwrap().unwrap_err().cause().code(), Code::LimitExceeded);
    }
    drop(abandoned);
    assert_eq!(rig.sent().len(), 1);
}

#[test]
fn closing_answers_every_caller() {
    let mut rig = Rig::connected();
    let (mut subscribe, mut read, mut sent) = (rig.subscribe("t"), rig.read(), rig.post("v"));
    rig.sent();
    let mut unsent = rig.post("v");
    rig.session.close();
    assert_eq!(subscribe.try_recv().unwrap(), Err(closed()));
    assert_eq!(read.try_recv().unwrap(), Err(closed()));
    assert_eq!(sent.try_recv().unwrap(), Err(PostError::MaybeStored(closed())));
    assert_eq!(unsent.try_recv().unwrap(), Err(PostError::NotStored(closed())));
    assert_eq!(rig.read().try_recv().unwrap(), Err(closed()));
    assert_eq!((rig.events(), rig.session.deadline()), (vec![], None));
}
