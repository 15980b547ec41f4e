//! One conditional write for each debit, on the bare driver, with everything in its favour.
//!
//! A single writer remembers the balance and sends one write at a time, so it never reads and its
//! writes never contend. It keeps no ids and no history.

use std::cell::Cell;

use anyhow::{Result, ensure};
use scylla::{
    client::session::Session,
    statement::{Consistency, SerialConsistency, prepared::PreparedStatement},
    value::{CqlValue, Row},
};

use crate::scenario::wallet::{OPENING_CENTS, PLAYER, PRICE_CENTS};

pub struct Baseline<'a> {
    database: &'a Session,
    swap: PreparedStatement,
    read: PreparedStatement,
    cents: Cell<i64>,
}

impl<'a> Baseline<'a> {
    pub async fn create(database: &'a Session, keyspace: &str) -> Result<Self> {
        let table = format!("{keyspace}.baseline");
        let create = format!("CREATE TABLE {table} (player text PRIMARY KEY, cents bigint)");
        database.query_unpaged(create, ()).await?;
        let fill = format!("INSERT INTO {table} (player, cents) VALUES (?, ?) IF NOT EXISTS");
        database.query_unpaged(fill, (PLAYER, OPENING_CENTS)).await?;

        let swap = format!("UPDATE {table} SET cents = ? WHERE player = ? IF cents = ?");
        let mut swap = database.prepare(swap).await?;
        swap.set_consistency(Consistency::LocalQuorum);
        swap.set_serial_consistency(Some(SerialConsistency::LocalSerial));
        let mut read =
            database.prepare(format!("SELECT cents FROM {table} WHERE player = ?")).await?;
        read.set_consistency(Consistency::LocalSerial);
        Ok(Self { database, swap, read, cents: Cell::new(OPENING_CENTS) })
    }

    pub async fn debit(&self) -> Result<()> {
        let (before, after) = (self.cents.get(), self.cents.get() - PRICE_CENTS);
        let result = self.database.execute_unpaged(&self.swap, (after, PLAYER, before)).await?;
        let Row { columns } = result.into_rows_result()?.single_row()?;
        ensure!(columns.first() == Some(&Some(CqlValue::Boolean(true))), "a write was not applied");
        self.cents.set(after);
        Ok(())
    }

    /// As the database has it.
    pub async fn cents(&self) -> Result<i64> {
        let result = self.database.execute_unpaged(&self.read, (PLAYER,)).await?;
        Ok(result.into_rows_result()?.single_row::<(i64,)>()?.0)
    }
}
