//! A board journal's operations and rows. The rows are part of the stored format.

use prost::{Enumeration, Message, Oneof};
use serde::{Deserialize, Serialize};
use tidings_proto::{BoardEntry, Error, Micros, ScoreResult, Season};

use crate::days::Period;

/// Which of a player's scores counts.
#[derive(Debug, Clone, Copy, PartialEq, Enumeration, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Best = 0,
    Latest = 1,
    Sum = 2,
}

/// Which end ranks first.
#[derive(Debug, Clone, Copy, PartialEq, Enumeration, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Highest = 0,
    Lowest = 1,
}

#[derive(Debug, Clone, Copy, PartialEq, Enumeration, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seasons {
    None = 0,
    Daily = 1,
    Weekly = 2,
    Named = 3,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Rules {
    #[prost(enumeration = "Mode", tag = "1")]
    pub mode: i32,
    #[prost(enumeration = "Order", tag = "2")]
    pub order: i32,
    #[prost(enumeration = "Seasons", tag = "3")]
    pub seasons: i32,
    #[prost(uint32, tag = "4")]
    pub reset_hour: u32,
    #[prost(uint32, tag = "5")]
    pub top: u32,
    #[prost(uint64, tag = "6")]
    pub publish_interval: Micros,
    /// The decimal places of the currency that feeds it, whose minor units its scores are.
    #[prost(uint32, tag = "7")]
    pub places: u32,
}

#[derive(Clone, Message)]
pub(super) struct Request {
    #[prost(message, required, tag = "1")]
    pub rules: Rules,
    /// Empty for the current one.
    #[prost(string, tag = "2")]
    pub season: String,
    #[prost(oneof = "Call", tags = "3, 4, 5, 6, 7, 8")]
    pub call: Option<Call>,
}

#[derive(Clone, Oneof)]
pub(super) enum Call {
    #[prost(message, tag = "3")]
    Submit(Submit),
    #[prost(message, tag = "4")]
    Read(Read),
    #[prost(string, tag = "5")]
    Remove(String),
    #[prost(message, tag = "6")]
    Open(()),
    #[prost(message, tag = "7")]
    Close(()),
    /// A player, from every season.
    #[prost(string, tag = "8")]
    Erase(String),
}

/// A repeat is told by its id or, from a counter, by its version.
#[derive(Clone, Message)]
pub(super) struct Submit {
    #[prost(string, tag = "1")]
    pub player: String,
    #[prost(bytes = "vec", tag = "2")]
    pub id: Vec<u8>,
    #[prost(sint64, tag = "3")]
    pub score: i64,
    #[prost(uint64, optional, tag = "4")]
    pub version: Option<u64>,
    /// When a counter first took the increment, which decides its season.
    #[prost(uint64, optional, tag = "5")]
    pub at: Option<Micros>,
}

#[derive(Clone, Message)]
pub(super) struct Read {
    #[prost(uint32, tag = "1")]
    pub limit: u32,
    #[prost(message, optional, tag = "2")]
    pub cursor: Option<Cursor>,
    #[prost(string, tag = "3")]
    pub around: String,
    #[prost(bool, tag = "4")]
    pub by_player: bool,
}

/// A place between two entries, which keeps its meaning as ranks shift.
#[derive(Clone, Message)]
pub(super) struct Cursor {
    #[prost(string, tag = "1")]
    pub season: String,
    /// The place is just before any entry with this score and turn.
    #[prost(sint64, tag = "2")]
    pub score: i64,
    #[prost(uint64, tag = "3")]
    pub turn: u64,
    #[prost(bool, tag = "4")]
    pub backwards: bool,
}

#[derive(Clone, Message)]
pub(super) struct Answer {
    #[prost(message, optional, tag = "1")]
    pub error: Option<Error>,
    #[prost(message, required, tag = "2")]
    pub score: ScoreResult,
    #[prost(message, required, tag = "3")]
    pub season: Season,
    #[prost(message, repeated, tag = "4")]
    pub entries: Vec<BoardEntry>,
    #[prost(message, optional, tag = "5")]
    pub next: Option<Cursor>,
    #[prost(message, optional, tag = "6")]
    pub previous: Option<Cursor>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct BoardRow {
    /// Those of the latest change. Timers follow them.
    #[prost(message, required, tag = "1")]
    pub rules: Rules,
    /// The current and the previous named season.
    #[prost(string, tag = "2")]
    pub current: String,
    #[prost(string, tag = "3")]
    pub previous: String,
    #[prost(uint64, tag = "4")]
    pub opened_at: Micros,
}

/// The board's topic, as published.
#[derive(Clone, Message)]
pub(super) struct TopRow {
    /// In order of player.
    #[prost(message, repeated, tag = "1")]
    pub leaders: Vec<Leader>,
    #[prost(uint64, tag = "2")]
    pub published_at: Micros,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Leader {
    #[prost(message, required, tag = "1")]
    pub entry: BoardEntry,
    #[prost(uint64, tag = "2")]
    pub rank_ts: u64,
    #[prost(uint64, tag = "3")]
    pub score_ts: u64,
}

#[derive(Clone, Copy, Message)]
pub(super) struct SeasonRow {
    /// These three are fixed while it has players.
    #[prost(enumeration = "Mode", tag = "1")]
    pub mode: i32,
    #[prost(enumeration = "Order", tag = "2")]
    pub order: i32,
    #[prost(uint32, tag = "6")]
    pub places: u32,
    #[prost(bool, tag = "3")]
    pub closed: bool,
    /// How many times a score has changed. It breaks ties.
    #[prost(uint64, tag = "4")]
    pub turns: u64,
    /// How many players have ever entered. It fills row groups evenly.
    #[prost(uint64, tag = "5")]
    pub entrants: u64,
}

#[derive(Clone, Copy, Message)]
pub(super) struct PlayerRow {
    #[prost(sint64, tag = "1")]
    pub score: i64,
    /// When the score was reached.
    #[prost(uint64, tag = "2")]
    pub turn: u64,
    #[prost(uint64, tag = "3")]
    pub version: u64,
    #[prost(uint32, tag = "4")]
    pub group: u32,
    /// A sum holds what a counter gained from these points up to `version`.
    #[prost(uint64, tag = "5")]
    pub since: u64,
}

impl Rules {
    pub fn period(&self) -> Option<Period> {
        match self.seasons() {
            Seasons::Daily => Some(Period::day(self.reset_hour)),
            Seasons::Weekly => Some(Period::week(self.reset_hour)),
            Seasons::None | Seasons::Named => None,
        }
    }
}

impl Answer {
    pub fn into_result(self) -> Result<Self, Error> {
        self.error.clone().map_or(Ok(self), Err)
    }
}
