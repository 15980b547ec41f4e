//! What a rank costs on a large board against a small one.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidings_client::{Backend, RankingRequest, Score};

use super::Bench;
use crate::{
    peer::{Kind, Peer, Tidings},
    process::cpu_time,
    report::{Metric, Role, Table},
};

/// The large board has this many times the players of the small one.
const GROWTH: usize = 100;

const BATCH: usize = 1000;
const READS: usize = 20_000;
const READS_IN_FLIGHT: usize = 64;
const MOVES: usize = 50_000;

/// The player and five neighbours each side.
const PAGE: u32 = 11;

const READ: Metric = Metric::new("CPU for a rank with neighbours", "µs", Role::Target(1.0 / 3.0));
const MOVE: Metric = Metric::new("CPU to store a score and rank it", "µs", Role::Target(1.0 / 3.0));
const LOAD: Metric = Metric::new("first read after a restart", "ms", Role::Context);

pub async fn run(bench: &Bench) -> Result<Table> {
    let sizes = [bench.sizes.ranked, bench.sizes.ranked.div_ceil(GROWTH)];
    let setting = format!("{} players against {}", sizes[0], sizes[1]);
    let mut table = Table::new("ranking", setting, vec!["large", "small"]);
    let mut server = Tidings::with_config(
        &bench.host,
        bench.program(Kind::Tidings)?,
        "boards.b.mode = \"latest\"",
    )
    .await?;
    let mut boards = sizes.map(|players| Board {
        name: format!("b:{players}"),
        scores: vec![0; players],
        ids: 0,
    });
    for board in &mut boards {
        board.move_players(server.backend(), 0..board.scores.len()).await?;
    }
    let mut random = fastrand::Rng::with_seed(1);
    for run in 0..bench.runs {
        eprintln!("run {} of {}", run + 1, bench.runs);
        server.restart(&bench.host).await?;
        for subject in [run % 2, 1 - run % 2] {
            let (board, backend) = (&mut boards[subject], server.backend());
            let mut pick =
                |count| Vec::from_iter((0..count).map(|_| random.usize(..sizes[subject])));
            let (readers, movers) = (pick(READS.min(sizes[0])), pick(MOVES.min(sizes[0])));
            let start = Instant::now();
            backend
                .ranking(RankingRequest { board: board.name.clone(), ..RankingRequest::default() })
                .await?;
            table.add(subject, LOAD.of(start.elapsed().as_secs_f64() * 1e3));

            let each = |spent: Duration, count: usize| spent.as_secs_f64() * 1e6 / count as f64;
            let before = cpu_time(server.pid())?;
            board.read_ranks(backend, &readers).await?;
            let between = cpu_time(server.pid())?;
            board.move_players(backend, movers.iter().copied()).await?;
            table.add(subject, READ.of(each(between - before, readers.len())));
            table.add(subject, MOVE.of(each(cpu_time(server.pid())? - between, movers.len())));
        }
    }
    Ok(table)
}

struct Board {
    name: String,
    /// No two are equal, so that each player's rank follows from them.
    scores: Vec<i64>,
    ids: i64,
}

impl Board {
    async fn move_players(
        &mut self,
        backend: &Backend,
        players: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(self.ids as u64);
        let score = |player: usize| {
            self.ids += 1;
            self.scores[player] = random.i64(0..1 << 30) << 32 | self.ids;
            Score {
                id: self.ids.to_string(),
                player: format!("p{player}"),
                score: Some(self.scores[player]),
            }
        };
        let mut batches = stream::iter(players.map(score)).chunks(BATCH);
        while let Some(batch) = batches.next().await {
            backend.submit_scores(&self.name, "", batch).await?;
        }
        Ok(())
    }

    async fn read_ranks(&self, backend: &Backend, players: &[usize]) -> Result<()> {
        let mut sorted = self.scores.clone();
        sorted.sort_unstable();
        let read = async |&player: &usize| {
            let around = format!("p{player}");
            let request = RankingRequest {
                board: self.name.clone(),
                limit: PAGE,
                around: around.clone(),
                ..RankingRequest::default()
            };
            let entries = backend.ranking(request).await?.entries;
            let rank = entries
                .iter()
                .find(|entry| entry.player == around)
                .map(|entry| entry.rank as usize);
            let expected =
                sorted.len() - sorted.partition_point(|&score| score < self.scores[player]);
            ensure!(rank == Some(expected), "{around} is ranked {rank:?}, not {expected}");
            Ok(())
        };
        stream::iter(players).map(Ok).try_for_each_concurrent(READS_IN_FLIGHT, read).await
    }
}
