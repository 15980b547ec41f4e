//! `tidings watch`

use std::{convert::Infallible, future::ready, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use serde_json::json;
use tidings_api::Claims;
use tidings_client::{
    Changes, Client, ClientEvent, ClientOptions, Events, Tokens, TopicCopy, Transport,
};

use super::{token, url};
use crate::{
    config::{Config, DEFAULT_LISTEN},
    data_folder::DataFolder,
    output::{count, describe, print, print_all, print_json, printable},
};

const TOKEN_LIFE: Duration = Duration::from_secs(60 * 60);

#[derive(clap::Args)]
pub struct Watch {
    /// Each by its whole name; topics have no wildcards
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// The server's client port [default: that of the server on the data folder, else 127.0.0.1:7700]
    #[arg(long, value_name = "HOST:PORT", alias = "listen")]
    proxy: Option<String>,
    /// Watch with this player's token, instead of one made from the token secret
    #[arg(long, env = "TIDINGS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print one JSON object for each snapshot, update or notice
    #[arg(long)]
    json: bool,
}

pub async fn run(watch: Watch, config: &Config) -> Result<()> {
    let address = match watch.proxy.or(config.listen.clone()) {
        Some(address) => address,
        None => DataFolder(&config.data)
            .addresses()?
            .map_or(DEFAULT_LISTEN.into(), |found| found.listen),
    };
    let tokens = match watch.token {
        Some(token) => Tokens::fixed(token),
        None => own_tokens(config, watch.topics.clone())?,
    };
    let transport = Transport::WebSocket;
    let trust = config.tls_files().trust()?;
    let options = ClientOptions { bare: true, transport, trust, ..ClientOptions::default() };
    let (client, events) = Client::connect_with(&url("ws", &address, config), tokens, options)?;
    let subscribe = async |topic| {
        client.subscribe(topic).await.with_context(|| format!("cannot watch {topic}"))
    };
    let subscriptions = try_join_all(watch.topics.iter().map(String::as_str).map(subscribe));
    tokio::try_join!(subscriptions, show(events, watch.json))?;
    Ok(())
}

fn own_tokens(config: &Config, read: Vec<String>) -> Result<Tokens> {
    let signer = token::signer(config)?;
    Ok(Tokens::source(move || {
        let exp = token::expiry_in(TOKEN_LIFE);
        let claims =
            Claims { sub: "tidings-watch".into(), exp, read: read.clone(), ..Claims::default() };
        ready(Ok::<_, Infallible>(signer.sign(&claims)))
    }))
}

async fn show(mut events: Events, json: bool) -> Result<()> {
    let mut has_connected = false;
    while let Some(event) = events.next().await {
        match event {
            ClientEvent::Connected { .. } => has_connected = true,
            ClientEvent::Disconnected { reason } if !has_connected => bail!(reason),
            ClientEvent::Disconnected { reason } => {
                eprintln!("{}; reconnecting", printable(&reason.message))
            }
            ClientEvent::Loaded(copy) => show_snapshot(&copy, json)?,
            ClientEvent::Changed(changes) => show_update(&changes, json)?,
            ClientEvent::Stale { topic } => show_notice("stale", &topic, json)?,
            ClientEvent::Fresh { topic } => show_notice("fresh", &topic, json)?,
            ClientEvent::Hole(hole) => show_notice("skipped", &hole.topic, json)?,
            ClientEvent::Lagged => eprintln!("output fell behind; skipping ahead"),
            ClientEvent::Ended { topic, reason } => {
                bail!("the server stopped sending {topic}: {reason}")
            }
            ClientEvent::Failed(reason) => bail!(reason),
        }
    }
    Ok(())
}

fn show_snapshot(copy: &TopicCopy, json: bool) -> Result<()> {
    let cells: Vec<_> = copy.cells().collect();
    let more = copy.window_start().is_some();
    if json {
        return print_json(
            &json!({ "snapshot": { "topic": copy.topic(), "cells": cells, "more": more } }),
        );
    }
    let topic = printable(copy.topic());
    let older = if more { ", and older keys" } else { "" };
    print(format_args!("{topic}  ({}{older})", count(cells.len() as u64, "cell")))?;
    print_all(cells.iter().map(|cell| format!("{topic}  {}", describe(cell))))
}

fn show_update(changes: &Changes, json: bool) -> Result<()> {
    let Changes { topic, deleted_below, removed, set, slid_out, .. } = changes;
    let cells: Vec<_> = deleted_below.iter().chain(removed).chain(set).collect();
    if json {
        return print_json(
            &json!({ "update": { "topic": topic, "cells": cells, "slidOut": slid_out } }),
        );
    }
    print_all(cells.iter().map(|cell| format!("{}  {}", printable(topic), describe(cell))))
}

fn show_notice(notice: &str, topic: &str, json: bool) -> Result<()> {
    if json {
        return print_json(&json!({ notice: { "topic": topic } }));
    }
    print(format_args!("{}  ({notice})", printable(topic)))
}
