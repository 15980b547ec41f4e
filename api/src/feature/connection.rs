//! Who is connected. It lasts as long as the connection, so the token's texts share one allocation.

use std::iter;

use tidings_proto::Micros;

use crate::{
    Claims,
    tokens::{DEFAULT_GAME, covers},
};

/// A renewal changes the token, but never its player or game.
#[derive(Clone)]
pub struct Connection {
    /// Each as its [`Text`], its length, a colon and itself, in the order of `Text`.
    texts: Box<str>,
    exp: f64,
    iat: Option<f64>,
    stamp: Option<Micros>,
    presented_at: Micros,
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Text {
    Player = b'a',
    Game,
    Device,
    DeviceOfToken,
    Read,
    Write,
}

impl Connection {
    pub(crate) fn new(claims: &Claims, device: Option<&str>, presented_at: Micros) -> Self {
        let Claims { sub, exp, nbf: _, iat, game, stamp, device: device_of_token, read, write } =
            claims;
        let names = [
            (Text::Player, Some(sub.as_str())),
            (Text::Game, game.as_deref()),
            (Text::Device, device),
            (Text::DeviceOfToken, device_of_token.as_deref()),
        ];
        let names = names.into_iter().filter_map(|(kind, name)| Some((kind, name?)));
        let read = read.iter().map(|pattern| (Text::Read, pattern.as_str()));
        let write = write.iter().map(|pattern| (Text::Write, pattern.as_str()));
        let pack =
            |(kind, text): (Text, &str)| format!("{}{}:{text}", char::from(kind as u8), text.len());
        let texts: String = names.chain(read).chain(write).map(pack).collect();
        Self { texts: texts.as_str().into(), exp: *exp, iat: *iat, stamp: *stamp, presented_at }
    }

    pub fn player(&self) -> &str {
        self.texts(Text::Player).next().expect("every token has one")
    }

    pub fn game(&self) -> &str {
        self.texts(Text::Game).next().unwrap_or(DEFAULT_GAME)
    }

    /// `None` for a bare connection.
    pub fn device(&self) -> Option<&str> {
        self.texts(Text::Device).next()
    }

    /// A tool's or a server's: it follows nothing, and should be given nothing through other players.
    pub fn is_bare(&self) -> bool {
        self.device().is_none()
    }

    /// When the token reached this server.
    pub fn presented_at(&self) -> Micros {
        self.presented_at
    }

    /// Zero if the token does not say.
    pub fn issued_at(&self) -> Micros {
        self.times().issued_at()
    }

    /// The token's place among the player's revocations, if Tidings issued it.
    pub fn stamp(&self) -> Option<Micros> {
        self.stamp
    }

    /// A copy, without the `nbf` that has passed.
    pub fn claims(&self) -> Claims {
        let owned = |kind| self.texts(kind).map(String::from);
        Claims {
            sub: self.player().into(),
            game: owned(Text::Game).next(),
            device: owned(Text::DeviceOfToken).next(),
            read: owned(Text::Read).collect(),
            write: owned(Text::Write).collect(),
            ..self.times()
        }
    }

    pub(crate) fn expires_at(&self) -> Micros {
        self.times().expires_at()
    }

    pub(crate) fn grants_read(&self, topic: &str) -> bool {
        self.texts(Text::Read).any(|pattern| covers(pattern, topic))
    }

    pub(crate) fn grants_write(&self, topic: &str) -> bool {
        self.texts(Text::Write).any(|pattern| covers(pattern, topic))
    }

    fn times(&self) -> Claims {
        Claims { exp: self.exp, iat: self.iat, stamp: self.stamp, ..Claims::default() }
    }

    fn texts(&self, wanted: Text) -> impl Iterator<Item = &str> {
        let mut rest = &*self.texts;
        let up_to_wanted = iter::from_fn(move || {
            let kind = rest.bytes().next().filter(|&kind| kind <= wanted as u8)?;
            let (length, after) = rest[1..].split_once(':')?;
            let (text, after) = after.split_at(length.parse().ok()?);
            rest = after;
            Some((kind, text))
        });
        up_to_wanted.filter(move |(kind, _)| *kind == wanted as u8).map(|(_, text)| text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::to_value;

    use super::*;

    #[test]
    fn any_text_comes_back_whole_and_passes_for_no_other() {
        for text in ["", "é", "f1:*", "1:", ":", "\0", &"long".repeat(100)] {
            let claims = Claims {
                sub: text.into(),
                exp: 9.0,
                iat: Some(7.0),
                stamp: Some(8),
                game: Some(format!("{text}game")),
                device: Some(format!("{text}phone")),
                read: vec![text.into(), "read:*".into()],
                write: vec!["write:*".into()],
                ..Claims::default()
            };
            let connection = Connection::new(&claims, Some(text), 1);
            assert_eq!(to_value(connection.claims()).unwrap(), to_value(&claims).unwrap());
            assert_eq!(connection.device(), Some(text));
            assert!(connection.grants_read("read:1") && !connection.grants_read("write:1"));
            assert!(connection.grants_write("write:1") && !connection.grants_write("read:1"));
            assert!(Connection::new(&claims, None, 1).is_bare());
        }
    }
}
