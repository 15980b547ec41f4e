//! Values that end at a time, by the store's clock.

use tidings_proto::{Cell, link::Query};

use super::Subject;

fn put(value: &str, ts: u64) -> Cell {
    Cell::put("k", "f", value, ts)
}

pub async fn a_value_ends_at_its_expiry(subject: &Subject) {
    let (topic, at) = (subject.topic(), subject.in_hours(1));
    let cells = [put("v", 5).expiring(at), Cell::put("k", "g", "v", 5)];
    topic.post(&cells).await;
    subject.clock.set(at - 1);
    assert_eq!(topic.live().await, cells);
    subject.clock.set(at);
    assert_eq!(topic.live().await, cells[1..]);

    let slice = topic.read(Query { markers: true, ..topic.query() }).await;
    let [marker] = &slice.markers[..] else { panic!("{slice:?}") };
    assert_eq!((&*marker.key, &*marker.field, marker.ts), ("k", "f", 5));
    assert_eq!((&marker.value, marker.delete, slice.floor), (&None, false, 0));
}

pub async fn an_expired_value_keeps_older_writes_dead(subject: &Subject) {
    let topic = subject.topic();
    let expiring = put("v", 5).expiring(subject.in_hours(1));
    topic.post(std::slice::from_ref(&expiring)).await;
    subject.clock.set(subject.in_hours(2));
    topic.post_each(&[put("z", 4), expiring]).await;
    assert_eq!(topic.live().await, []);
    topic.post(&[put("a", 6)]).await;
    assert_eq!(topic.live().await, [put("a", 6)]);
}

pub async fn a_value_that_arrives_expired_still_wins(subject: &Subject) {
    for at in [subject.in_hours(0), subject.in_hours(0) - 60_000_000, 1] {
        subject.assert_merge(&[put("old", 4), put("new", 5).expiring(at)], &[]).await;
    }
}

pub async fn an_overwrite_replaces_the_expiry(subject: &Subject) {
    let (soon, late) = (subject.in_hours(1), subject.in_hours(3));
    let cell = |key: &str, ts, expires_at| Cell { expires_at, ..Cell::put(key, "f", "v", ts) };
    let first = [cell("a", 1, Some(soon)), cell("b", 1, Some(soon)), cell("c", 1, None)];
    let second = [cell("a", 2, None), cell("b", 2, Some(late)), cell("c", 2, Some(soon))];
    let topic = subject.topic();
    topic.post(&first).await;
    topic.post(&second).await;
    subject.clock.set(soon);
    assert_eq!(topic.live().await, second[..2]);
    subject.clock.set(late);
    assert_eq!(topic.live().await, second[..1]);
}
