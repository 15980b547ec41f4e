//! The built-in topics as types. Each view reads the local copies, and is empty until they load.

use std::{collections::BTreeMap, str::FromStr};

use tidings_proto::{BoardEntry, Counter};

use super::{Client, TopicCopy};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    /// The player has asked them.
    Outgoing,
    /// They have asked the player.
    Incoming,
    Friend,
    Blocked,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Presence {
    pub online: bool,
    /// The games that they are in, each with their devices.
    pub games: BTreeMap<String, Vec<String>>,
    /// While offline: when they left, in microseconds since 1970.
    pub last_seen: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Team {
    pub id: String,
    pub name: String,
    pub size: u32,
    pub open: bool,
    pub members: BTreeMap<String, Teammate>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Teammate {
    pub leader: bool,
    pub ready: bool,
}

/// A notification, an invitation or a personal promotion.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    /// For [`Client::dismiss`].
    pub key: String,
    pub kind: String,
    pub body: String,
    /// Of an invitation: the team or room, its name, and who sent it.
    pub group: Option<String>,
    pub name: Option<String>,
    pub from: Option<String>,
}

impl Client {
    /// `None` until the server has admitted the player.
    pub fn player(&self) -> Option<String> {
        self.0.shared.session.lock().player().map(String::from)
    }

    pub fn friends(&self) -> BTreeMap<String, Relation> {
        rows(self.own("friends"), |copy, other| Some((other.into(), relation(copy, other)?)))
    }

    /// Of the player, a friend or a teammate.
    pub fn presence(&self, player: &str) -> Option<Presence> {
        let copy = self.topic(&format!("player:{player}"))?;
        let games = copy.fields("status").filter_map(|cell| {
            let devices = cell.value().split(',').map(String::from).collect();
            Some((cell.field.strip_prefix("game:")?.into(), devices))
        });
        Some(Presence {
            online: copy.parse("status", "online").unwrap_or(false),
            games: games.collect(),
            last_seen: copy.parse("status", "lastSeen"),
        })
    }

    /// The player's team in this game.
    pub fn my_team(&self) -> Option<Team> {
        // The account lists every game's team, but only this game's is followed.
        let account = self.own("account")?;
        let (id, copy) =
            account.keys().find_map(|key| Some((key.strip_prefix("team:")?, self.topic(key)?)))?;
        let member = |copy: &TopicCopy, key: &str| {
            let leader = copy.value(key, "role") == Some("leader");
            let ready = copy.parse(key, "ready").unwrap_or(false);
            Some((key.strip_prefix("member:")?.into(), Teammate { leader, ready }))
        };
        Some(Team {
            id: id.into(),
            name: copy.parse("info", "name").unwrap_or_default(),
            size: copy.parse("info", "size")?,
            open: copy.parse("info", "open").unwrap_or(false),
            members: rows(Some(copy), member),
        })
    }

    /// By key, which puts notifications in the order sent.
    pub fn inbox(&self) -> Vec<Notice> {
        rows(self.own("inbox"), |copy, key| {
            Some(Notice {
                key: key.into(),
                kind: copy.parse(key, "kind")?,
                body: copy.parse(key, "body").unwrap_or_default(),
                group: copy.parse(key, "group"),
                name: copy.parse(key, "name"),
                from: copy.parse(key, "from"),
            })
        })
    }

    /// Each currency's amount, as text since it may have 36 digits.
    pub fn balances(&self) -> BTreeMap<String, String> {
        rows(self.own("wallet"), |copy, key| Some((key.into(), copy.parse(key, "balance")?)))
    }

    /// Without an `allowance`, a counter has no daily limit or all of it left.
    pub fn counters(&self) -> Vec<Counter> {
        rows(self.own("counter"), |copy, name| {
            Some(Counter {
                name: name.into(),
                points: copy.parse(name, "points")?,
                level: copy.parse(name, "level").unwrap_or(0),
                allowance: copy.parse(name, "allowance"),
                resets_at: copy.cell(name, "allowance").and_then(|cell| cell.expires_at),
            })
        })
    }

    /// Best first. Subscribe to `board:NAME` beforehand.
    pub fn top(&self, board: &str) -> Vec<BoardEntry> {
        let mut entries: Vec<_> = rows(self.topic(&format!("board:{board}")), |copy, player| {
            let (rank, score) = (copy.parse(player, "rank")?, copy.parse(player, "score")?);
            Some(BoardEntry { rank, player: player.into(), score })
        });
        entries.sort_by_key(|entry| entry.rank);
        entries
    }

    pub(super) fn own(&self, namespace: &str) -> Option<TopicCopy> {
        self.topic(&format!("{namespace}:{}", self.player()?))
    }
}

impl TopicCopy {
    /// `None` if the cell is missing or holds something else.
    pub fn parse<T: FromStr>(&self, key: &str, field: &str) -> Option<T> {
        self.value(key, field)?.parse().ok()
    }
}

pub(super) fn relation(friends: &TopicCopy, other: &str) -> Option<Relation> {
    match friends.value(other, "state")? {
        "outgoing" => Some(Relation::Outgoing),
        "incoming" => Some(Relation::Incoming),
        "friend" => Some(Relation::Friend),
        "blocked" => Some(Relation::Blocked),
        _ => None,
    }
}

/// One item for each key that `read` understands.
pub(super) fn rows<T, All: FromIterator<T>>(
    copy: Option<TopicCopy>,
    read: impl Fn(&TopicCopy, &str) -> Option<T>,
) -> All {
    copy.iter().flat_map(|copy| copy.keys().filter_map(|key| read(copy, key))).collect()
}
