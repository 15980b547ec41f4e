//! What a feature implements, and what it may register. docs/features.md is the guide.

mod connection;
mod rights;
mod setup;

use std::any::Any;

use async_trait::async_trait;
use serde_json::{Map, Value};
use tidings_proto::{Cell, Error, link::Post};
use tidings_router::entities::Import;
use tidings_store::{OldRow, OldRows};

pub use self::{
    connection::Connection,
    rights::Rights,
    setup::{Features, Setup},
};
use crate::{Api, Claims};

/// One value for each process, made from the settings. [`Api::feature`] finds it by its type.
///
/// Whatever several features share, such as a section of settings or a registry, is a feature of
/// its own that each of them asks for with [`Setup::require`].
#[async_trait]
#[allow(unused_variables, reason = "the names are for those who implement it")]
pub trait Feature: Any + Send + Sync {
    /// Reads and checks the settings, and registers the feature's parts. Every role calls it, and
    /// so does a check of the settings, so it must start nothing. An error names the setting.
    fn new(setup: &mut Setup) -> Result<Self, String>
    where
        Self: Sized;

    /// The feature's part in a player's connection, if it has one.
    fn rights(&self, connection: &Connection) -> Option<Box<dyn Rights>> {
        None
    }

    /// May refuse a player's posts, which are otherwise ready to be sent. Features are asked in the
    /// reverse of the order in which they were added, so the most general is last.
    fn admit_posts(&self, api: &Api, claims: &Claims, posts: &[Post]) -> Result<(), Error> {
        Ok(())
    }

    /// Background work, in each proxy and API server. It is dropped when the process stops.
    async fn run(&self, api: &Api) {}

    /// Work before a stop, once the players have left. [`Feature::run`] goes on meanwhile.
    async fn finish(&self, api: &Api) {}

    /// Called for each stage in turn. An erasure that fails is repeated from its start.
    async fn erase(&self, api: &Api, player: &str, stage: Erasure) -> Result<(), Error> {
        Ok(())
    }

    /// The player whose data these cells of one key are, in a topic that is not that player's own.
    /// Once the player is erased, the change feed leaves the cells out.
    fn player_in<'a>(&self, topic: &str, cells: &'a [Cell]) -> Option<&'a str> {
        None
    }

    /// Adds all that [`Feature::erase`] would remove, under names of the feature's own.
    async fn export(&self, api: &Api, player: &str, export: &mut Export) -> Result<(), Error> {
        Ok(())
    }

    /// Takes what is its own from a batch of the rows of format 1. No server runs meanwhile.
    async fn migrate(
        &self,
        rows: &[OldRow],
        old: &dyn OldRows,
        import: &mut Import,
    ) -> Result<(), Error> {
        Ok(())
    }
}

/// The stages of erasing a player. Every feature finishes one before any starts the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Erasure {
    /// End the player's tokens. A pause follows, in which their connections close.
    Access,
    /// End what ties the player to others, and so could still write to the player's topics.
    Ties,
    /// Remove the player's data. The core wipes the player's own topics of plain posts.
    Data,
    /// Remove what was fed from that data.
    Derived,
}

/// A player's data, as a JSON object. The core adds `topics`, for their own topics of plain posts.
pub type Export = Map<String, Value>;
