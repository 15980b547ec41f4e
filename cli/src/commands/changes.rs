//! `tidings changes`

use std::num::NonZeroU32;

use anyhow::Result;
use tidings_client::{Backend, ChangesPage, ChangesRequest};

use super::BackendFlags;
use crate::{
    config::Config,
    output::{describe, print_all, print_json, printable},
};

#[derive(clap::Args)]
pub struct Changes {
    /// Go on from where an earlier run ended [default: the oldest change that is kept]
    #[arg(long)]
    cursor: Option<String>,
    /// Keep waiting for changes, through outages too
    #[arg(long)]
    follow: bool,
    /// Stop after this many changes
    #[arg(long, value_name = "CHANGES")]
    limit: Option<NonZeroU32>,
    /// Which share of the topics to print, from 0
    #[arg(long, requires = "parts")]
    part: Option<u32>,
    /// How many shares there are
    #[arg(long, requires = "part")]
    parts: Option<NonZeroU32>,
    #[command(flatten)]
    backend: BackendFlags,
}

pub async fn run(changes: Changes, config: &Config) -> Result<()> {
    let backend = changes.backend.connect(config)?;
    let mut request = ChangesRequest {
        cursor: changes.cursor.clone().unwrap_or_default(),
        limit: changes.limit.map_or(0, NonZeroU32::get),
        part: changes.part.unwrap_or(0),
        parts: changes.parts.map_or(0, NonZeroU32::get),
        wait: None,
    };
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => {}
        result = print_pages(&backend, &changes, &mut request) => result?,
    }
    if !changes.backend.json && !request.cursor.is_empty() {
        eprintln!("go on with --cursor {}", printable(&request.cursor));
    }
    Ok(())
}

/// Keeps `request` at what is yet to be printed.
async fn print_pages(
    backend: &Backend,
    changes: &Changes,
    request: &mut ChangesRequest,
) -> Result<()> {
    // Tried once, so that a wrong address is an error and not an endless wait.
    let mut page = backend.changes(request.clone()).await?;
    loop {
        print_page(&page, changes.backend.json)?;
        request.cursor.clone_from(&page.next);
        if changes.limit.is_some() {
            request.limit = request.limit.saturating_sub(page.changes.len() as u32);
            if request.limit == 0 {
                return Ok(());
            }
        }
        page = if changes.follow {
            backend.follow_changes(request.clone()).next().await?
        } else if page.more() {
            backend.changes(request.clone()).await?
        } else {
            return Ok(());
        };
    }
}

fn print_page(page: &ChangesPage, json: bool) -> Result<()> {
    if json {
        return print_json(page);
    }
    print_all(page.changes.iter().flat_map(|change| {
        change.cells.iter().map(|cell| format!("{}  {}", printable(&change.topic), describe(cell)))
    }))
}
