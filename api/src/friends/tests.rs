use tidings_proto::friend_command::Action as Verb;

use super::*;
use crate::records::{messages::Order, world::World};

const PLAYERS: [&str; 4] = ["ann", "bob", "cy", "di"];

fn command(player: &str, verb: Verb, other: &str) -> Order {
    let command = FriendCommand { action: verb.into(), player: player.into(), other: other.into() };
    order(player, Action::Befriend(command))
}

fn state<'a>(world: &'a World, player: &str, other: &str) -> &'a str {
    world.value(&format!("friends:{player}"), other, "state")
}

#[tokio::test]
async fn both_sides_agree_and_the_limit_holds_however_commands_cross() {
    use Verb::*;
    let mut friendships = 0;
    for seed in 0..150 {
        let mut world = World::new(seed);
        world.rules.friends = 2;
        for _ in 0..40 {
            let mut players = PLAYERS;
            world.rng.shuffle(&mut players);
            let verbs = [
                Request, Request, Accept, Accept, Decline, Cancel, Remove, Block, Unblock, Unblock,
            ];
            let next = match verbs.get(world.rng.usize(..12)) {
                Some(&verb) => command(players[0], verb, players[1]),
                None => order(players[0], Action::Link(players[1].into())),
            };
            let _ = world.begin(next).await;
        }
        world.settle(10).await;
        for player in PLAYERS {
            let views =
                PLAYERS.map(|other| (state(&world, player, other), state(&world, other, player)));
            for view in views {
                let agree = matches!(
                    view,
                    ("friend", "friend")
                        | ("incoming", "outgoing")
                        | ("outgoing", "incoming")
                        | ("" | "blocked", "" | "blocked")
                );
                assert!(agree, "seed {seed}: {player} has {view:?}");
            }
            let friends = views.iter().filter(|view| view.0 == "friend").count();
            assert!(friends <= 2, "seed {seed}");
            friendships += friends;
        }
    }
    assert!(friendships > 100, "only {friendships} were made");
}

#[tokio::test]
async fn requests_that_cross_make_a_friendship_and_a_removal_needs_a_new_yes() {
    for seed in 0..30 {
        let mut world = World::new(seed);
        world.begin(command("ann", Verb::Request, "bob")).await.unwrap();
        world.begin(command("bob", Verb::Request, "ann")).await.unwrap();
        world.settle(10).await;
        assert_eq!([state(&world, "ann", "bob"), state(&world, "bob", "ann")], ["friend"; 2]);

        world.begin(command("ann", Verb::Remove, "bob")).await.unwrap();
        world.begin(command("ann", Verb::Request, "bob")).await.unwrap();
        world.settle(10).await;
        assert_eq!(state(&world, "bob", "ann"), "incoming", "seed {seed}");
    }
}

#[tokio::test]
async fn an_import_that_is_replayed_after_an_erasure_leaves_no_friend() {
    for seed in 0..30 {
        let mut world = World::new(seed);
        world.begin(order("ann", Action::Link("bob".into()))).await.unwrap();
        world.begin(order("bob", Action::EraseFriends(Default::default()))).await.unwrap();
        world.settle(10).await;
        assert_eq!(state(&world, "ann", "bob"), state(&world, "bob", "ann"), "seed {seed}");
    }
}
