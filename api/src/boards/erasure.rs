//! Removing a player from every season of every board.
//!
//! Boards are made by use, so each is listed before its first score. That is how erasure finds it.

use std::collections::HashSet;

use parking_lot::Mutex;
use tidings_proto::{Cell, Error, link::Post};

use super::messages::{Answer, Call};
use crate::Api;

const LIST: &str = "tidings:boards";

/// Past it, this process forgets which boards it has listed, and lists them again.
const REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Listed(Mutex<HashSet<String>>);

impl Api {
    pub(super) async fn list_board(&self, board: &str) -> Result<(), Error> {
        if self.listed_boards.0.lock().contains(board) {
            return Ok(());
        }
        let cells = vec![Cell::put(board, "listed", "", 1)];
        self.routers.post([Post { topic: LIST.into(), cells }]).await?;
        let mut listed = self.listed_boards.0.lock();
        if listed.len() >= REMEMBERED {
            listed.clear();
        }
        listed.insert(board.into());
        Ok(())
    }

    pub(crate) async fn erase_scores(&self, player: &str) -> Result<(), Error> {
        let erase = |boards: Vec<Cell>| async move {
            let request =
                |board: Cell| self.address_board(&board.key, "", Call::Erase(player.into()), None);
            let answers: Vec<Answer> = self.operate(boards.into_iter().map(request)).await?;
            answers.into_iter().try_for_each(|answer| answer.into_result().map(drop))
        };
        self.for_each_page(LIST, erase).await
    }
}
