//! Chat: messages in rooms and in direct conversations.

mod author;
mod moderation;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use tidings_proto::{
    Cell, ChatCommand, Error, Micros, Outcome, Role,
    chat_command::Action as Verb,
    link::{Position, Post, Query},
    micros,
};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::{author::sent_topic, moderation::Moderator};
use crate::{
    Api,
    records::{
        messages::{Conversation, Order, Seat, Send, order::Action},
        order, time_of_key,
    },
    social::{Sender, hash, topic},
};

/// Begins the room of a direct conversation.
pub(crate) const DIRECT_PREFIX: &str = "dm-";

/// An edit's `ts` is one more than that of the text before it, and a deletion's is at least this
/// much more than the message's. So no edit can bring part of a deleted message back.
const EDITS: Micros = 1_000_000;

impl Api {
    pub(crate) async fn converse(
        &self,
        sender: &Sender,
        mut command: ChatCommand,
    ) -> Result<Outcome, Error> {
        self.identify(sender, &mut command.player)?;
        command.room = self.room_of(&command)?;
        let (chat, verb) = (topic("chat", &command.room), command.action());
        if matches!(verb, Verb::Send | Verb::Edit) {
            self.check_message(sender, &command)?;
        }
        let (group, mut key) = (command.room.clone(), command.key.clone());
        match verb {
            Verb::Unspecified => return Err(Error::invalid("action: is missing or unknown")),
            Verb::Send => key = self.send_message(sender, chat, command).await?,
            Verb::Edit => self.edit_message(sender, chat, command).await?,
            Verb::Delete => self.delete_message(chat, command).await?,
            Verb::MarkRead => self.mark_read(chat, command).await?,
            Verb::Open => {
                self.check_player("to", &command.to)?;
                let open = Conversation { topic: chat, other: command.to };
                self.carry_out(order(command.player, Action::OpenConversation(open))).await?;
            }
        }
        Ok(Outcome { group, key, ..Outcome::default() })
    }

    async fn send_message(
        &self,
        sender: &Sender,
        chat: String,
        mut command: ChatCommand,
    ) -> Result<String, Error> {
        self.check_id("id", &command.id)?;
        // Of what the sender wrote, since the moderator may rewrite a repeat another way.
        let content = xxh3_64(&hash(&[&chat, &command.text]));
        let is_moderated = self.social.moderator.is_some() && !matches!(sender, Sender::Backend);
        if command.to.is_empty() && (is_moderated || command.room.starts_with(DIRECT_PREFIX)) {
            command.to = self.seat_of_speaker(&command.player, &chat).await?.other;
        }
        let text = self.clear_for_sending(sender, &command).await?;
        let issued_at =
            if let Sender::Player { issued_at, .. } = sender { Some(*issued_at) } else { None };
        let send = Action::Send(Send { topic: chat, text, other: command.to, issued_at });
        let id = ["send:", &command.id].concat().into();
        Ok(self.carry_out(Order { id, content, ..order(command.player, send) }).await?.text)
    }

    async fn edit_message(
        &self,
        sender: &Sender,
        chat: String,
        mut command: ChatCommand,
    ) -> Result<(), Error> {
        let sent_at = self.time_of(&command.key)?;
        command.to = self.seat_of_speaker(&command.player, &chat).await?.other;
        let cells = self.message(&chat, &command.key).await?;
        let old = field(&cells, "text").ok_or_else(|| Error::not_found("key: is of no message"))?;
        if !command.player.is_empty() && author(&cells) != command.player {
            return Err(Error::denied("key: only its author may edit a message"));
        } else if old.ts + 1 >= sent_at + EDITS {
            return Err(Error::limit("key: the message cannot be edited again"));
        }
        let text = self.clear_for_sending(sender, &command).await?;
        let cell = |field, value: String| Cell {
            expires_at: old.expires_at,
            ..Cell::put(&command.key, field, value, old.ts + 1)
        };
        let cells = vec![cell("text", text), cell("editedAt", self.stamper.now().to_string())];
        self.routers.post([Post { topic: chat, cells }]).await
    }

    async fn delete_message(&self, chat: String, command: ChatCommand) -> Result<(), Error> {
        let ChatCommand { player, key, .. } = command;
        self.time_of(&key)?;
        let seat = self.seat_in(&player, &chat).await?;
        let cells = self.message(&chat, &key).await?;
        if cells.is_empty() {
            return Ok(());
        } else if seat.role() < Role::Moderator && author(&cells) != player {
            return Err(Error::denied("key: only its author or a moderator may delete a message"));
        }
        self.routers.post([Post { topic: chat, cells: vec![self.deletion_of(&key)] }]).await
    }

