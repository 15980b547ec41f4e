//! `tidings get`

use std::num::NonZeroU32;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use tidings_proto::{Page, ReadRequest};

use super::BackendFlags;
use crate::{
    config::Config,
    output::{describe, print_all, print_json, printable},
};

#[derive(clap::Args)]
pub struct Get {
    topic: String,
    /// Only this key
    #[arg(long, conflicts_with = "prefix", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Only the keys that begin with this
    #[arg(long)]
    prefix: Option<String>,
    /// Stop after this many keys
    #[arg(long, value_name = "KEYS")]
    limit: Option<NonZeroU32>,
    /// Greatest keys first
    #[arg(long)]
    descending: bool,
    /// Begin just past this key
    #[arg(long, value_name = "KEY")]
    start_after: Option<String>,
    #[command(flatten)]
    backend: BackendFlags,
}

pub async fn run(get: Get, config: &Config) -> Result<()> {
    let backend = get.backend.connect(config)?;
    let is_narrowed = get.key.is_some() || get.prefix.is_some();
    let mut request = ReadRequest {
        topic: get.topic.clone(),
        key: get.key.unwrap_or_default(),
        prefix: get.prefix.unwrap_or_default(),
        descending: get.descending,
        start_after: get.start_after.unwrap_or_default(),
        limit: get.limit.map_or(u32::MAX, NonZeroU32::get),
        ..ReadRequest::default()
    };
    // JSON is one document, in the shape of the HTTP reply, so it is gathered first.
    let mut gathered = Page::default();
    let mut last_key = None;
    let mut keys_left = request.limit;
    loop {
        let Page { mut cells, mut next } = backend.read(request.clone()).await?;
        for (place, cell) in cells.iter().enumerate() {
            if last_key.as_ref() != Some(&cell.key) {
                let Some(left) = keys_left.checked_sub(1) else {
                    cells.truncate(place);
                    next = None;
                    break;
                };
                (keys_left, last_key) = (left, Some(cell.key.clone()));
            }
        }
        if get.backend.json {
            gathered.cells.extend(cells);
        } else {
            print_all(cells.iter().map(describe))?;
        }
        let Some(next) = next else { break };
        // One more, as the page may have ended inside a key.
        (request.cursor, request.limit) = (next, keys_left.saturating_add(1));
    }
    if get.backend.json {
        print_json(&gathered)?;
    } else if last_key.is_none() {
        let lack = if is_narrowed { "no such key" } else { "no cells" };
        eprintln!("{} has {lack}", printable(&get.topic));
    }
    Ok(())
}
