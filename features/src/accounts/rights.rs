//! Whether a connection's token still holds, as the proxy shows the account's topic.

use tidings_api::{Connection, Rights};
use tidings_proto::{Cell, Code, Error};

use super::revocation::{Revocation, revoked};
use crate::social::topic;

/// Most accounts have none.
#[derive(Default)]
pub(super) struct AccountRights(Option<Box<Sanctions>>);

#[derive(Default, PartialEq)]
struct Sanctions {
    revocation: Revocation,
    /// Its reason.
    ban: Option<Box<str>>,
}

impl Rights for AccountRights {
    fn watched(&self, connection: &Connection) -> Vec<String> {
        vec![topic("account", connection.player())]
    }

    /// It grants no topic, so no answer but that of `check_token` changes.
    fn observe(&mut self, _: &Connection, _: &str, cells: &[Cell]) -> bool {
        let ban = cells.iter().find(|cell| cell.key == "ban" && cell.field == "reason");
        let ban = ban.map(|cell| cell.value().into());
        let sanctions = Sanctions { revocation: Revocation::shown_in(cells), ban };
        self.0 = (sanctions != Sanctions::default()).then(|| Box::new(sanctions));
        false
    }

    fn check_token(&self, connection: &Connection) -> Result<(), Error> {
        self.0.as_ref().map_or(Ok(()), |sanctions| sanctions.check_token(connection))
    }
}

impl Sanctions {
    fn check_token(&self, connection: &Connection) -> Result<(), Error> {
        let issued_at = connection.issued_at();
        // Another issuer's clock may be ahead, but a token is older than its arrival.
        let is_older = match connection.stamp() {
            Some(stamp) => stamp < self.revocation.stamp,
            None => issued_at.min(connection.presented_at()) < self.revocation.at,
        };
        match self.ban.as_deref() {
            Some("") => Err(Error::denied("the player is banned")),
            Some(reason) => Err(Error::denied(format!("the player is banned: {reason}"))),
            None if issued_at == 0 && self.revocation.at > 0 => {
                let message =
                    "this player's tokens were revoked, and one without `iat` counts as old";
                Err(Error::new(Code::TokenExpired, message))
            }
            None if is_older && issued_at != self.revocation.kept_token => Err(revoked()),
            None => Ok(()),
        }
    }
}
