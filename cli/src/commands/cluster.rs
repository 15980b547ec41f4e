//! `tidings cluster`

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use tidings_client::{Backend, ClusterStatus, RouterState, RouterStatus};
use tokio::time::{sleep, timeout};

use super::BackendFlags;
use crate::{
    config::Config,
    output::{print, print_json, printable},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A live router has obeyed by now, so a longer wait is explained.
const USUAL_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    backend: BackendFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the routers, their leases, versions and load
    Status,
    /// Move a router's topics to the others and wait for that. Restart it to put it back to work
    Drain { router: String },
    /// Drain a router, take it off the list and wait for that. A `tidings router` then exits
    Remove { router: String },
}

pub async fn run(cluster: Cluster, config: &Config) -> Result<()> {
    let backend = cluster.backend.connect(config)?;
    // Long enough for a dead router to be timed out.
    let patience = 6 * config.cluster.lease;
    let status = match &cluster.action {
        Action::Status => backend.cluster_status().await?,
        Action::Drain { router } => {
            let ordered = backend.drain_router(router).await?;
            let is_done = |found: Option<&RouterStatus>| {
                found.is_none_or(|found| found.state() == RouterState::Drained)
            };
            wait(&backend, ordered, router, is_done, patience).await?
        }
        Action::Remove { router } => {
            let ordered = backend.remove_router(router).await?;
            wait(&backend, ordered, router, |found| found.is_none(), patience).await?
        }
    };
    if cluster.backend.json { print_json(&status) } else { show(&status) }
}

async fn wait(
    backend: &Backend,
    ordered: ClusterStatus,
    name: &str,
    is_done: impl Fn(Option<&RouterStatus>) -> bool,
    patience: Duration,
) -> Result<ClusterStatus> {
    let poll = async {
        loop {
            // The router that answers may itself be the one leaving, so errors are waited out.
            if let Ok(status) = backend.cluster_status().await
                && status.version >= ordered.version
                && is_done(status.routers.iter().find(|router| router.name == name))
            {
                return status;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let mut poll = pin!(poll);
    if let Ok(status) = timeout(USUAL_WAIT, &mut poll).await {
        return Ok(status);
    }
    eprintln!("Waiting for {}. If it is down, the others must time it out.", printable(name));
    let late =
        || format!("{name} has the order but has not finished; see `tidings cluster status`");
    timeout(patience, poll).await.ok().with_context(late)
}

fn show(status: &ClusterStatus) -> Result<()> {
    let header =
        ["ROUTER", "ADDRESS", "STATE", "LEASE", "LIST", "RELEASE", "LINKS", "TOPICS", "WRITES/S"];
    let rows: Vec<_> =
        std::iter::once(header.map(String::from)).chain(status.routers.iter().map(row)).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    print(format_args!("Router list version {}", status.version))?;
    for row in &rows {
        let padded =
            row.iter().enumerate().map(|(column, text)| format!("{text:0$}", width(column)));
        print(padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

fn row(router: &RouterStatus) -> [String; 9] {
    let report = router.report.clone().unwrap_or_default();
    // A dead router's last report would pass for its present load.
    let load = |figure: u32| if router.lease_ms == 0 { "-".into() } else { figure.to_string() };
    [
        printable(&router.name).into(),
        printable(&router.address).into(),
        router.state().as_str_name().to_lowercase(),
        if router.lease_ms == 0 {
            "expired".into()
        } else {
            format!("{:.1}s", f64::from(router.lease_ms) / 1e3)
        },
        report.version.to_string(),
        printable(&report.release).into(),
        load(report.links),
        load(report.topics),
        load(report.write_rate),
    ]
}
