//! `tidings config` and `tidings completions`

use std::net::ToSocketAddrs;

use anyhow::{Context, Error, Result, ensure};
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use tidings_api::Keys;
use tidings_store::CqlConfig;
use tidings_tls::Tls;

use crate::{
    args::Args,
    config::{Config, SAMPLE, Secret},
    keys_file::KeysFile,
    output::{count, print},
};

#[derive(Subcommand)]
pub enum Configure {
    /// Check the settings, the environment and the files that they name, and start nothing
    Check,
    /// Print a commented file of settings to start from
    Sample,
}

pub fn run(command: Configure, config: &Config) -> Result<()> {
    match command {
        Configure::Check => check(config),
        Configure::Sample => print(SAMPLE.trim_end()),
    }
}

pub fn complete(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "tidings", &mut script);
    print(String::from_utf8(script)?.trim_end())
}

/// Loading the settings has checked their own values.
fn check(config: &Config) -> Result<()> {
    let Config { listen, api_listen, link_listen, store, .. } = config;
    for (name, address) in
        [("listen", listen), ("api_listen", api_listen), ("link_listen", link_listen)]
    {
        let found = address.as_deref().map(ToSocketAddrs::to_socket_addrs).transpose();
        let found = found.with_context(|| format!("{name} must be HOST:PORT"))?;
        ensure!(
            found.and_then(|mut found| found.next()).is_none_or(|at| config.tls.may_listen_on(at)),
            "{name} is beyond loopback, which needs tls.certificate_file or tls.ends_upstream"
        );
    }
    // A generated certificate is made at the start.
    if !config.tls.generate {
        Tls::load(config.tls_files())?;
    }
    store.as_deref().map(CqlConfig::from_url).transpose()?;
    if let Some(path) = &config.cql.tls_ca_file {
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    Secret::ALL.into_iter().try_for_each(|secret| secret.read().map(drop))?;
    let KeysFile { keys, .. } = KeysFile::load(config)?;
    Keys::new(Secret::ApiKey.read()?.as_deref(), &keys).map_err(Error::msg)?;
    match &config.keys_file {
        None => print("The settings are valid."),
        Some(path) => {
            let keys = count(keys.len() as u64, "key");
            print(format!("The settings are valid, and so is {}, with {keys}.", path.display()))
        }
    }
}
