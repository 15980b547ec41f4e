//! The friend graph that crowds are made from.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};

/// The size of a made-up graph, which is that of the real one in the docs.
const PLAYERS: usize = 9498;
const FRIENDSHIPS_EACH: usize = 16;

pub struct Graph {
    pub origin: String,
    /// Each player's friends, in order. Players are numbered at random.
    pub friends: Vec<Vec<usize>>,
}

impl Graph {
    /// A CSV file with a heading, and two ids on each line.
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
        let (mut numbers, mut pairs) = (BTreeMap::new(), Vec::new());
        for line in text.lines().filter(|line| !line.trim().is_empty()).skip(1) {
            let (a, b) =
                line.split_once(',').with_context(|| format!("{line:?} is not two ids"))?;
            pairs.push([a, b].map(|id| {
                let next = numbers.len();
                *numbers.entry(id.trim()).or_insert(next)
            }));
        }
        let name = path.file_name().unwrap_or_default().display();
        Ok(Self::new(name.to_string(), numbers.len(), pairs))
    }

    /// Each newcomer befriends players in proportion to the friends that they have.
    pub fn made_up() -> Self {
        let (mut random, mut pairs) = (fastrand::Rng::with_seed(1), vec![[0, 1]]);
        for player in 2..PLAYERS {
            let earlier = pairs.len();
            for _ in 0..FRIENDSHIPS_EACH {
                pairs.push([player, pairs[random.usize(..earlier)][random.usize(..2)]]);
            }
        }
        Self::new("a made-up graph".into(), PLAYERS, pairs)
    }

    pub fn subscriptions(&self) -> usize {
        self.friends.iter().map(Vec::len).sum()
    }

    pub fn describe(&self) -> String {
        let (players, friendships) = (self.friends.len(), self.subscriptions() / 2);
        format!("{}, {players} players, {friendships} friendships", self.origin)
    }

    fn new(origin: String, players: usize, pairs: Vec<[usize; 2]>) -> Self {
        let (mut number, mut friends) = (Vec::from_iter(0..players), vec![Vec::new(); players]);
        fastrand::Rng::with_seed(1).shuffle(&mut number);
        for [a, b] in pairs {
            friends[number[a]].push(number[b]);
            friends[number[b]].push(number[a]);
        }
        for friends in &mut friends {
            friends.sort_unstable();
            friends.dedup();
        }
        Self { origin, friends }
    }
}
