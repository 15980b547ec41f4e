//! Teams and chat rooms. Both are groups with a size, invitations and roles.

mod group;
mod seats;
#[cfg(test)]
mod tests;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use tidings_proto::{Error, GroupCommand, Outcome, Role, group_command::Action as Verb};

use crate::{
    Api,
    chat::DIRECT_PREFIX,
    checks::check_size,
    records::{
        messages::{Charter, Entry, Order, order::Action},
        order,
    },
    social::{DEFAULT_GAME, Sender, hash, length_of, topic},
};

/// Begins the id of a group that a player made, which so cannot take a name that a backend uses.
pub(crate) const MADE_PREFIX: &str = "g-";

/// The size of a team whose maker names none.
const DEFAULT_TEAM_SIZE: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Team,
    Room,
}

impl Api {
    pub(crate) async fn manage_group(
        &self,
        sender: &Sender,
        kind: Kind,
        mut command: GroupCommand,
    ) -> Result<Outcome, Error> {
        self.identify(sender, &mut command.player)?;
        command.game = self.game_for(sender, kind, &command.game)?;
        let is_named = !command.group.is_empty();
        if command.action() == Verb::Create {
            command.group = self.id_to_create(sender, kind, &command)?;
        }
        self.check_id("group", &command.group)?;
        let (group, player) = (command.group.clone(), command.player.clone());
        let topic = topic(kind.namespace(), &group);
        let order = match (command.action(), kind) {
            (Verb::Unspecified, _) => return Err(Error::invalid("action: is missing or unknown")),
            (Verb::Mute, Kind::Team) | (Verb::SetReady, Kind::Room) => {
                return Err(Error::invalid("action: MUTE is for rooms, and SET_READY for teams"));
            }
            (Verb::Add, _) if !matches!(sender, Sender::Backend) => {
                return Err(Error::denied("action: is only for backends"));
            }
            (Verb::Create, Kind::Room) if player.is_empty() => {
                order(topic, Action::Found(self.charter(kind, &command, true)?))
            }
            (Verb::Create, _) => {
                let charter = self.charter(kind, &command, is_named && kind == Kind::Room)?;
                self.entry(topic, command, Some(charter))?
            }
            (Verb::Join | Verb::Add, _) => self.entry(topic, command, None)?,
            (Verb::Leave, Kind::Room) if group.starts_with(DIRECT_PREFIX) => {
                self.check_player("player", &player)?;
                order(player, Action::CloseConversation(topic))
            }
            _ => {
                self.check_management(kind, &command).await?;
                let (id, name) = Default::default();
                order(topic, Action::Manage(GroupCommand { id, name, ..command }))
            }
        };
        self.carry_out(order).await?;
        Ok(Outcome { group, ..Outcome::default() })
    }

    fn game_for(&self, sender: &Sender, kind: Kind, named: &str) -> Result<String, Error> {
        Ok(match sender {
            _ if kind == Kind::Room => String::new(),
            Sender::Player { game, .. } if named.is_empty() || named == game => game.clone(),
            Sender::Player { .. } => return Err(Error::denied("game: is not that of the token")),
            Sender::Backend if named.is_empty() => DEFAULT_GAME.into(),
            Sender::Backend => self.check_id("game", named).map(|()| named.into())?,
        })
    }

    fn id_to_create(
        &self,
        sender: &Sender,
        kind: Kind,
        GroupCommand { group, id, player, game, .. }: &GroupCommand,
    ) -> Result<String, Error> {
        if group.is_empty() {
            self.check_id("id", id)?;
            let digest = hash(&[kind.namespace(), game, player, id]);
            Ok(format!("{MADE_PREFIX}{}", URL_SAFE_NO_PAD.encode(&digest[..15])))
        } else if !matches!(sender, Sender::Backend) {
            Err(Error::denied("group: only backends choose it; send an `id` in its place"))
        } else if group.starts_with(MADE_PREFIX) || group.starts_with(DIRECT_PREFIX) {
            Err(Error::invalid(format!(
                "group: cannot begin with {MADE_PREFIX} or {DIRECT_PREFIX}"
            )))
        } else {
            Ok(group.clone())
        }
    }

    fn charter(
        &self,
        kind: Kind,
        command: &GroupCommand,
        is_lasting: bool,
    ) -> Result<Charter, Error> {
        let (GroupCommand { name, size, open, game, .. }, settings) =
            (command.clone(), &self.features.social);
        check_size("name", name.len(), "bytes", self.limits.name_bytes)?;
        let (usual, most) = match kind {
            Kind::Team => (DEFAULT_TEAM_SIZE.min(settings.team_size), settings.team_size),
            Kind::Room => (settings.room_size, settings.room_size),
        };
        if size > most {
            return Err(Error::limit(format!("size: is {size}; the limit is {most}")));
        }
        Ok(Charter { name, size: if size == 0 { usual } else { size }, open, game, is_lasting })
    }

    fn entry(
        &self,
        topic: String,
        command: GroupCommand,
        charter: Option<Charter>,
    ) -> Result<Order, Error> {
        self.check_player("player", &command.player)?;
        let needs_no_invitation = command.action() == Verb::Add;
        let GroupCommand { player, game, .. } = command;
        let entry = Entry { topic, game, charter, needs_no_invitation, ..Entry::default() };
        Ok(order(player, Action::Enter(entry)))
    }

    async fn check_management(&self, kind: Kind, command: &GroupCommand) -> Result<(), Error> {
        let GroupCommand { player, other, duration, .. } = command;
        match command.action() {
            Verb::Leave | Verb::SetReady => return self.check_player("player", player),
            Verb::Disband => return Ok(()),
            _ if player.is_empty() => self.check_player("other", other)?,
            _ => self.check_pair(("player", player), ("other", other))?,
        }
        match (command.action(), command.role()) {
            (Verb::Invite, _) if !player.is_empty() => self.check_unblocked(player, other).await,
            (Verb::Mute, _) => length_of("duration", *duration).map(drop),
            (Verb::SetRole, Role::None) => Err(Error::invalid("role: is missing or unknown")),
            (Verb::SetRole, Role::Moderator) if kind == Kind::Team => {
                Err(Error::invalid("role: teams have no moderators"))
            }
            _ => Ok(()),
        }
    }
}

impl Kind {
    fn namespace(self) -> &'static str {
        if self == Self::Team { "team" } else { "chat" }
    }
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::None => "",
        Role::Member => "member",
        Role::Moderator => "moderator",
        Role::Leader => "leader",
    }
}

/// Zero stands for none, which is no cell.
fn time_text(time: u64) -> String {
    if time == 0 { String::new() } else { time.to_string() }
}
