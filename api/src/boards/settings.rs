//! How each board is configured.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tidings_proto::{micros, namespace};

use super::messages::{Mode, Order, Rules, Seasons};
use crate::{Features, WalletSettings, days::check_reset_hour};

/// The most players that a board's topic may hold.
const TOP_PLAYERS: u32 = 1000;

/// The most decimal places of a currency that feeds a board. They leave room for a trillion.
const FED_PLACES: u32 = 6;

/// By board, or by the text before a board's first `:`. Other boards have the defaults.
pub type Boards = BTreeMap<String, BoardSettings>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BoardSettings {
    pub mode: Mode,
    pub order: Order,
    pub seasons: Seasons,
    /// When a daily or weekly season begins, in UTC.
    pub reset_hour: u32,
    /// How many of the best players the board's topic holds.
    pub top: u32,
    /// The least time between two updates of that topic.
    #[serde(with = "humantime_serde")]
    pub publish_interval: Duration,
    pub feed: Option<Feed>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    Currency(String),
    Counter(String),
}

impl Default for BoardSettings {
    fn default() -> Self {
        Self {
            mode: Mode::Best,
            order: Order::Highest,
            seasons: Seasons::None,
            reset_hour: 0,
            top: 100,
            publish_interval: Duration::from_secs(1),
            feed: None,
        }
    }
}

impl BoardSettings {
    pub fn check(&self, wallets: &WalletSettings) -> Result<(), String> {
        if self.top > TOP_PLAYERS {
            Err(format!("top must be at most {TOP_PLAYERS}"))
        } else if self.publish_interval > Duration::from_secs(30) {
            Err("publish_interval must be at most 30s".into())
        } else if self.places(wallets) > FED_PLACES {
            Err(format!("feed.currency must have at most {FED_PLACES} places, to fit a score"))
        } else {
            check_reset_hour(self.reset_hour)
        }
    }

    fn places(&self, wallets: &WalletSettings) -> u32 {
        if let Some(Feed::Currency(currency)) = &self.feed {
            wallets.places_of(currency)
        } else {
            0
        }
    }

    fn rules(&self, wallets: &WalletSettings) -> Rules {
        Rules {
            places: self.places(wallets),
            mode: self.mode.into(),
            order: self.order.into(),
            seasons: self.seasons.into(),
            reset_hour: self.reset_hour,
            top: self.top,
            publish_interval: micros(self.publish_interval),
        }
    }
}

pub(super) fn rules_of(Features { boards, wallets, .. }: &Features, board: &str) -> Rules {
    let settings = boards.get(board).or_else(|| boards.get(namespace(board)));
    settings.unwrap_or(&BoardSettings::default()).rules(wallets)
}