    /// Its `ts` is the message's time, so the marker never moves back, from whichever device.
    async fn mark_read(&self, chat: String, command: ChatCommand) -> Result<(), Error> {
        let ChatCommand { player, key, .. } = command;
        self.check_player("player", &player)?;
        let sent_at = self.time_of(&key)?;
        let joined_at = self.seat_in(&player, &chat).await?.ticket;
        // Above the deletion that an earlier stay in the room left, and below that of this one.
        let ts = sent_at.min(self.stamper.now()).max(joined_at);
        let cells = vec![Cell::put(chat, "read", key, ts)];
        self.routers.post([Post { topic: topic("account", &player), cells }]).await
    }

    pub(crate) fn deletion_of(&self, key: &str) -> Cell {
        Cell::delete_key(
            key,
            time_of_key(key).map_or_else(|| self.stamper.stamp(), |at| at + EDITS),
        )
    }

    /// Applies blocks and moderation, and returns the text to store.
    async fn clear_for_sending(
        &self,
        sender: &Sender,
        command: &ChatCommand,
    ) -> Result<String, Error> {
        if !command.to.is_empty() {
            self.check_unblocked(&command.player, &command.to).await?;
        }
        let (Some(moderator), Sender::Player { game, .. }) = (&self.social.moderator, sender)
        else {
            return Ok(command.text.clone());
        };
        let text = moderator.review(game, command).await?;
        self.check_text("the moderated text", &text).map(|()| text)
    }

    async fn seat_of_speaker(&self, player: &str, chat: &str) -> Result<Seat, Error> {
        let seat = self.seat_in(player, chat).await?;
        author::check_speaker(Some(&seat), self.stamper.now()).map(|()| seat)
    }

    /// A backend acting as itself leads every room.
    async fn seat_in(&self, player: &str, chat: &str) -> Result<Seat, Error> {
        if player.is_empty() {
            return Ok(Seat { role: Role::Leader.into(), ..Seat::default() });
        }
        let seat = self.carry_out(order(player, Action::LookAtSeat(chat.into()))).await?.seat;
        seat.filter(|seat| seat.role() != Role::None).ok_or_else(author::no_member)
    }

    async fn message(&self, chat: &str, key: &str) -> Result<Vec<Cell>, Error> {
        let query = Query {
            topic: chat.into(),
            descending: true,
            after: Some(Position { key: format!("{key}\0"), field: None }),
            max_keys: 1,
            max_bytes: self.limits.page_bytes,
            markers: false,
        };
        let mut cells = self.routers.read(query).await?.cells;
        cells.retain(|cell| cell.key == key);
        Ok(cells)
    }

    fn room_of(&self, ChatCommand { player, room, to, .. }: &ChatCommand) -> Result<String, Error> {
        if to.is_empty() {
            return self.check_id("room", room).map(|()| room.clone());
        } else if !room.is_empty() {
            return Err(Error::invalid("to: cannot be given together with room"));
        }
        self.check_pair(("player", player), ("to", to))?;
        let digest = hash(&["direct", player.min(to), player.max(to)]);
        Ok(format!("{DIRECT_PREFIX}{}", URL_SAFE_NO_PAD.encode(&digest[..24])))
    }

    fn check_message(&self, sender: &Sender, command: &ChatCommand) -> Result<(), Error> {
        if command.text.is_empty() {
            return Err(Error::invalid("text: is missing or empty"));
        }
        self.check_text("text", &command.text)?;
        match sender {
            Sender::Backend => Ok(()),
            Sender::Player { id, .. } => self.social.messages.take(id.clone(), self.stamper.now()),
        }
    }

    fn time_of(&self, key: &str) -> Result<Micros, Error> {
        let latest = self.stamper.now().saturating_add(micros(self.limits.ts_ahead));
        let time = time_of_key(key).filter(|&at| at <= latest);
        time.ok_or_else(|| Error::invalid("key: is not the key of a message"))
    }
}

fn field<'a>(message: &'a [Cell], name: &str) -> Option<&'a Cell> {
    message.iter().find(|cell| cell.field == name)
}

fn author(message: &[Cell]) -> &str {
    field(message, "author").map_or("", Cell::value)
}
