//! Settings: defaults, then a TOML file, then the environment. Flags go on top.

mod environment;
mod log;
#[cfg(test)]
mod tests;

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tidings_api::{Boards, Counters, Features, Namespaces, SocialSettings, WalletSettings};
use tidings_proto::Limits;
use tidings_store::CqlConfig;

pub use self::{
    environment::Secret,
    log::{LogFormat, LogLevel},
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7700";
pub const DEFAULT_API_LISTEN: &str = "127.0.0.1:7701";
pub const DEFAULT_LINK_PORT: u16 = 7702;

pub const SAMPLE: &str = include_str!("../../deploy/tidings.toml");

/// No secret is here: those come only from the environment, the data folder or the keys file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data: PathBuf,
    pub store: Option<String>,
    pub listen: Option<String>,
    pub api_listen: Option<String>,
    pub link_listen: Option<String>,
    pub advertise: Option<String>,
    pub routers: Vec<String>,
    pub keys_file: Option<PathBuf>,
    pub log: LogLevel,
    pub log_format: LogFormat,
    #[serde(with = "humantime_serde")]
    pub marker_retention: Duration,
    pub limits: Limits,
    pub proxy: tidings_proxy::Settings,
    pub cluster: tidings_link::Settings,
    pub cql: Cql,
    pub namespaces: Namespaces,
    pub wallets: WalletSettings,
    pub counters: Counters,
    pub boards: Boards,
    pub social: SocialSettings,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cql {
    pub user: Option<String>,
    pub tls_ca_file: Option<PathBuf>,
    pub datacenter: Option<String>,
    pub replication_factor: Option<usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "tidings-data".into(),
            store: None,
            listen: None,
            api_listen: None,
            link_listen: None,
            advertise: None,
            routers: vec![format!("127.0.0.1:{DEFAULT_LINK_PORT}")],
            keys_file: None,
            log: LogLevel::Info,
            log_format: LogFormat::Text,
            marker_retention: Duration::from_secs(7 * 24 * 60 * 60),
            limits: Limits::default(),
            proxy: Default::default(),
            cluster: Default::default(),
            cql: Cql::default(),
            namespaces: Namespaces::default(),
            wallets: WalletSettings::default(),
            counters: Counters::new(),
            boards: Boards::new(),
            social: SocialSettings::default(),
        }
    }
}

impl Config {
    pub fn load(
        file: Option<&Path>,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let config = file.map_or_else(|| Ok(Self::default()), read_toml)?;
        let config = environment::apply(config, variables)?;
        config.check()?;
        Ok(config)
    }

    pub fn features(&self) -> Features {
        Features {
            wallets: self.wallets.clone(),
            counters: self.counters.clone(),
            boards: self.boards.clone(),
            social: self.social.clone(),
        }
    }

    pub fn database(&self, url: &str) -> Result<CqlConfig> {
        let settings = self.cql.clone();
        Ok(CqlConfig {
            user: settings.user,
            password: Secret::CqlPassword.read()?,
            tls_ca_file: settings.tls_ca_file,
            datacenter: settings.datacenter,
            replication_factor: settings.replication_factor,
            ..CqlConfig::from_url(url)?
        })
    }

    fn check(&self) -> Result<()> {
        let Self { limits, proxy, cluster, .. } = self;
        let sizes = [
            ("limits.name_bytes", limits.name_bytes, 4096),
            ("limits.value_bytes", limits.value_bytes, 16 << 20),
            ("limits.post_bytes", limits.post_bytes, 256 << 20),
            ("limits.post_events", limits.post_events, 1 << 20),
            ("limits.backend_bytes", limits.backend_bytes, u32::MAX as usize),
            ("limits.page_keys", limits.page_keys as usize, 1 << 20),
            ("limits.page_bytes", limits.page_bytes as usize, 256 << 20),
            ("limits.subscriptions", limits.subscriptions, usize::MAX),
            ("limits.replica_bytes", limits.replica_bytes as usize, 256 << 20),
            ("proxy.connections", proxy.connections, usize::MAX),
            ("proxy.client_queue_bytes", proxy.client_queue_bytes, usize::MAX),
            ("proxy.replicas_bytes", proxy.replicas_bytes, usize::MAX),
            ("cluster.link_queue_bytes", cluster.link_queue_bytes, usize::MAX),
            ("cluster.journal_bytes", cluster.journal_bytes, usize::MAX),
            ("cluster.write_bytes", cluster.write_bytes as usize, usize::MAX),
        ];
        for (name, size, most) in sizes {
            ensure!(size > 0, "{name} must not be zero");
            ensure!(size <= most, "{name} must be at most {most}");
        }
        ensure!(
            limits.backend_bytes >= limits.post_bytes + (64 << 10),
            "limits.backend_bytes must be at least 64 KiB more than limits.post_bytes"
        );
        let largest = limits.post_bytes.max(limits.replica_bytes.max(limits.page_bytes) as usize);
        ensure!(
            cluster.link_queue_bytes >= 4 * largest,
            "cluster.link_queue_bytes must be at least four times the largest post, page or replica"
        );
        ensure!(
            proxy.replicas_bytes >= 3 * limits.replica_bytes as usize,
            "proxy.replicas_bytes must be at least three times limits.replica_bytes"
        );
        let (tenth, year) = (Duration::from_millis(100), Duration::from_secs(365 * 24 * 60 * 60));
        let times = [
            ("marker_retention", self.marker_retention, 10 * tenth),
            ("proxy.connect_timeout", proxy.connect_timeout, tenth),
            ("proxy.heartbeat", proxy.heartbeat, tenth),
            ("proxy.linger", proxy.linger, Duration::ZERO),
            ("proxy.reread_interval", proxy.reread_interval, tenth),
            ("proxy.drain_spread", proxy.drain_spread, Duration::ZERO),
            ("cluster.link_timeout", cluster.link_timeout, tenth),
            ("cluster.lease", cluster.lease, 10 * tenth),
        ];
        for (name, time, least) in times {
            ensure!((least..=year).contains(&time), "{name} must be from {least:?} to a year");
        }
        for (name, counter) in &self.counters {
            counter.check().map_err(|fault| anyhow!("counters.{name}.{fault}"))?;
        }
        for (name, board) in &self.boards {
            board.check(&self.wallets).map_err(|fault| anyhow!("boards.{name}.{fault}"))?;
        }
        self.social.check().map_err(|fault| anyhow!("social.{fault}"))?;
        self.wallets.check().map_err(anyhow::Error::msg)?;
        for (name, namespace) in &self.namespaces.0 {
            ensure!(
                !name.contains(':'),
                "namespaces.{name}: a namespace is the text before a topic's first `:`"
            );
            ensure!(
                namespace.retention != Some(Duration::ZERO),
                "namespaces.{name}.retention must not be zero"
            );
        }
        Ok(())
    }
}

/// An error gives the line but does not quote it, since it may hold a secret.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    toml::from_str(&text).map_err(|error| {
        anyhow!("{}, line {}: {}", path.display(), line_of(&error, &text), error.message())
    })
}

pub fn line_of(error: &toml::de::Error, text: &str) -> usize {
    let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
    before.split(|&byte| byte == b'\n').count()
}
