//! Journals on CQL: what a writer that dies leaves behind, and what deletions do.

use std::sync::Arc;

use tidings_proto::ManualClock;
use tidings_store::{CqlConfig, CqlStore, JournalStore, StoreError};
use tokio::sync::OnceCell;

use crate::{
    conformance::{
        Subject,
        journals::{Journal, bytes, delete, journal_suite, key, put},
    },
    database::{WEEK, run, session, until, vacant},
};

journal_suite!(open);

async fn open(clock: Arc<ManualClock>) -> (Arc<dyn JournalStore>, &'static str) {
    static CONFIG: OnceCell<CqlConfig> = OnceCell::const_new();
    let config = CONFIG.get_or_init(|| vacant("journals")).await;
    (Arc::new(CqlStore::connect(config, WEEK, clock).await.unwrap()), &config.keyspace)
}

async fn until_nothing_is_staged(keyspace: &str, journal: &Journal) {
    let select = format!("SELECT tag FROM {keyspace}.journal_staged WHERE journal = ?");
    let session = session().await;
    until("nothing is staged", async || {
        let rows = session.query_unpaged(&*select, (&journal.name,)).await.ok()?;
        (rows.into_rows_result().unwrap().rows_num() == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_entry_whose_rows_were_not_copied_is_finished_by_the_next_to_read_the_head() {
    let (config, clock) = (vacant("unfinished").await, Subject::clock());
    let connect = async || Arc::new(CqlStore::connect(&config, WEEK, clock.clone()).await.unwrap());
    let writer = Journal::new(connect().await, clock.clone());
    // Without this table, an append stops just after its conditional write.
    run(&format!("DROP TABLE {}.journal_rows", config.keyspace)).await;
    let rows = (0..5000).map(|i| put(key("g", i.to_string()), "v")).collect();
    assert!(matches!(writer.offer(1, rows).await, Err(StoreError::Unknown(_))));
    assert!(writer.store.head(&writer.name, None).await.is_err());

    let next = Journal { store: connect().await, ..writer.clone() };
    assert_eq!(next.offer(1, vec![put(key("g", "loser"), "v")]).await, Ok(false));
    assert_eq!(next.head().await, 1);
    assert_eq!(next.all("g").await.len(), 5000);
    until_nothing_is_staged(&config.keyspace, &next).await;
    run(&format!("DROP KEYSPACE {}", config.keyspace)).await;
}

#[tokio::test]
async fn a_scan_passes_more_deletions_than_cassandra_allows_tombstones() {
    let clock = Subject::clock();
    let (store, keyspace) = open(clock.clone()).await;
    let journal = Journal::new(store, clock);
    journal.append(vec![put(key("g", "0"), "deleted"), put(key("g", "last"), "v")]).await;
    for first in (0..102_000).step_by(3000) {
        journal
            .append((first..first + 3000).map(|i| delete(key("g", i.to_string()))).collect())
            .await;
    }
    assert_eq!(journal.all("g").await, [(bytes("last"), bytes("v"))]);
    until_nothing_is_staged(keyspace, &journal).await;
}
