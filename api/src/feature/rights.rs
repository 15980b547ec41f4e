//! A feature's part in one player's connection.

use tidings_proto::{Cell, Error};

use super::Connection;

/// Every connection has one, so keep it small. It is dropped when the connection ends.
#[allow(unused_variables, reason = "the names are for those who implement it")]
pub trait Rights: Send + Sync {
    /// The topics whose cells decide the rest. The player is admitted once each has been observed.
    /// It is asked again after each change. Features that watch the same topic share one copy.
    fn watched(&self, connection: &Connection) -> Vec<String> {
        Vec::new()
    }

    /// Takes all the cells of a topic that it watches, and says whether any answer has changed.
    fn observe(&mut self, connection: &Connection, topic: &str, cells: &[Cell]) -> bool {
        false
    }

    /// Asked after each observation, when an error closes the connection, and of each new token,
    /// when an error refuses the renewal.
    fn check_token(&self, connection: &Connection) -> Result<(), Error> {
        Ok(())
    }

    /// The connection has been admitted.
    fn arrive(&mut self, connection: &Connection) {}

    /// Whether it grants the topic, as a token's `read` would.
    fn may_read(&self, connection: &Connection, topic: &str) -> bool {
        false
    }

    /// Whether it grants the topic, as a token's `write` would.
    fn may_write(&self, connection: &Connection, topic: &str) -> bool {
        false
    }

    /// Whether the player is in that group, of a kind given to
    /// [`Setup::membership`](crate::Setup::membership).
    fn is_member(&self, connection: &Connection, kind: &str, group: &str) -> bool {
        false
    }

    /// The topics that the player is subscribed to without asking, if they may read them.
    fn followed(&self, connection: &Connection) -> Vec<String> {
        Vec::new()
    }
}
