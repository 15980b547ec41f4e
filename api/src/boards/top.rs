//! A board's topic: key = player, fields `rank` and `score`.

use tidings_proto::{BoardEntry, Cell};

use super::messages::{Leader, TopRow};

impl TopRow {
    pub fn cells(&self) -> Vec<Cell> {
        self.leaders.iter().flat_map(Leader::cells).collect()
    }

    /// Takes the new top, and returns the cells that differ.
    pub fn update(&mut self, mut top: Vec<BoardEntry>, ts: u64) -> Vec<Cell> {
        top.sort_unstable_by(|a, b| a.player.cmp(&b.player));
        let old = std::mem::take(&mut self.leaders);
        let has_left = |leader: &&Leader| {
            top.binary_search_by(|entry| entry.player.cmp(&leader.entry.player)).is_err()
        };
        let mut cells: Vec<_> = old
            .iter()
            .filter(has_left)
            .map(|leader| Cell::delete_key(&leader.entry.player, ts))
            .collect();
        for entry in top {
            let was = old
                .binary_search_by(|leader| leader.entry.player.cmp(&entry.player))
                .ok()
                .map(|place| &old[place]);
            let leader = Leader {
                rank_ts: was
                    .filter(|was| was.entry.rank == entry.rank)
                    .map_or(ts, |was| was.rank_ts),
                score_ts: was
                    .filter(|was| was.entry.score == entry.score)
                    .map_or(ts, |was| was.score_ts),
                entry,
            };
            if was != Some(&leader) {
                cells.extend(leader.cells().into_iter().filter(|cell| cell.ts == ts));
            }
            self.leaders.push(leader);
        }
        cells
    }
}

impl Leader {
    fn cells(&self) -> [Cell; 2] {
        let BoardEntry { rank, player, score } = &self.entry;
        [
            Cell::put(player, "rank", rank.to_string(), self.rank_ts),
            Cell::put(player, "score", score.to_string(), self.score_ts),
        ]
    }
}
