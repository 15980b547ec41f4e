//! Events and views as JSON.

use serde_json::{Value, json};
use tidings_client::{Client, ClientEvent, Error, Message, TopicCopy};

use crate::text;

pub fn event(event: ClientEvent) -> Value {
    let (name, mut fields) = match event {
        ClientEvent::Connected { player } => ("connected", json!({ "player": player })),
        ClientEvent::Disconnected { reason } => ("disconnected", json!(reason)),
        ClientEvent::Failed(reason) => ("failed", json!(reason)),
        ClientEvent::Loaded(loaded) => ("loaded", copy(&loaded)),
        ClientEvent::Changed(changes) => (
            "changed",
            json!({
                "topic": changes.topic, "set": changes.set, "removed": changes.removed,
                "slidOut": changes.slid_out, "deletedBelow": changes.deleted_below,
                "more": changes.more,
            }),
        ),
        ClientEvent::Hole(hole) => {
            ("hole", json!({ "topic": hole.topic, "after": hole.after, "before": hole.before }))
        }
        ClientEvent::Stale { topic } => ("stale", json!({ "topic": topic })),
        ClientEvent::Fresh { topic } => ("fresh", json!({ "topic": topic })),
        ClientEvent::Ended { topic, reason } => {
            ("ended", json!({ "topic": topic, "code": reason.code() }))
        }
        ClientEvent::Lagged => ("lagged", json!({})),
    };
    fields["event"] = name.into();
    fields
}

pub fn view(client: &Client, name: &str, args: &Value) -> Result<Value, Error> {
    Ok(match name {
        "topic" => json!(client.topic(text(args, "topic")).map(|held| {
            let mut shown = copy(&held);
            shown["fresh"] = client.is_fresh(held.topic()).into();
            shown
        })),
        "friends" => (client.friends().into_iter())
            .map(|(other, relation)| (other, format!("{relation:?}").to_lowercase()))
            .collect(),
        "presence" => json!(client.presence(text(args, "player")).map(|it| {
            let last_seen = it.last_seen.map(|at| at.to_string());
            json!({ "online": it.online, "games": it.games, "lastSeen": last_seen })
        })),
        "conversations" => (client.conversations().into_iter())
            .map(|it| json!({ "room": it.room, "with": it.with, "read": it.read }))
            .collect(),
        "messages" => messages(client.messages(text(args, "room"))),
        "myTeam" => json!(client.my_team().map(|team| {
            let members: Value = (team.members.into_iter())
                .map(|(id, it)| (id, json!({ "leader": it.leader, "ready": it.ready })))
                .collect();
            json!({
                "id": team.id, "name": team.name, "size": team.size, "open": team.open,
                "members": members,
            })
        })),
        "inbox" => (client.inbox().into_iter())
            .map(|it| {
                json!({
                    "key": it.key, "kind": it.kind, "body": it.body, "group": it.group,
                    "from": it.from,
                })
            })
            .collect(),
        "balances" => json!(client.balances()),
        "counters" => client.counters().iter().map(|it| (&it.name, json!(it))).collect(),
        "top" => json!(client.top(text(args, "board"))),
        _ => return Err(Error::invalid(format!("the puppet cannot {name}"))),
    })
}

pub fn messages(messages: Vec<Message>) -> Value {
    let show = |Message { key, author, text, edited }| {
        json!({
            "key": key, "author": author, "text": text, "edited": edited,
        })
    };
    messages.into_iter().map(show).collect()
}

fn copy(copy: &TopicCopy) -> Value {
    let mut cells = json!({});
    for cell in copy.cells() {
        cells[&cell.key][&cell.field] = cell.value().into();
    }
    json!({ "topic": copy.topic(), "cells": cells, "windowStart": copy.window_start() })
}
