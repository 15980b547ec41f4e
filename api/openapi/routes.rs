//! Each HTTP call, with the gRPC method whose messages it takes and gives.

pub struct Route {
    /// The method and the path.
    pub call: &'static str,
    pub rpc: &'static str,
    pub summary: &'static str,
    /// Empty if the call has no body. The tests send every example, in this order.
    pub example: &'static str,
}

/// Every method of these must have a route.
pub const SERVICES: [&str; 5] = ["Backend", "Wallets", "Counters", "Boards", "Social"];

#[rustfmt::skip]
pub const ROUTES: &[Route] = &[
    route("POST /v1/events", "Backend.Post", "Post events",
        r#"{"events":[{"topic":"match:7","key":"score","field":"red","value":"1","ttl":"600s"}]}"#),
    route("GET /v1/topics/{topic}", "Backend.Read", "Read a topic", ""),

    route("POST /v1/wallets/ops", "Wallets.Apply", "Apply wallet operations",
        r#"{"ops":[{"id":"order-1","player":"ann","changes":[{"currency":"gold","amount":"20"}]}]}"#),
    route("GET /v1/wallets/{player}", "Wallets.Get", "Read a wallet", ""),
    route("GET /v1/wallets/ops", "Wallets.Get", "Read the wallet of player ops", ""),
    route("GET /v1/wallets/{player}/history", "Wallets.History", "Read wallet history", ""),

    route("POST /v1/counters/increments", "Counters.Add", "Add to counters",
        r#"{"increments":[{"id":"match-7","player":"ann","counter":"xp","amount":"12"}]}"#),
    route("GET /v1/counters/{player}", "Counters.Get", "Read counters", ""),
    route("GET /v1/counters/increments", "Counters.Get", "Read counters of player increments", ""),

    route("POST /v1/boards/{board}/seasons/{season}/open", "Boards.OpenSeason", "Open a season", ""),
    route("POST /v1/boards/{board}/scores", "Boards.Submit", "Submit scores",
        r#"{"scores":[{"id":"match-7","player":"ann","score":"120"}]}"#),
    route("GET /v1/boards/{board}", "Boards.Read", "Read a board", ""),
    route("DELETE /v1/boards/{board}/players/{player}", "Boards.RemovePlayer", "Remove a score", ""),
    route("POST /v1/boards/{board}/seasons/{season}/close", "Boards.CloseSeason", "Close a season", ""),

    route("POST /v1/login", "Social.Login", "Sign in a device",
        r#"{"game":"rocket","deviceSecret":"kW3v8Qz1pR6tYx0aLm4NbQ"}"#),
    route("POST /v1/accounts", "Social.Account", "Manage an account",
        r#"{"action":"CREATE_CODE","player":"ann"}"#),
    route("POST /v1/friends", "Social.Friend", "Manage friends",
        r#"{"action":"REQUEST","player":"ann","other":"cy"}"#),
    route("POST /v1/friendships", "Social.ImportFriendships", "Import friendships",
        r#"{"friendships":[{"a":"ann","b":"bob"}]}"#),
    route("DELETE /v1/friendships/{a}/{b}", "Social.Friend", "End a friendship", ""),
    route("POST /v1/teams", "Social.Team", "Manage a team",
        r#"{"action":"CREATE","player":"ann","game":"rocket","id":"t-1","size":4}"#),
    route("POST /v1/rooms", "Social.Room", "Manage a room",
        r#"{"action":"CREATE","group":"clan-7"}"#),
    route("POST /v1/chat", "Social.Chat", "Manage messages",
        r#"{"action":"SEND","room":"clan-7","id":"m-1","text":"Welcome"}"#),
    route("POST /v1/notifications", "Social.Notify", "Notify players",
        r#"{"id":"n-1","players":["ann"],"kind":"gift","body":"100 gems"}"#),
    route("POST /v1/dismissals", "Social.Dismiss", "Dismiss notifications",
        r#"{"player":"ann","keys":["promotion:spring"]}"#),
    route("POST /v1/promotions", "Social.Promote", "Plan a promotion",
        r#"{"id":"spring","game":"rocket","body":"50% off","endsAt":"4102444800000000"}"#),
    route("DELETE /v1/promotions/{id}", "Social.CancelPromotion", "Cancel a promotion", ""),
    route("DELETE /v1/players/{player}", "Social.Erase", "Erase a player", ""),
];

pub fn example_in_path(parameter: &str) -> &str {
    match parameter {
        "topic" => "match:7",
        "board" => "arena",
        "season" | "id" => "spring",
        "b" => "bob",
        _ => "ann",
    }
}

const fn route(
    call: &'static str,
    rpc: &'static str,
    summary: &'static str,
    example: &'static str,
) -> Route {
    Route { call, rpc, summary, example }
}
