//! The topics that each request names.
//!
//! Where the server makes the id, as for a direct conversation, the key must cover the start that
//! all such ids share.

use tidings_proto::{
    AccountCommand, BoardPlayer, ChatCommand, CountersRequest, Dismissal, Error, FriendCommand,
    Friendships, GroupCommand, Increments, LoginRequest, Notification, PostRequest, Promotion,
    PromotionName, RankingRequest, ReadRequest, Scores, SeasonName, WalletHistoryRequest,
    WalletOps, WalletRequest,
};

use super::{Action, Pass};
use crate::{chat::DIRECT_PREFIX, groups::MADE_PREFIX};

pub(crate) trait Scoped {
    fn check_topics(&self, pass: &Pass) -> Result<(), Error>;
}

/// Each request, with one or more of: a prefix, and the ids that it goes before.
macro_rules! scopes {
    (|$it:ident, $pass:ident| $($request:ty => $($prefix:expr, $ids:expr),+;)*) => {$(
        impl Scoped for $request {
            fn check_topics(&self, $pass: &Pass) -> Result<(), Error> {
                #[allow(unused_variables, reason = "one request names nothing")]
                let $it = self;
                $(for id in $ids {
                    $pass.check($prefix, id)?;
                })+
                Ok(())
            }
        }
    )*};
}

scopes! { |it, pass|
    PostRequest => "", it.events.iter().map(|event| &event.topic);
    ReadRequest => "", [&it.topic];
    WalletOps => "wallet:", it.ops.iter().map(|op| &op.player);
    WalletRequest => "wallet:", [&it.player];
    WalletHistoryRequest => "wallet:", [&it.player];
    Increments => "counter:", it.increments.iter().map(|increment| &increment.player);
    CountersRequest => "counter:", [&it.player];
    Scores => "board:", [&it.board];
    RankingRequest => "board:", [&it.board];
    BoardPlayer => "board:", [&it.board];
    SeasonName => "board:", [&it.board];
    AccountCommand => "account:", [&it.player];
    // Any account may be the one that is signed in to.
    LoginRequest => "account:", [""];
    FriendCommand => "friends:", [&it.player, &it.other];
    Friendships => "friends:", it.friendships.iter().flat_map(|pair| [&pair.a, &pair.b]);
    GroupCommand =>
        if pass.action == Action::Teams { "team:" } else { "chat:" },
        [if it.group.is_empty() { MADE_PREFIX } else { &it.group }];
    ChatCommand => "chat:", [if it.to.is_empty() { &it.room } else { DIRECT_PREFIX }];
    Dismissal => "inbox:", [&it.player];
    Notification => "inbox:", &it.players;
    // Its id too, since it replaces whichever promotion has that.
    Promotion =>
        "promotions:", [&it.id],
        "promotions:", Some(&it.game).into_iter().filter(|game| !game.is_empty()),
        "inbox:", &it.players;
    PromotionName => "promotions:", [&it.id];
}
