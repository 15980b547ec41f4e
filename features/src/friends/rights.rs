//! Friends read and follow each other's presence.

use tidings_api::{Connection, Rights};
use tidings_proto::Cell;

use super::relation::State;
use crate::social::{Names, replace, topic};

#[derive(Default)]
pub struct FriendRights {
    friends: Names,
}

impl Rights for FriendRights {
    fn watched(&self, connection: &Connection) -> Vec<String> {
        vec![topic("friends", connection.player())]
    }

    fn observe(&mut self, _: &Connection, _: &str, cells: &[Cell]) -> bool {
        let friends = cells.iter().filter(|cell| cell.value() == State::Friend.name());
        replace(&mut self.friends, friends.map(|cell| cell.key.as_str()).collect())
    }

    fn may_read(&self, _: &Connection, name: &str) -> bool {
        name.strip_prefix("player:").is_some_and(|player| self.friends.contains(player))
    }

    fn followed(&self, _: &Connection) -> Vec<String> {
        self.friends.iter().map(|player| topic("player", player)).collect()
    }
}
