//! Merging is independent of order and repetition.

use proptest::prelude::*;
use tidings_proto::{Cell, Micros, link::Slice, replica::Replica};

use crate::{cells, loaded, model};

type Posts = Vec<Vec<Cell>>;

proptest! {
    #![proptest_config(model::config(1000))]

    #[test]
    fn any_order_with_any_repeats_gives_the_model(
        (posts, mixed) in posts_and_mixed(),
        window in prop::option::of(1..4usize),
        now in 0..=model::LAST_EXPIRY,
    ) {
        let (expected, more) = model::window(model::live(&posts.concat(), now), window);
        let [first, second] = [posts, mixed].map(|posts| replica_after(posts, window, now));
        for replica in [&first, &second] {
            prop_assert!(!replica.needs_read());
            prop_assert_eq!((&cells(replica), replica.more()), (&expected, more));
        }
        prop_assert!(first.version().unwrap().same_cells(second.version().unwrap()));
    }

    #[test]
    fn a_repeat_is_not_passed_on(posts in posts(), now in 0..=model::LAST_EXPIRY) {
        let mut replica = replica_after(posts.clone(), None, now);
        for post in posts {
            prop_assert!(replica.apply(post, now).unwrap().is_none());
        }
    }
}

/// Time passes as they arrive, so a value may expire before or after it comes.
fn replica_after(posts: Posts, window: Option<usize>, now: Micros) -> Replica {
    let mut replica = loaded(window, Slice::default());
    let count = posts.len() as u64;
    for (i, post) in (0..).zip(posts) {
        replica.apply(post, now * i / count).unwrap();
    }
    replica.expire(now).unwrap();
    replica
}

/// With few enough keys, and no tie that involves an expiry, a replica never needs its store.
fn posts() -> impl Strategy<Value = Posts> {
    prop::collection::vec(model::post(6), 1..15).prop_map(|mut posts| {
        for cell in posts.iter_mut().flatten() {
            let slots = model::LAST_EXPIRY + 1;
            cell.ts = cell.ts * slots + cell.expires_at.unwrap_or(0);
            if cell.expires_at.is_some() {
                cell.value = Some("expiring".into());
            }
        }
        posts
    })
}

/// The second holds the same cells, some of them twice, shuffled and in other posts.
fn posts_and_mixed() -> impl Strategy<Value = (Posts, Posts)> {
    posts().prop_flat_map(|posts| {
        let all = posts.concat();
        let repeats = prop::sample::subsequence(all.clone(), 0..=all.len());
        let mixed = repeats.prop_map(move |repeats| [&all[..], &repeats].concat()).prop_shuffle();
        let cut = |(cells, size): (Vec<Cell>, usize)| cells.chunks(size).map(Vec::from).collect();
        (Just(posts), (mixed, 1..4usize).prop_map(cut))
    })
}
