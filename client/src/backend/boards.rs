//! Leaderboard calls. An empty `season` means the current one.

use tidings_proto::{
    BoardPlayer, Error, Ranking, RankingRequest, Score, ScoreResult, Scores, Season, SeasonName,
    boards_client::BoardsClient,
};
use tonic::transport::Channel;

use super::{Backend, REPLY_BYTES};

impl Backend {
    /// One result for each score. After a retryable error, send the same ones again.
    pub async fn submit_scores(
        &self,
        board: &str,
        season: &str,
        scores: Vec<Score>,
    ) -> Result<Vec<ScoreResult>, Error> {
        let request = Scores { board: board.into(), scores, season: season.into() };
        Ok(self.call(self.boards().submit(self.request(request))).await?.results)
    }

    pub async fn ranking(&self, request: RankingRequest) -> Result<Ranking, Error> {
        self.call(self.boards().read(self.request(request))).await
    }

    pub async fn remove_from_board(
        &self,
        board: &str,
        season: &str,
        player: &str,
    ) -> Result<Season, Error> {
        let request =
            BoardPlayer { board: board.into(), player: player.into(), season: season.into() };
        self.call(self.boards().remove_player(self.request(request))).await
    }

    /// Closes the current season of a board with named seasons, and makes this one current.
    pub async fn open_season(&self, board: &str, season: &str) -> Result<Season, Error> {
        let request = SeasonName { board: board.into(), season: season.into() };
        self.call(self.boards().open_season(self.request(request))).await
    }

    pub async fn close_season(&self, board: &str, season: &str) -> Result<Season, Error> {
        let request = SeasonName { board: board.into(), season: season.into() };
        self.call(self.boards().close_season(self.request(request))).await
    }

    fn boards(&self) -> BoardsClient<Channel> {
        BoardsClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES)
    }
}
