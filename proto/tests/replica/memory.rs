//! What a replica says that it takes, against what it has allocated.

use tidings_proto::{Cell, link::Slice, memory::block, replica::Replica};

use crate::loaded;

const COUNTS: [u64; 8] = [0, 1, 3, 11, 12, 40, 700, 5000];

type Shape = fn(u64) -> Cell;

const SHAPES: [(&str, Shape); 8] = [
    ("ascending keys", |n| Cell::put(format!("{n:05}"), "f", "v", n + 1)),
    ("scattered keys", |n| Cell::put((n * 7919 % 10_007).to_string(), "f", "", n + 1)),
    ("fields of one key", |n| Cell::put("k", n.to_string(), "v", n + 1)),
    ("long names", |n| Cell::put(format!("{n:0256}"), format!("{n:0256}"), "v", n + 1)),
    ("large values", |n| Cell::put((n % 15).to_string(), "f", "v".repeat(n as usize * 13), n + 1)),
    ("expiring cells", |n| Cell::put(n.to_string(), "f", "v", n + 1).expiring(100 + n % 7)),
    ("deleted fields", |n| Cell::delete_field("k", n.to_string(), n + 1)),
    ("keys that come and go", |n| match n % 2 {
        0 => Cell::put(n.to_string(), "f", "v", n + 1).expiring(100),
        _ => Cell::delete_key((n - 1).to_string(), n + 1),
    }),
];

#[test]
fn posted_cells_are_charged_what_they_take() {
    check_every_shape(|window, cells| posted(new(window), cells));
}

#[test]
fn cells_that_were_read_are_charged_what_they_take() {
    check_every_shape(|window, cells| {
        let (markers, cells) = cells.iter().cloned().partition(|cell| cell.delete);
        let mut replica = new(window);
        replica.begin_read("t");
        replica.finish_read(Slice { cells, markers, ..Slice::default() }, 0).unwrap();
        replica
    });
}

#[test]
fn posts_held_during_a_read_are_charged() {
    check_every_shape(|window, cells| {
        let mut replica = Replica::new(window, u32::MAX);
        replica.begin_read("t");
        posted(replica, cells)
    });
}

#[test]
fn what_expires_or_is_deleted_is_no_longer_charged() {
    check_every_shape(|window, cells| {
        let mut replica = posted(new(window), cells);
        replica.expire(103).unwrap();
        posted(replica, &[Cell::delete_topic(cells.len() as u64 * 9 / 10 + 1)])
    });
}

#[test]
fn small_cells_take_little() {
    let cells = Vec::from_iter((0..5000).map(SHAPES[0].1));
    let one = posted(loaded(None, Slice::default()), &cells[..1]);
    assert!(one.memory() < 200, "{}", one.memory());
    let many = posted(one, &cells);
    assert!(many.memory() < many.bytes() * 3 / 2, "{}", many.memory());
}

#[test]
fn blocks_are_the_size_that_the_allocator_makes_them() {
    for bytes in (1..5000).chain((5000..8 << 20).step_by(997)) {
        let real = mimalloc::good_size(bytes);
        assert!(block(bytes).abs_diff(real) <= real / 5, "{bytes}: {} and {real}", block(bytes));
    }
}

fn check_every_shape(build: impl Fn(Option<usize>, &[Cell]) -> Replica) {
    for (shape, cell) in SHAPES {
        for (count, window) in COUNTS.into_iter().flat_map(|n| [(n, None), (n, Some(20))]) {
            let cells = Vec::from_iter((0..count).map(cell));
            let mut replica = None;
            let held = allocation_counter::measure(|| {
                replica = Some(Box::new(build(window, &cells)));
            });
            // The counter sees the sizes asked for, which small blocks pass by 8 bytes on average.
            let real = (held.bytes_current + 8 * held.count_current) as usize;
            let charged = replica.unwrap().memory();
            assert!(
                charged.abs_diff(real) <= real / 4,
                "{count} {shape}, window {window:?}: charged {charged} for {real}"
            );
        }
    }
}

fn new(window: Option<usize>) -> Replica {
    let mut replica = Replica::new(window, u32::MAX);
    replica.begin_read("t");
    replica.finish_read(Slice::default(), 0).unwrap();
    replica
}

fn posted(mut replica: Replica, cells: &[Cell]) -> Replica {
    for post in cells.chunks(3) {
        replica.apply(post.to_vec(), 0).unwrap();
    }
    replica
}
