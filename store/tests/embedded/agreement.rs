//! A replica and its subscriber agree with the real store, whatever comes late or is lost.

#[path = "../../../proto/tests/replica/model.rs"]
mod model;
mod subscriber;
mod world;

use proptest::{prelude::*, sample::Index, test_runner::TestRunner};
use tidings_proto::Cell;

use self::world::World;
use crate::Fixture;

#[derive(Debug, Clone)]
enum Step {
    /// Stores a post, which is then on its way to the replica or, if `at_once`, there already.
    Post {
        cells: Vec<Cell>,
        at_once: bool,
    },
    /// Sends an earlier post again.
    Repeat(Index),
    Deliver(Index),
    /// Drops a post that is on its way, which calls for a read.
    Lose(Index),
    Tick,
    /// Takes a read one stage on: begun, answered by the store, finished. The answer keeps only
    /// its newest `markers`, as if the topic had too many.
    Read {
        markers: usize,
    },
    AbandonRead,
}

fn step(keys: u8) -> impl Strategy<Value = Step> {
    let markers = prop_oneof![Just(usize::MAX), 0..3usize];
    prop_oneof![
        10 => (model::post(keys), any::<bool>())
            .prop_map(|(cells, at_once)| Step::Post { cells, at_once }),
        1 => any::<Index>().prop_map(Step::Repeat),
        4 => any::<Index>().prop_map(Step::Deliver),
        1 => any::<Index>().prop_map(Step::Lose),
        2 => Just(Step::Tick),
        10 => markers.prop_map(|markers| Step::Read { markers }),
        1 => Just(Step::AbandonRead),
    ]
}

fn check(keys: u8, window: impl Strategy<Value = Option<usize>>) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let fixture = Fixture::new();
    let first = prop::collection::vec(model::post(keys), 0..usize::from(keys));
    let history = (window, first, prop::collection::vec(step(keys), 0..60));
    let result = TestRunner::new(model::config(150)).run(&history, |(window, first, steps)| {
        runtime.block_on(async {
            let mut world = World::new(&fixture.subject, window);
            world.step(Step::Post { cells: first.concat(), at_once: true }).await;
            for step in steps {
                world.step(step).await;
            }
            world.settle().await;
        });
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn on_a_whole_topic() {
    check(4, Just(None));
}

#[test]
fn on_a_window_of_a_small_topic() {
    check(6, (1..4usize).prop_map(Some));
}

/// It has more keys than a replica keeps.
#[test]
fn on_a_window_of_a_large_topic() {
    check(24, (1..5usize).prop_map(Some));
}
