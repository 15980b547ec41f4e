//! What is timed: one row for each feature.

use serde_json::{Value, json};

use crate::scenario::wallet::new_id;

/// Each value has it once, so that values can be counted in any interface's output.
pub const MARK: &str = "zebra";

pub const POST: &str = "POST /v1/events";
pub const READ: &str = "GET /v1/topics/{*topic}";
pub const READ_MANY: &str = "POST /v1/reads";
pub const CHANGES: &str = "GET /v1/changes";
pub const TRANSACT: &str = "POST /v1/transactions";
pub const WALLETS: &str = "POST /v1/wallets/ops";
pub const HISTORY: &str = "GET /v1/wallets/{player}/history";
pub const COUNT: &str = "POST /v1/counters/increments";
pub const SCORE: &str = "POST /v1/boards/{board}/scores";
pub const RANKING: &str = "GET /v1/boards/{board}";
pub const GRANT: &str = "POST /v1/grants";
pub const NOTIFY: &str = "POST /v1/notifications";
pub const FRIENDSHIPS: &str = "POST /v1/friendships";
pub const EXPORT: &str = "GET /v1/players/{player}/export";
pub const LOGIN: &str = "POST /v1/login";
pub const ACCOUNT: &str = "POST /v1/accounts";
pub const FRIEND: &str = "POST /v1/friends";
pub const TEAM: &str = "POST /v1/teams";
pub const CHAT: &str = "POST /v1/chat";

