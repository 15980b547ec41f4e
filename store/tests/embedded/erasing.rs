//! What is deleted, overwritten or expired leaves the disk within a day.

use std::{path::Path, time::Duration};

use tempfile::TempDir;
use tidings_proto::{Cell, Clock};
use tidings_store::Row;

use crate::{
    conformance::journals::{key, put},
    eventually,
    files::Files,
    filled::Opened,
};

const DAY: Duration = Duration::from_secs(86_400);

const SECRETS: [&str; 7] = [
    "a deleted field",
    "under a deleted key",
    "expired, then deleted",
    "an overwritten value",
    "a deleted row",
    "an overwritten row",
    "an expired row",
];

async fn write(store: &Opened, life: Duration) {
    let [field, under_key, expiring, overwritten, row, overwritten_row, expiring_row] = SECRETS;
    let cells = [("a", field), ("b", under_key), ("c", overwritten), ("d", "kept")];
    store.topic.post(&cells.map(|(key, value)| Cell::put(key, "f", value, 1))).await;
    store.topic.post(&[Cell::put("b", "g", expiring, 1).expiring(store.clock.now())]).await;
    let expires_at = Some(store.clock.now() + tidings_proto::micros(life));
    let expiring = Row { expires_at, ..put(key("e", "c"), expiring_row) };
    let rows = vec![put(key("g", "a"), row), put(key("g", "b"), overwritten_row), expiring];
    store.journal.append(rows).await;
}

async fn erase(store: &Opened) {
    let deletions = [Cell::delete_field("a", "f", 2), Cell::delete_key("b", 2)];
    store.topic.post(&deletions).await;
    store.topic.post(&[Cell::put("c", "f", "new", 2)]).await;
    let deletion = Row { value: None, ..put(key("g", "a"), "") };
    store.journal.append(vec![deletion, put(key("g", "b"), "new")]).await;
}

async fn wait_until_gone(store: &Opened, dir: &Path) {
    eventually("the erased bytes are gone", async || {
        let files = Files::of(dir);
        files.contain("kept") && !SECRETS.iter().any(|secret| files.contain(secret))
    })
    .await;
    let values = Vec::from_iter(store.topic.live().await.into_iter().flat_map(|cell| cell.value));
    assert_eq!(values, ["new", "kept"]);
}

#[tokio::test]
async fn an_idle_store_takes_it_out_of_its_tables() {
    let dir = TempDir::new().unwrap();
    let store = Opened::at(dir.path()).unwrap();
    write(&store, DAY + DAY / 2).await;
    store.clock.advance(DAY);
    eventually("the secrets are only in tables", async || {
        let files = Files::of(dir.path());
        !files.without("tables").contain("kept")
            && SECRETS.iter().all(|secret| files.contain(secret))
    })
    .await;
    erase(&store).await;
    store.clock.advance(DAY);
    wait_until_gone(&store, dir.path()).await;
}

#[tokio::test]
async fn restarts_do_not_put_it_off() {
    let dir = TempDir::new().unwrap();
    let mut store = Opened::at(dir.path()).unwrap();
    write(&store, DAY / 2).await;
    erase(&store).await;
    assert!(SECRETS.iter().all(|secret| Files::of(dir.path()).contain(secret)));
    for _ in 0..4 {
        let clock = store.clock.clone();
        drop(store);
        clock.advance(DAY / 4);
        store = Opened::with_clock(dir.path(), clock).unwrap();
    }
    eventually("only what expired during the stops is left", async || {
        let files = Files::of(dir.path());
        store.has_just_scrubbed(dir.path()) && !files.contain(SECRETS[0])
    })
    .await;
    // An hour's trial for the first stop, and another for those that came during that trial.
    for _ in 0..2 {
        store.clock.advance(DAY / 24);
        store.topic.post(&[Cell::put("d", "f", "kept", 1)]).await;
    }
    wait_until_gone(&store, dir.path()).await;
}
