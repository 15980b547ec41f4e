//! The action that each call needs.

use axum::http::Method;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Read,
    Post,
    Wallets,
    Counters,
    Boards,
    Accounts,
    Friends,
    Chat,
    Teams,
    Notify,
    Monitor,
    /// In a key: each of the others. For a call: each of them, on every topic.
    All,
}

impl Action {
    /// `route` is the pattern that `path` matched. Before a call is listed here, its handlers must
    /// admit their requests; until then it needs every right.
    pub fn of(method: &Method, route: &str, path: &str) -> Self {
        match path.strip_prefix("/tidings.v1.") {
            Some(call) => Self::of_grpc(call),
            None => Self::of_http(method.as_str(), route),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Post => "post",
            Self::Wallets => "wallets",
            Self::Counters => "counters",
            Self::Boards => "boards",
            Self::Accounts => "accounts",
            Self::Friends => "friends",
            Self::Chat => "chat",
            Self::Teams => "teams",
            Self::Notify => "notify",
            Self::Monitor => "monitor",
            Self::All => "all",
        }
    }

    fn of_http(method: &str, route: &str) -> Self {
        match (method, route) {
            (
                "GET",
                "/v1/topics/{*topic}"
                | "/v1/wallets/ops"
                | "/v1/wallets/{player}"
                | "/v1/wallets/{player}/history"
                | "/v1/counters/increments"
                | "/v1/counters/{player}"
                | "/v1/boards/{board}",
            ) => Self::Read,
            ("GET", "/metrics" | "/v1/cluster") => Self::Monitor,
            ("POST", "/v1/events") => Self::Post,
            ("POST", "/v1/wallets/ops") => Self::Wallets,
            ("POST", "/v1/counters/increments") => Self::Counters,
            (
                "POST",
                "/v1/boards/{board}/scores"
                | "/v1/boards/{board}/seasons/{season}/open"
                | "/v1/boards/{board}/seasons/{season}/close",
            )
            | ("DELETE", "/v1/boards/{board}/players/{player}") => Self::Boards,
            ("POST", "/v1/accounts" | "/v1/login") => Self::Accounts,
            ("POST", "/v1/friends" | "/v1/friendships") | ("DELETE", "/v1/friendships/{a}/{b}") => {
                Self::Friends
            }
            ("POST", "/v1/chat" | "/v1/rooms") => Self::Chat,
            ("POST", "/v1/teams") => Self::Teams,
            ("POST", "/v1/notifications" | "/v1/dismissals" | "/v1/promotions")
            | ("DELETE", "/v1/promotions/{id}") => Self::Notify,
            _ => Self::All,
        }
    }

    fn of_grpc(call: &str) -> Self {
        match call {
            "Backend/Read" | "Wallets/Get" | "Wallets/History" | "Counters/Get" | "Boards/Read" => {
                Self::Read
            }
            "Cluster/Status" => Self::Monitor,
            "Backend/Post" => Self::Post,
            "Wallets/Apply" => Self::Wallets,
            "Counters/Add" => Self::Counters,
            "Boards/Submit"
            | "Boards/RemovePlayer"
            | "Boards/OpenSeason"
            | "Boards/CloseSeason" => Self::Boards,
            "Social/Account" | "Social/Login" => Self::Accounts,
            "Social/Friend" | "Social/ImportFriendships" => Self::Friends,
            "Social/Chat" | "Social/Room" => Self::Chat,
            "Social/Team" => Self::Teams,
            "Social/Notify" | "Social/Dismiss" | "Social/Promote" | "Social/CancelPromotion" => {
                Self::Notify
            }
            _ => Self::All,
        }
    }
}
