//! What Cassandra itself says of the benchmark's keyspace.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use scylla::client::session::Session;
use tokio::time::sleep;

use crate::{peer::KEYSPACE, process::cpu_time};

/// Only conditional writes change it, and only they and serial reads read it.
const CONDITIONAL_TABLE: &str = "journals";

/// Those that grow with the data.
const DATA_TABLES: [&str; 2] = ["cells", "row_groups"];

/// A size that holds for so long is taken as final.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// Operations so far. The rounds of Paxos behind them are not counted.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub reads: f64,
    pub writes: f64,
    pub conditional_writes: f64,
    pub serial_reads: f64,
}

impl Counts {
    pub async fn of(database: &Session) -> Result<Self> {
        let (reads, head_reads) = count(database, "local_read_latency").await?;
        let (writes, conditional_writes) = count(database, "local_write_latency").await?;
        Ok(Self {
            reads,
            writes,
            conditional_writes,
            serial_reads: head_reads - conditional_writes,
        })
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            reads: self.reads - before.reads,
            writes: self.writes - before.writes,
            conditional_writes: self.conditional_writes - before.conditional_writes,
            serial_reads: self.serial_reads - before.serial_reads,
        }
    }

    /// A conditional write is a read and a write.
    pub fn all(self) -> f64 {
        self.reads + self.writes + self.serial_reads + 2.0 * self.conditional_writes
    }
}

/// The size of the data's files, without the commit log. It has the tables flushed first.
pub async fn disk_bytes(database: &Session) -> Result<f64> {
    for table in DATA_TABLES {
        // CQL has no command for a flush.
        let cql = format!("ALTER TABLE {KEYSPACE}.{table} WITH memtable_flush_period_in_ms = 100");
        database.query_unpaged(cql, ()).await?;
    }
    let mut last = None;
    loop {
        sleep(FLUSH_TIME).await;
        let sizes = by_table(database, "mebibytes", "disk_usage").await?;
        let sizes = sizes.iter().filter(|(table, _)| DATA_TABLES.contains(&table.as_str()));
        let mebibytes: i64 = sizes.map(|(_, size)| size).sum();
        if last.replace(mebibytes) == Some(mebibytes) {
            return Ok((mebibytes << 20) as f64);
        }
    }
}

/// Of every node on this machine.
pub fn cpu() -> Result<Duration> {
    let is_node = |pid: &u32| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command.split('\0').any(|word| word == "org.apache.cassandra.service.CassandraDaemon")
    };
    let pids =
        fs::read_dir("/proc")?.filter_map(|pid| pid.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(is_node).map(cpu_time).sum()
}

/// For the plain tables, and for the conditional one.
async fn count(database: &Session, view: &str) -> Result<(f64, f64)> {
    let (mut plain, mut conditional) = (0.0, 0.0);
    for (table, count) in by_table(database, "count", view).await? {
        let sum = if table == CONDITIONAL_TABLE { &mut conditional } else { &mut plain };
        *sum += count as f64;
    }
    Ok((plain, conditional))
}

async fn by_table(database: &Session, column: &str, view: &str) -> Result<Vec<(String, i64)>> {
    let cql = format!("SELECT keyspace_name, table_name, {column} FROM system_views.{view}");
    let rows = database.query_unpaged(cql, ()).await.context("it needs Cassandra's views")?;
    let mut found = Vec::new();
    for row in rows.into_rows_result()?.rows::<(&str, &str, i64)>()? {
        let (keyspace, table, figure) = row?;
        if keyspace == KEYSPACE {
            found.push((table.into(), figure));
        }
    }
    Ok(found)
}
