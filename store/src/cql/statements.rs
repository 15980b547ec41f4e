//! Every statement that an open store sends.

use scylla::{client::session::Session, statement::prepared::PreparedStatement};

use super::{
    CqlError, backup::BackupStatements, journal::JournalStatements, registry::LEASE_TTL_SECONDS,
};

pub struct Statements {
    pub put_lasting: PreparedStatement,
    pub put_fading: PreparedStatement,
    pub mark_key: PreparedStatement,
    pub delete_key: PreparedStatement,
    pub delete_topic: PreparedStatement,
    pub widen_lasting: PreparedStatement,
    pub widen_slot: PreparedStatement,
    pub sweep_slots: PreparedStatement,

    pub ascending: PreparedStatement,
    pub descending: PreparedStatement,
    pub markers_above: PreparedStatement,
    pub summary: PreparedStatement,
    pub slots_after: PreparedStatement,
    pub slot_end: PreparedStatement,

    pub topology: PreparedStatement,
    pub first_topology: PreparedStatement,
    pub swap_topology: PreparedStatement,
    pub renew_lease: PreparedStatement,
    pub leases: PreparedStatement,

    pub journals: JournalStatements,
    pub backups: BackupStatements,
}

impl Statements {
    pub async fn prepare(session: &Session, keyspace: &str) -> Result<Self, CqlError> {
        let prepare = |cql: String| async move {
            session.prepare(cql).await.map_err(|e| CqlError::database("prepare a statement", e))
        };
        let [cells, topology, leases] =
            ["cells", "topology", "leases"].map(|table| format!("\"{keyspace}\".{table}"));
        let key = "topic = ? AND slot = 0 AND key = ?";
        let fade =
            format!("UPDATE {cells} USING TIMESTAMP ? AND TTL ? SET state = ?, newest[?] = ?");
        let delete = format!("DELETE FROM {cells} USING TIMESTAMP ?");
        let select = format!("SELECT key, field, state FROM {cells} WHERE topic = ?");
        // ScyllaDB does not let a tuple be mixed with conditions on single clustering columns.
        let range = "(slot, key, field) >= (0, ?, ?) AND (slot, key, field) < (0, ?, ?)";
        let reversed = "ORDER BY slot DESC, key DESC, field DESC";
        let edges = format!("SELECT slot, key FROM {cells} WHERE topic = ?");
        Ok(Self {
            put_lasting: prepare(format!(
                "UPDATE {cells} USING TIMESTAMP ? SET state = ? WHERE {key} AND field = ?"
            ))
            .await?,
            put_fading: prepare(format!("{fade} WHERE {key} AND field = ?")).await?,
            mark_key: prepare(format!("{fade} WHERE {key} AND field IN (0x, 0xff)")).await?,
            delete_key: prepare(format!("{delete} WHERE {key}")).await?,
            delete_topic: prepare(format!("{delete} WHERE topic = ?")).await?,
            widen_lasting: prepare(format!(
                "UPDATE {cells} USING TIMESTAMP 0 SET least = ?, greatest = ? WHERE topic = ?"
            ))
            .await?,
            widen_slot: prepare(format!(
                "INSERT INTO {cells} (topic, slot, key, field) VALUES (?, ?, ?, 0x) \
                 USING TIMESTAMP 0 AND TTL ?"
            ))
            .await?,
            sweep_slots: prepare(format!("{delete} WHERE topic = ? AND slot > 0 AND slot < ?"))
                .await?,

            ascending: prepare(format!("{select} AND {range}")).await?,
            descending: prepare(format!("{select} AND {range} {reversed}")).await?,
            markers_above: prepare(format!(
                "{select} AND slot = 0 AND key IN (0x, ?) AND field = 0x"
            ))
            .await?,
            summary: prepare(format!(
                "SELECT DISTINCT least, greatest, newest FROM {cells} WHERE topic = ?"
            ))
            .await?,
            slots_after: prepare(format!("{edges} AND slot > ?")).await?,
            slot_end: prepare(format!("{edges} AND slot = ? {reversed} LIMIT 1")).await?,

            topology: prepare(format!("SELECT list FROM {topology} WHERE id = ?")).await?,
            first_topology: prepare(format!(
                "INSERT INTO {topology} (id, version, list) VALUES (?, 1, ?) IF NOT EXISTS"
            ))
            .await?,
            swap_topology: prepare(format!(
                "UPDATE {topology} SET version = ?, list = ? WHERE id = ? IF version = ?"
            ))
            .await?,
            renew_lease: prepare(format!(
                "UPDATE {leases} USING TTL {LEASE_TTL_SECONDS} SET lease = ? \
                 WHERE id = ? AND router = ?"
            ))
            .await?,
            leases: prepare(format!("SELECT router, lease FROM {leases} WHERE id = ?")).await?,

            journals: JournalStatements::prepare(session, keyspace).await?,
            backups: BackupStatements::prepare(session, keyspace).await?,
        })
    }
}
