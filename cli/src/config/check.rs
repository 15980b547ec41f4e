//! The bounds of the settings, and the rules between them.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::Config;

impl Config {
    pub(super) fn check(&self) -> Result<()> {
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
        self.tls.check()?;
        proxy.check().map_err(|fault| anyhow!("proxy.{fault}"))?;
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
