//! Leaderboards: one journal a board, holding all its seasons.

mod erasure;
mod feeds;
mod machine;
mod messages;
mod season;
mod settings;
#[cfg(test)]
mod tests;
mod top;
mod transport;

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use prost::Message;
use tidings_proto::{
    BoardPlayer, Error, Ranking, RankingRequest, Score, ScoreResult, ScoreResults, Scores, Season,
    SeasonName, check_name,
};

use self::messages::{Answer, Call, Cursor, Read, Request, Submit};
pub(crate) use self::{
    erasure::Listed,
    feeds::{Fed, Source},
    machine::BoardMachine,
    transport::routes,
};
pub use self::{
    messages::{Mode, Order, Seasons},
    settings::{BoardSettings, Boards, Feed},
};
use crate::{
    Api,
    checks::{check_size, check_topic_id},
    journals::Destination,
};

pub(crate) const PREFIX: &str = "board:";

/// The entries in a page whose request names no limit, and the most in any. A larger limit is cut.
const DEFAULT_PAGE_ENTRIES: u32 = 100;
const PAGE_ENTRIES: u32 = 1000;

impl Api {
    /// Checks every score before any is sent, so that a bad one applies nothing.
    pub async fn submit_scores(
        &self,
        Scores { board, scores, season }: Scores,
    ) -> Result<ScoreResults, Error> {
        self.check_board(&board, &season)?;
        check_size("scores", scores.len(), "scores", self.limits.post_events)?;
        let check = |(index, score)| {
            self.check_score(score).map_err(|error| error.at(format_args!("scores[{index}].")))
        };
        let submits = scores.into_iter().enumerate().map(check).collect::<Result<Vec<_>, _>>()?;
        self.list_board(&board).await?;
        let requests = submits
            .into_iter()
            .map(|submit| self.address_board(&board, &season, Call::Submit(submit), None));
        let results = self
            .operate(requests)
            .await?
            .into_iter()
            .map(|answer: Answer| answer.into_result().map(|answer| answer.score));
        Ok(ScoreResults { results: results.collect::<Result<Vec<ScoreResult>, _>>()? })
    }

    pub async fn ranking(&self, request: RankingRequest) -> Result<Ranking, Error> {
        self.read_board(request, false).await
    }

    pub async fn remove_from_board(
        &self,
        BoardPlayer { board, player, season }: BoardPlayer,
    ) -> Result<Season, Error> {
        check_name("player", &player, &self.limits)?;
        Ok(self.ask_board(&board, &season, Call::Remove(player)).await?.season)
    }

    pub async fn open_season(
        &self,
        SeasonName { board, season }: SeasonName,
    ) -> Result<Season, Error> {
        check_name("season", &season, &self.limits)?;
        Ok(self.ask_board(&board, &season, Call::Open(())).await?.season)
    }

    pub async fn close_season(
        &self,
        SeasonName { board, season }: SeasonName,
    ) -> Result<Season, Error> {
        Ok(self.ask_board(&board, &season, Call::Close(())).await?.season)
    }

    /// Players get only the current season and the one before, since each is loaded whole.
    pub(crate) async fn read_board(
        &self,
        request: RankingRequest,
        by_player: bool,
    ) -> Result<Ranking, Error> {
        let RankingRequest { board, limit, cursor, around, mut season } = request;
        let cursor = Some(cursor)
            .filter(|text| !text.is_empty())
            .map(|text| decode_cursor(&text))
            .transpose()?;
        if let Some(cursor) = &cursor {
            season.clone_from(&cursor.season);
        } else if !around.is_empty() {
            check_name("around", &around, &self.limits)?;
        }
        let limit = if limit == 0 { DEFAULT_PAGE_ENTRIES } else { limit.min(PAGE_ENTRIES) };
        let answer = self
            .ask_board(&board, &season, Call::Read(Read { limit, cursor, around, by_player }))
            .await?;
        let encode = |cursor: Option<Cursor>| {
            cursor.map(|cursor| URL_SAFE_NO_PAD.encode(cursor.encode_to_vec()))
        };
        Ok(Ranking {
            entries: answer.entries,
            next: encode(answer.next),
            previous: encode(answer.previous),
            season: Some(answer.season),
        })
    }

    async fn ask_board(&self, board: &str, season: &str, call: Call) -> Result<Answer, Error> {
        self.check_board(board, season)?;
        let mut answers: Vec<Answer> =
            self.operate([self.address_board(board, season, call, None)]).await?;
        answers.pop().expect("each operation has an answer").into_result()
    }

    fn address_board(
        &self,
        board: &str,
        season: &str,
        call: Call,
        defer: Option<Duration>,
    ) -> (Destination, Request) {
        let destination =
            Destination { journal: [PREFIX, board].concat(), defer: defer.unwrap_or_default() };
        (
            destination,
            Request {
                rules: settings::rules_of(&self.features, board),
                season: season.into(),
                call: Some(call),
            },
        )
    }

    fn check_board(&self, board: &str, season: &str) -> Result<(), Error> {
        check_topic_id("board", PREFIX, board, &self.limits)?;
        if season.is_empty() { Ok(()) } else { check_name("season", season, &self.limits) }
    }

    fn check_score(&self, Score { id, player, score }: Score) -> Result<Submit, Error> {
        check_name("id", &id, &self.limits)?;
        check_name("player", &player, &self.limits)?;
        let score = score.ok_or_else(|| Error::invalid("score: is missing"))?;
        Ok(Submit { player, id: id.into_bytes(), score, ..Submit::default() })
    }
}

fn decode_cursor(text: &str) -> Result<Cursor, Error> {
    let cursor = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Cursor::decode(&*bytes).ok());
    let invalid = || Error::invalid("cursor: is not the `next` or `previous` of a page");
    cursor.filter(|cursor| !cursor.season.is_empty()).ok_or_else(invalid)
}
