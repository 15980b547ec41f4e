//! The keys and token secrets of a process, and following their file as it changes.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Error, Result};
use tidings_api::{Api, Keys};
use tidings_metrics::METRICS;

use super::Role;
use crate::{
    config::{Config, Secret},
    data_folder::DataFolder,
    keys_file::{KeysFile, STRONG_SECRET_BYTES},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Credentials {
    pub keys: Keys,
    /// Empty in a process that neither takes nor issues tokens.
    pub token_secrets: Vec<String>,
}

impl Credentials {
    pub fn new(role: Role, config: &Config, file: &KeysFile) -> Result<Self> {
        // Other roles need a key only for /metrics, and the file's keys may be all that are wanted.
        let (folder, is_needed) = (DataFolder(&config.data), role.includes(Role::Api));
        let is_given =
            Secret::ApiKey.read()?.is_some() || folder.secret_file(Secret::ApiKey).exists();
        let master = (is_given || (is_needed && file.keys.is_empty()))
            .then(|| folder.secret(Secret::ApiKey))
            .transpose()?;
        let keys = Keys::new(master.as_deref(), &file.keys).map_err(Error::msg)?;

        let issues_tokens = role.includes(Role::Api) && !config.social.games.is_empty();
        let has_tokens = role.includes(Role::Proxy) || issues_tokens;
        let token_secrets = if has_tokens { file.token_secrets(config)? } else { Vec::new() };
        if token_secrets.iter().any(|secret| secret.len() < STRONG_SECRET_BYTES) {
            tracing::warn!(
                "the token secret is short enough to guess; use {STRONG_SECRET_BYTES} random bytes"
            );
        }
        Ok(Self { keys, token_secrets })
    }
}

/// Polls, which works through renames, links and network disks alike. It never returns if there is
/// a file.
pub(super) async fn follow(role: Role, config: Config, keys: Arc<Keys>, api: Option<Arc<Api>>) {
    let Some(path) = &config.keys_file else { return };
    let adopt = |text: &str| -> Result<()> {
        let new = Credentials::new(role, &config, &KeysFile::parse(text, path)?)?;
        api.iter().try_for_each(|api| api.set_token_secrets(&new.token_secrets))?;
        keys.replace(new.keys);
        Ok(())
    };
    let (mut seen, mut in_force, mut fault) = (None, None, None);
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let result = match read(path).await {
            Ok(text) if fault.is_none() && in_force.as_ref() == Some(&text) => continue,
            // Only what two reads agree on is taken, lest it be half written.
            Ok(text) if seen.replace(text.clone()).as_ref() != Some(&text) => continue,
            Ok(text) => adopt(&text).map(|()| in_force = Some(text)),
            Err(error) => Err(error),
        };
        METRICS.keys_file_bad.set(result.is_err().into());
        let known = std::mem::replace(&mut fault, result.err().map(|error| format!("{error:#}")));
        match &fault {
            None => tracing::info!("the keys in {} are in force", path.display()),
            Some(_) if known == fault => {}
            Some(fault) => tracing::error!("the earlier keys stay in force: {fault}"),
        }
    }
}

async fn read(path: &Path) -> Result<String> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || KeysFile::read(&path)).await?
}
