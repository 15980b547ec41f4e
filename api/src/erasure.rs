//! Erasing a player. Each step can be repeated.

use std::time::Duration;

use futures_util::future::try_join_all;
use tidings_proto::{Cell, Error, check_name, link::Post};

use crate::{Api, Erasure, Stamps, changes::mark_erased};

/// For the player's connections to close, and their last commands to land.
const CLOSING_TIME: Duration = Duration::from_secs(1);

impl Api {
    /// Takes every feature through each stage of [`Erasure`].
    pub async fn erase_player(&self, player: &str) -> Result<(), Error> {
        // Some features store longer ids than a player who signs in can have.
        check_name("player", player, &self.limits)?;
        let stage = |stage| {
            try_join_all(self.features.iter().map(|feature| feature.erase(self, player, stage)))
        };
        stage(Erasure::Access).await?;
        tokio::time::sleep(CLOSING_TIME).await;
        stage(Erasure::Ties).await?;
        // Now, so that the feed hides no write that outlives the deletions.
        mark_erased(self, player).await?;
        let topics = self.namespaces.plain_topics_of(player);
        let wipes = try_join_all(topics.into_iter().map(|topic| self.wipe(topic)));
        tokio::try_join!(stage(Erasure::Data), wipes)?;
        stage(Erasure::Derived).await.map(drop)
    }

    /// Deletes a topic of plain posts, with a stamp above all that is stored, whatever clock stamped
    /// that.
    pub async fn wipe(&self, topic: String) -> Result<(), Error> {
        let now = self.stamp()?;
        let mut ts = now;
        let raise = |cells: Vec<Cell>| {
            ts = cells.iter().map(|cell| cell.ts).fold(ts, u64::max);
            std::future::ready(Ok(()))
        };
        self.for_each_page(&topic, raise).await?;
        let post = Post { topic, cells: vec![Cell::delete_topic(ts)] };
        self.deliver(vec![post], &Stamps::at(now), None).await
    }
}