pub struct Work {
    pub name: &'static str,
    /// The items in its large input.
    pub large: usize,
    /// Its call on the backend port, on a player's socket, and on the command line.
    pub route: Option<&'static str>,
    pub frame: Option<&'static str>,
    pub command: Option<&'static str>,
    /// Routes and requests that come first, and are not timed.
    pub setup: fn(&Input) -> Vec<(&'static str, Value)>,
    pub requests: fn(&Input) -> Vec<Value>,
    pub proof: Proof,
}

pub struct Input {
    /// New each time, for topics, boards and other players.
    pub name: String,
    /// Whom a backend acts as. A player leaves it empty.
    pub player: String,
    pub items: usize,
}

pub enum Proof {
    /// Any failure is an error.
    Answered,
    /// The replies have this once for each item.
    Replied(&'static str),
    /// The input's topic in this namespace holds each item.
    Stored(&'static str),
}

const PLAIN: Work = Work {
    name: "",
    large: 1000,
    route: None,
    frame: None,
    command: None,
    setup: |_| Vec::new(),
    requests: |_| Vec::new(),
    proof: Proof::Replied(MARK),
};

/// For a call that takes one item, and so is repeated.
const REPEATED: Work = Work { large: 50, proof: Proof::Answered, ..PLAIN };

pub const WORKS: &[Work] = &[
    Work {
        name: "post cells",
        large: 10_000,
        route: Some(POST),
        frame: Some("post"),
        command: Some("post"),
        requests: |it| vec![json!({ "events": it.cells("match") })],
        proof: Proof::Stored("match"),
        ..PLAIN
    },
    Work {
        name: "read cells",
        large: 10_000,
        route: Some(READ),
        frame: Some("read"),
        command: Some("get"),
        setup: Input::full_topic,
        requests: |it| vec![json!({ "topic": it.topic("match"), "limit": it.items })],
        ..PLAIN
    },
    Work {
        name: "subscribe to cells",
        large: 10_000,
        frame: Some("subscribe"),
        command: Some("watch"),
        setup: Input::full_topic,
        requests: |it| vec![json!({ "topic": it.topic("match") })],
        ..PLAIN
    },
    Work {
        name: "read topics",
        large: 100,
        route: Some(READ_MANY),
        frame: Some("readMany"),
        setup: |it| it.many_topics("match"),
        requests: |it| {
            vec![json!({ "reads": it.each(|other| json!({ "topic": format!("match:{other}") })) })]
        },
        ..PLAIN
    },
    Work {
        name: "read changes",
        route: Some(CHANGES),
        command: Some("changes"),
        setup: |it| it.many_topics("feed"),
        requests: |it| vec![json!({ "limit": it.items })],
        ..PLAIN
    },
    Work {
        name: "transact on cells",
        route: Some(TRANSACT),
        frame: Some("transact"),
        requests: |it| vec![json!({ "id": new_id(), "require": [], "events": it.cells("save") })],
        proof: Proof::Stored("save"),
        ..PLAIN
    },
    Work {
        name: "credit wallets",
        route: Some(WALLETS),
        requests: |it| vec![json!({ "ops": it.each(|other| credit(&other)) })],
        proof: Proof::Replied("APPLIED"),
        ..PLAIN
    },
    Work {
        name: "read a wallet's history",
        route: Some(HISTORY),
        command: Some("wallet history"),
        setup: Input::busy_wallet,
        requests: |it| vec![json!({ "player": it.name, "limit": it.items })],
        ..PLAIN
    },
    Work {
        name: "export a player's history",
        route: Some(EXPORT),
        setup: Input::busy_wallet,
        requests: |it| vec![json!({ "player": it.name })],
        ..PLAIN
    },
    Work {
        name: "add to counters",
        route: Some(COUNT),
        requests: |it| vec![json!({ "increments": it.each(|other| click(&other)) })],
        proof: Proof::Replied("APPLIED"),
        ..PLAIN
    },
    Work {
        name: "submit scores",
        route: Some(SCORE),
        requests: |it| vec![it.scores()],
        proof: Proof::Replied("APPLIED"),
        ..PLAIN
    },
    Work {
        name: "read ranks",
        route: Some(RANKING),
        frame: Some("readBoard"),
        setup: |it| vec![(SCORE, it.scores())],
        requests: |it| vec![json!({ "board": it.name, "limit": it.items })],
        proof: Proof::Replied("\"rank\""),
        ..PLAIN
    },
    Work {
        name: "grant to players",
        route: Some(GRANT),
        requests: |it| {
            let grant = |other| json!({ "player": other, "topic": "match:7", "read": true });
            vec![json!({ "grants": it.each(grant) })]
        },
        proof: Proof::Answered,
        ..PLAIN
    },
    Work {
        name: "notify players",
        route: Some(NOTIFY),
        requests: |it| {
            let players = it.each(Value::from);
            vec![json!({ "id": new_id(), "players": players, "kind": "gift", "body": value() })]
        },
        proof: Proof::Answered,
        ..PLAIN
    },
    Work {
        name: "import friendships",
        route: Some(FRIENDSHIPS),
        requests: |it| vec![json!({ "friendships": it.each(|b| json!({ "a": it.name, "b": b })) })],
        proof: Proof::Answered,
        ..PLAIN
    },
    Work {
        name: "sign in, in turn",
        route: Some(LOGIN),
        requests: |it| it.each(|_| json!({ "game": "rocket", "deviceSecret": new_id() })),
        proof: Proof::Replied("\"player\""),
        ..REPEATED
    },
    Work {
        name: "make recovery codes, in turn",
        route: Some(ACCOUNT),
        frame: Some("account"),
        requests: |it| it.each(|_| json!({ "action": "CREATE_CODE", "player": it.player })),
        proof: Proof::Replied("\"code\""),
        ..REPEATED
    },
    Work {
        name: "ask friends, in turn",
        route: Some(FRIEND),
        frame: Some("friend"),
        requests: |it| {
            it.each(|other| json!({ "action": "REQUEST", "player": it.player, "other": other }))
        },
        ..REPEATED
    },
    Work {
        name: "join and leave a team, in turn",
        route: Some(TEAM),
        frame: Some("team"),
        setup: |it| {
            let mut create = it.team("CREATE", &format!("{}-leader", it.name));
            create["open"] = true.into();
            vec![(TEAM, create)]
        },
        requests: |it| {
            let actions = ["JOIN", "LEAVE"].repeat(it.items);
            actions.into_iter().map(|action| it.team(action, &it.player)).collect()
        },
        ..REPEATED
    },
    Work {
        name: "send messages, in turn",
        route: Some(CHAT),
        frame: Some("chat"),
        requests: |it| {
            let (player, to) = (&it.player, format!("{}-pal", it.name));
            it.each(|id| {
                json!({ "action": "SEND", "player": player, "to": to, "id": id, "text": value() })
            })
        },
        proof: Proof::Replied("\"key\""),
        ..REPEATED
    },
    Work {
        name: "count clicks, in turn",
        route: Some(COUNT),
        frame: Some("increment"),
        requests: |it| it.each(|_| json!({ "increments": [click(&it.player)] })),
        ..REPEATED
    },
    Work {
        name: "call the backend, in turn",
        frame: Some("call"),
        requests: |it| it.each(|id| json!({ "name": "shop.buy", "id": id, "body": "sword" })),
        proof: Proof::Replied(MARK),
        ..REPEATED
    },
];

impl Input {
    pub fn topic(&self, namespace: &str) -> String {
        format!("{namespace}:{}", self.name)
    }

    /// Gives each item a name of its own.
    fn each(&self, item: impl Fn(String) -> Value) -> Vec<Value> {
        (0..self.items).map(|nth| item(format!("{}-{nth}", self.name))).collect()
    }

    /// Their keys are in no order.
    fn cells(&self, namespace: &str) -> Vec<Value> {
        let mut keys = Vec::from_iter(0..self.items);
        fastrand::shuffle(&mut keys);
        keys.into_iter().map(|key| event(&self.topic(namespace), key)).collect()
    }

    fn full_topic(&self) -> Vec<(&'static str, Value)> {
        vec![(POST, json!({ "events": self.cells("match") }))]
    }

    fn many_topics(&self, namespace: &str) -> Vec<(&'static str, Value)> {
        let events = self.each(|other| event(&format!("{namespace}:{other}"), 0));
        vec![(POST, json!({ "events": events }))]
    }

    fn busy_wallet(&self) -> Vec<(&'static str, Value)> {
        vec![(WALLETS, json!({ "ops": self.each(|_| credit(&self.name)) }))]
    }

    fn scores(&self) -> Value {
        let score = |other| json!({ "id": new_id(), "player": other, "score": fastrand::i32(..) });
        json!({ "board": self.name, "scores": self.each(score) })
    }

    fn team(&self, action: &str, player: &str) -> Value {
        let game = if player.is_empty() { "" } else { "default" };
        json!({ "action": action, "player": player, "group": self.name, "game": game })
    }
}

/// It needs escaping, and is not ASCII.
fn value() -> String {
    format!("{MARK} \"é\" 王 {:08x}", fastrand::u32(..))
}

fn event(topic: &str, key: usize) -> Value {
    json!({ "topic": topic, "key": key.to_string(), "field": "f", "value": value() })
}

fn credit(player: &str) -> Value {
    let changes = json!([{ "currency": "gold", "amount": "1.25" }]);
    json!({ "id": new_id(), "player": player, "changes": changes, "reason": value() })
}

fn click(player: &str) -> Value {
    json!({ "id": new_id(), "player": player, "counter": "clicks", "amount": 1 })
}
