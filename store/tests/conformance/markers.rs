//! The markers and the floor that a replica is given.

use tidings_proto::{
    Cell,
    limits::SLICE_MARKERS,
    link::{Position, Query, Slice},
};

use super::{Subject, Topic};

/// None covers another.
fn deletions() -> [Cell; 5] {
    [
        Cell::delete_topic(1),
        Cell::delete_key("a", 2),
        Cell::delete_key("m", 3),
        Cell::delete_field("m", "g", 4),
        Cell::delete_field("z", "f", 5),
    ]
}

async fn filled(subject: &Subject) -> Topic {
    let topic = subject.topic();
    topic.post(&deletions()).await;
    let live = [("b", "f"), ("m", "f"), ("m", "h"), ("y", "f")];
    topic.post(&live.map(|(key, field)| Cell::put(key, field, "v", 9))).await;
    topic
}

fn assert_accounts_for(slice: &Slice, markers: &[Cell]) {
    for marker in markers {
        assert!(
            marker.ts <= slice.floor || slice.markers.contains(marker),
            "{marker:?} is missing"
        );
    }
}

pub async fn few_are_all_returned(subject: &Subject) {
    let topic = filled(subject).await;
    for descending in [false, true] {
        let mut slice = topic.read(Query { descending, markers: true, ..topic.query() }).await;
        slice.markers.sort_by_key(|marker| marker.ts);
        assert_eq!((slice.cells.len(), slice.markers, slice.floor), (4, deletions().to_vec(), 0));
    }
    let empty = subject.topic();
    assert_eq!(empty.read(Query { markers: true, ..empty.query() }).await, Slice::default());
}

pub async fn none_are_returned_unasked(subject: &Subject) {
    let topic = filled(subject).await;
    let slice = topic.read(topic.query()).await;
    assert_eq!((slice.cells.len(), slice.markers, slice.floor), (4, vec![], 0));
}

pub async fn a_window_has_those_that_bear_on_it(subject: &Subject) {
    let topic = filled(subject).await;
    let [all, a, m, mg, zf] = deletions();
    let query = Query { markers: true, max_keys: 2, ..topic.query() };

    let top = topic.read(Query { descending: true, ..query.clone() }).await;
    assert_eq!((top.cells.len(), top.floor), (3, 0));
    assert_accounts_for(&top, &[all.clone(), m.clone(), mg.clone(), zf.clone()]);

    let bottom = topic.read(query.clone()).await;
    assert_eq!((bottom.cells.len(), bottom.floor), (3, 0));
    assert_accounts_for(&bottom, &[all.clone(), a, m, mg]);

    let after = Some(Position { key: "m".into(), field: None });
    assert_accounts_for(&topic.read(Query { after, ..query }).await, &[all, zf]);
}

pub async fn many_are_summed_up_in_the_floor(subject: &Subject) {
    let topic = subject.topic();
    let count = 3 * SLICE_MARKERS as u64;
    let deletion = |i: u64| match (format!("{i:04}"), i * 7 % count + 1) {
        (key, ts) if i.is_multiple_of(2) => Cell::delete_key(key, ts),
        (key, ts) => Cell::delete_field(key, "f", ts),
    };
    let deletions: Vec<_> = (0..count).map(deletion).collect();
    topic.post(&deletions).await;
    topic.post(&[Cell::put("1001", "g", "v", 1)]).await;
    for descending in [false, true] {
        let slice = topic.read(Query { descending, markers: true, ..topic.query() }).await;
        assert_eq!(slice.cells, [Cell::put("1001", "g", "v", 1)]);
        assert!(slice.markers.len() <= SLICE_MARKERS);
        assert!(slice.markers.iter().all(|marker| deletions.contains(marker)));
        assert!(slice.floor <= count, "the floor is above every marker");
        assert_accounts_for(&slice, &deletions);
    }
}
