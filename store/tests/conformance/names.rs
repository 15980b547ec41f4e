//! Names and values are opaque text, ordered by their bytes.

use tidings_proto::{Cell, link::Query};

use super::{Subject, Topic};

/// In byte order, which for the last three is not the order of UTF-16.
const NAMES: [&str; 16] = [
    "\0",
    "\0\0",
    "\0\u{1}",
    "\u{1}",
    "'; --",
    "B",
    "a",
    "a\0",
    "a\0\0",
    "a\0b",
    "a\u{1}",
    "ab",
    "é",
    "\u{ffff}",
    "\u{10000}",
    "\u{10ffff}",
];

fn grid() -> Vec<Cell> {
    NAMES.iter().flat_map(|&key| NAMES.map(|field| Cell::put(key, field, key, 5))).collect()
}

pub async fn keys_and_fields_sort_by_bytes(subject: &Subject) {
    assert!(NAMES.is_sorted());
    let (topic, mut cells) = (subject.topic(), grid());
    topic.post(&cells).await;
    for descending in [false, true] {
        for (max_keys, max_bytes) in [(1, u32::MAX), (0, 450)] {
            let pages =
                topic.pages(Query { descending, max_keys, max_bytes, ..topic.query() }).await;
            assert_eq!(pages.into_iter().flat_map(|page| page.cells).collect::<Vec<_>>(), cells);
        }
        cells.reverse();
    }
}

pub async fn a_deletion_spares_names_that_begin_alike(subject: &Subject) {
    let (topic, mut cells) = (subject.topic(), grid());
    topic.post(&cells).await;
    topic.post(&[Cell::delete_key("a", 6), Cell::delete_key("\0", 6)]).await;
    topic.post(&[Cell::delete_field("a\0", "a", 6)]).await;
    cells.retain(|cell| !matches!((&*cell.key, &*cell.field), ("a" | "\0", _) | ("a\0", "a")));
    assert_eq!(topic.live().await, cells);
}

pub async fn topics_are_apart(subject: &Subject) {
    let base = subject.topic();
    let topics = ["", "\0", "\0k", "\0\0", "\u{1}", "k", "é"]
        .map(|suffix| Topic { name: format!("{}{suffix}", base.name), ..base.clone() });
    let cell = |topic: &Topic| [Cell::put("k", "f", &topic.name, 5)];
    for topic in &topics {
        topic.post(&cell(topic)).await;
    }
    topics[0].post(&[Cell::delete_topic(6)]).await;
    assert_eq!(topics[0].live().await, []);
    for topic in &topics[1..] {
        let slice = topic.read(Query { markers: true, ..topic.query() }).await;
        assert_eq!((slice.cells, slice.markers, slice.floor), (cell(topic).to_vec(), vec![], 0));
    }
}

pub async fn values_come_back_as_written(subject: &Subject) {
    let (topic, at) = (subject.topic(), subject.in_hours(1));
    let mut cells = Vec::new();
    for (i, value) in ["", "\0", "a\0b", "é\u{10ffff}", &"x".repeat(256 << 10)].iter().enumerate()
    {
        cells.push(Cell::put(i.to_string(), "expiring", *value, 1).expiring(at));
        cells.push(Cell::put(i.to_string(), "lasting", *value, 1));
    }
    topic.post(&cells).await;
    assert!(topic.live().await == cells);
}

pub async fn the_longest_names_fit(subject: &Subject) {
    const LONGEST: usize = 4096;
    let (mut topic, name) = (subject.topic(), "\0".repeat(LONGEST));
    topic.name += &name[topic.name.len()..];
    let cell = [Cell::put(&name, &name, "v", 1).expiring(subject.in_hours(1))];
    topic.post(&cell).await;
    assert!(topic.live().await == cell);
    topic.post(&[Cell::delete_key(name, 1)]).await;
    assert!(topic.live().await.is_empty());
}
