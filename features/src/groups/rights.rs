//! What a player's rooms and team give them, as `account:ID` and the team's topic show those.

use tidings_api::{Connection, Rights};
use tidings_proto::Cell;

use crate::social::{Names, replace, topic};

#[derive(Default)]
pub struct GroupRights {
    /// The topics of the player's rooms and direct conversations.
    chats: Names,
    /// That of their team in this game.
    team: Option<String>,
    /// The team that they were read from, and its members.
    teammates: Option<Box<(String, Names)>>,
}

impl Rights for GroupRights {
    fn watched(&self, connection: &Connection) -> Vec<String> {
        self.team.iter().cloned().chain([topic("account", connection.player())]).collect()
    }

    fn observe(&mut self, connection: &Connection, name: &str, cells: &[Cell]) -> bool {
        if !name.starts_with("account:") {
            let members = cells.iter().filter_map(|cell| cell.key.strip_prefix("member:"));
            return replace(&mut self.teammates, Some(Box::new((name.into(), members.collect()))));
        }
        let chats =
            cells.iter().filter(|cell| cell.field == "role" && cell.key.starts_with("chat:"));
        let game = connection.game();
        let team = cells.iter().rfind(|cell| cell.field == "game" && cell.value() == game);
        let have_chats_changed =
            replace(&mut self.chats, chats.map(|cell| cell.key.as_str()).collect());
        replace(&mut self.team, team.map(|cell| cell.key.clone())) || have_chats_changed
    }

    fn may_read(&self, connection: &Connection, name: &str) -> bool {
        match name.split_once(':') {
            Some(("player", id)) => self.teammates(connection).is_some_and(|all| all.contains(id)),
            Some(("chat", _)) => self.chats.contains(name),
            Some(("members", room)) => self.chats.contains(&topic("chat", room)),
            Some(("team", _)) => self.team.as_deref() == Some(name),
            _ => false,
        }
    }

    fn is_member(&self, _: &Connection, kind: &str, group: &str) -> bool {
        match kind {
            "room" => self.chats.contains(&topic("chat", group)),
            "team" => self.team == Some(topic("team", group)),
            _ => false,
        }
    }

    fn followed(&self, connection: &Connection) -> Vec<String> {
        let teammates = self.teammates(connection).into_iter().flat_map(Names::iter);
        let groups = self.chats.iter().chain(self.team.as_deref()).map(String::from);
        groups.chain(teammates.map(|player| topic("player", player))).collect()
    }
}

impl GroupRights {
    /// The team's topic and the player's account may hear of a change in either order.
    fn teammates(&self, connection: &Connection) -> Option<&Names> {
        let (team, members) = self.teammates.as_deref()?;
        let is_current = self.team.as_ref() == Some(team) && members.contains(connection.player());
        is_current.then_some(members)
    }
}
