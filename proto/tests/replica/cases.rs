//! Particular histories that random ones seldom reach.

use tidings_proto::{
    Cell,
    limits::REPLICA_MARKERS,
    link::{Position, Slice},
    replica::{Replica, TooLarge},
};

use crate::{cells, loaded};

fn put(key: u64, ts: u64) -> Cell {
    Cell::put(format!("{key:02}"), "f", "v", ts)
}

/// The greatest keys of a topic that has others.
fn top(keys: std::ops::Range<u64>, floor: u64) -> Slice {
    let next = Some(Position { key: put(keys.start, 1).key, field: None });
    Slice { cells: keys.rev().map(|key| put(key, 5)).collect(), next, markers: vec![], floor }
}

fn apply(replica: &mut Replica, post: &[Cell]) -> Option<Vec<Cell>> {
    replica.apply(post.to_vec(), 0).unwrap().map(|diff| diff.cells)
}

fn finish(replica: &mut Replica, slice: Slice) -> Option<Vec<Cell>> {
    replica.finish_read(slice, 0).unwrap().map(|diff| diff.cells)
}

#[test]
fn a_key_replaced_below_the_floor_changes_in_one_step() {
    let mut replica = loaded(None, Slice { cells: vec![put(1, 3)], floor: 9, ..Slice::default() });
    assert_eq!(apply(&mut replica, &[Cell::delete_key("01", 4), put(1, 5)]), Some(vec![put(1, 5)]));
    assert!(!replica.needs_read());
}

#[test]
fn a_deletion_waits_for_the_rest_of_its_post() {
    let mut replica = loaded(Some(2), top(10..21, 9));
    replica.begin_read("t");
    assert_eq!(apply(&mut replica, &[Cell::delete_topic(5), put(30, 6)]), None);
    assert_eq!(finish(&mut replica, top(10..21, 9)), None);

    assert!(replica.needs_read());
    replica.begin_read("t");
    let diff = finish(&mut replica, Slice { cells: vec![put(30, 6)], ..Slice::default() }).unwrap();
    assert!(diff.contains(&Cell::delete_topic(5)) && diff.contains(&put(30, 6)), "{diff:?}");
}

#[test]
fn a_deletion_below_the_window_is_passed_on_though_a_read_saw_it_first() {
    for deletion in [Cell::delete_topic(4), Cell::delete_key("12a", 4)] {
        let mut replica = loaded(Some(2), top(10..21, 0));
        replica.begin_read("t");
        finish(&mut replica, Slice { markers: vec![deletion.clone()], ..top(10..21, 0) });
        let post = vec![deletion];
        assert_eq!(apply(&mut replica, &post), Some(post));
    }
}

#[test]
fn a_refill_does_not_show_a_range_that_lacks_part_of_a_post() {
    let mut replica = loaded(Some(5), top(18..21, 0));
    replica.begin_read("t");
    let late = Cell::put("17", "g", "v", 6);
    assert_eq!(apply(&mut replica, &[put(20, 6), late.clone()]), Some(vec![put(20, 6)]));
    finish(&mut replica, top(7..21, 9));
    assert!(cells(&replica).contains(&late) || replica.window_start() > Some("17"));
    assert!(replica.needs_read());
}

#[test]
fn posts_that_keep_coming_cannot_spoil_two_reads_in_a_row() {
    let mut replica = loaded(None, Slice::default());
    for ts in [1, 2] {
        replica.begin_read("t");
        apply(&mut replica, &[put(1, ts)]);
        finish(&mut replica, Slice { cells: vec![put(2, 10)], floor: 9, ..Slice::default() });
        assert_eq!(cells(&replica), [if ts == 1 { put(1, 1) } else { put(2, 10) }]);
        assert!(replica.needs_read());
    }
}

#[test]
fn markers_past_the_limit_become_a_floor() {
    let mut replica = loaded(None, Slice::default());
    let count = 2 * REPLICA_MARKERS as u64;
    for ts in 1..=count {
        apply(&mut replica, &[Cell::delete_key(format!("{ts:05}"), ts)]);
    }
    assert!(replica.bytes() <= REPLICA_MARKERS * Cell::delete_key("00001", 1).weight());
    assert!(apply(&mut replica, &[put(1, count + 1)]).is_some() && !replica.needs_read());
    assert_eq!(apply(&mut replica, &[Cell::put("00002", "f", "v", 1)]), None);
    assert!(replica.needs_read());
}

#[test]
fn a_topic_may_weigh_exactly_the_limit() {
    let mut replica = Replica::new(None, 2 * put(1, 1).weight() as u32);
    replica.begin_read("t");
    finish(&mut replica, Slice::default());
    assert!(apply(&mut replica, &[put(1, 1), put(2, 1)]).is_some());
    assert_eq!(replica.apply(vec![put(3, 1)], 0).unwrap_err(), TooLarge);
}

#[test]
fn a_cell_that_came_and_went_changes_the_version() {
    let mut replica = loaded(None, Slice::default());
    let empty = replica.version().unwrap();
    apply(&mut replica, &[put(1, 1)]);
    assert!(!replica.version().unwrap().same_cells(empty));
    apply(&mut replica, &[Cell::delete_key("01", 2)]);
    assert!(replica.version().unwrap().same_cells(empty) && replica.version() != Some(empty));
}

#[test]
fn a_post_whose_own_values_tie_waits_for_the_store() {
    let mut replica = loaded(None, Slice::default());
    let winner = Cell::put("01", "f", "w", 5);
    assert_eq!(apply(&mut replica, &[put(1, 5).expiring(9), put(2, 5), winner.clone()]), None);
    assert!(replica.needs_read());
    replica.begin_read("t");
    let cells = vec![winner, put(2, 5)];
    let slice = Slice { cells: cells.clone(), ..Slice::default() };
    assert_eq!(finish(&mut replica, slice), Some(cells));
}
