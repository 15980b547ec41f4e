//! Reads jump over expired cells, and miss nothing by it.

use tidings_proto::{
    Cell, Clock,
    link::{Position, Query},
};

use crate::{
    conformance::Topic,
    database::{shared, subject},
};

fn message(i: u64) -> Cell {
    Cell::put(format!("{i:06}"), "text", "gg", i + 1)
}

#[tokio::test]
async fn a_chat_opens_and_pages_without_reading_its_expired_keys() {
    const EXPIRED: u64 = 20_000;
    let (subject, store) = subject().await;
    let (topic, soon, late) = (subject.topic(), subject.in_hours(1), subject.in_hours(9));
    let old: Vec<_> = (1..=EXPIRED).map(|i| message(i).expiring(soon)).collect();
    for post in old.chunks(5000) {
        topic.post(post).await;
    }
    let recent = (EXPIRED + 1..EXPIRED + 10).map(|i| message(i).expiring(late));
    let mut live: Vec<_> = [message(0)].into_iter().chain(recent).collect();
    topic.post_each(&live).await;
    subject.clock.set(subject.in_hours(2));

    let middle = Some(Position { key: message(EXPIRED / 2).key, field: None });
    for descending in [false, true] {
        let query = Query { descending, max_keys: 59, markers: true, ..topic.query() };
        let before = store.rows_read();
        let slice = topic.read(query.clone()).await;
        assert_eq!((&slice.cells, slice.next), (&live, None));
        assert!((EXPIRED..EXPIRED + 11).contains(&slice.floor), "{}", slice.floor);
        let rest = topic.read(Query { after: middle.clone(), ..query }).await.cells;
        assert_eq!(rest, live[if descending { 9 } else { 1 }..]);
        let rows = store.rows_read() - before;
        assert!(rows < EXPIRED / 4, "{rows} rows read");
        live.reverse();
    }
}

#[tokio::test]
async fn hundreds_of_markers_are_all_returned() {
    let (subject, _) = subject().await;
    let topic = subject.topic();
    topic.post(&(0..1000).map(|i| Cell::delete_key(message(i).key, 5)).collect::<Vec<_>>()).await;
    let slice = topic.read(Query { markers: true, ..topic.query() }).await;
    assert_eq!((slice.markers.len(), slice.floor), (1000, 0));
}

#[tokio::test]
async fn a_slot_with_many_edges_is_covered_to_its_end() {
    let (subject, _) = subject().await;
    let (topic, soon, late) = (subject.topic(), subject.in_hours(1), subject.in_hours(9));
    topic.post(&(0..4000).map(|i| message(i).expiring(soon)).collect::<Vec<_>>()).await;
    // Falling keys widen the slot with every post.
    let live: Vec<_> = (2000..2300).rev().map(|i| message(i).expiring(late)).collect();
    topic
        .post_each(&live.iter().map(|cell| Cell { ts: 9999, ..cell.clone() }).collect::<Vec<_>>())
        .await;
    subject.clock.set(subject.in_hours(2));
    assert_eq!(topic.live().await.len(), live.len());
}

/// Two writers post runs of keys with one lifetime each, in any order, around a topic deletion.
#[tokio::test]
async fn skipping_agrees_with_a_full_scan() {
    let (subject, _) = subject().await;
    let start = subject.clock.now();
    for seed in 0..2 {
        let mut random = fastrand::Rng::with_seed(seed);
        subject.clock.set(start);
        let topic = subject.topic();
        let writers =
            [topic.clone(), Topic { store: shared(subject.clock.clone()).await, ..topic.clone() }];
        let (mut cells, mut posts) = (Vec::new(), vec![vec![Cell::delete_topic(100)]]);
        for run in 0..12 {
            let (length, hours) = match run % 2 {
                0 => (random.u64(1000..2000), Some(random.u64(1..3))),
                _ => (random.u64(1..20), (run != 5).then(|| random.u64(3..9))),
            };
            let expires_at = hours.map(|hours| subject.in_hours(hours));
            let first = cells.len() as u64;
            let post: Vec<_> =
                (first..first + length).map(|i| Cell { expires_at, ..message(i) }).collect();
            posts.extend(post.chunks(if length < 20 { 1 } else { 700 }).map(<[_]>::to_vec));
            cells.extend(post);
        }
        random.shuffle(&mut posts);
        for post in posts {
            writers[random.usize(..2)].post(&post).await;
        }
        cells.retain(|cell| cell.ts > 100);
        for hours in [3, 3, 9] {
            subject.clock.set(subject.in_hours(hours));
            assert_matches(&topic, &cells, subject.clock.now()).await;
        }
    }
}

async fn assert_matches(topic: &Topic, cells: &[Cell], now: u64) {
    let (mut live, dead): (Vec<_>, Vec<_>) = cells.iter().cloned().partition(|c| c.is_live(now));
    for descending in [false, true] {
        let pages =
            topic.pages(Query { descending, max_keys: 25, markers: true, ..topic.query() }).await;
        assert!(pages.iter().flat_map(|page| &page.cells).eq(&live));
        let floor = pages.iter().map(|page| page.floor).max().unwrap();
        let mut markers = pages.iter().flat_map(|page| &page.markers);
        let newest = dead.last().unwrap();
        assert!(newest.ts <= floor || markers.any(|marker| marker.key == newest.key));
        live.reverse();
    }
}
