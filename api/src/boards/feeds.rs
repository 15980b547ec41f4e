//! Boards that a currency or a counter feeds.
//!
//! Scores are sent after the operation and before its answer, so acknowledged means fed. They can
//! be repeated, so the caller's retry completes a feed that failed.

use std::time::Duration;

use tidings_proto::{Error, Increment};

use super::{
    Feed,
    messages::{Answer, Call, Mode, Submit},
};
use crate::{Api, wallets::Applied};

/// A change that boards may want.
pub(crate) struct Fed<'a> {
    is_counter: bool,
    source: &'a str,
    player: &'a str,
    id: &'a str,
    change: i64,
    total: i64,
    /// Rises with each change to the source.
    version: u64,
    defer: Option<Duration>,
}

impl<'a> Fed<'a> {
    pub fn from_counter(
        increment: &'a Increment,
        granted: u64,
        points: u64,
        defer: Option<Duration>,
    ) -> Self {
        let Increment { id, player, counter, .. } = increment;
        let (change, total) = (clamp(granted.into()), clamp(points.into()));
        Self {
            is_counter: true,
            source: counter,
            player,
            id,
            change,
            total,
            version: points,
            defer,
        }
    }

    pub fn from_wallet(
        Applied { player, id, seq, movements }: Applied<'a>,
    ) -> impl Iterator<Item = Self> {
        movements.into_iter().map(move |movement| {
            let (change, total) = (clamp(movement.change), clamp(movement.balance));
            Self {
                is_counter: false,
                source: movement.currency,
                player,
                id,
                change,
                total,
                version: seq,
                defer: None,
            }
        })
    }

    fn is_from(&self, feed: &Feed) -> bool {
        match feed {
            Feed::Counter(name) => self.is_counter && name == self.source,
            Feed::Currency(name) => !self.is_counter && name == self.source,
        }
    }

    fn submit(&self, mode: Mode) -> Submit {
        let player = self.player.into();
        if mode != Mode::Sum {
            return Submit {
                player,
                id: Vec::new(),
                score: self.total,
                version: Some(self.version),
            };
        }
        // No caller's id has the byte 0xFF. The version tells a repeat from an id used again later.
        let id = [b"\xff", &self.version.to_be_bytes()[..], self.id.as_bytes()].concat();
        Submit { player, id, score: self.change, version: None }
    }
}

impl Api {
    pub(crate) fn has_feeds(&self) -> bool {
        self.features.boards.values().any(|board| board.feed.is_some())
    }

    pub(crate) async fn feed_boards<'a>(
        &self,
        changes: impl Iterator<Item = Fed<'a>>,
    ) -> Result<(), Error> {
        let boards = self.features.boards.iter();
        let fed: Vec<_> = boards
            .filter_map(|(name, board)| Some((name, board.mode, board.feed.as_ref()?)))
            .collect();
        if fed.is_empty() {
            return Ok(());
        }
        let mut requests = Vec::new();
        for change in changes {
            for &(board, mode, _) in fed.iter().filter(|(_, _, feed)| change.is_from(feed)) {
                requests.push(self.address_board(
                    board,
                    "",
                    Call::Submit(change.submit(mode)),
                    change.defer,
                ));
            }
        }
        // A board that refuses, being closed or full, must not make the operation look failed.
        let answers: Vec<Answer> = self.operate(requests).await?;
        if let Some(error) = answers.into_iter().find_map(|answer| answer.error) {
            tracing::warn!("a board was not fed: {}", error.message);
        }
        Ok(())
    }

    /// Finishes `work` even if its caller hangs up, when that could leave a board unfed.
    pub(crate) async fn despite_caller<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        if !self.has_feeds() {
            return work.await;
        }
        tokio::spawn(work)
            .await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

fn clamp(amount: i128) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
