//! Reaching the database under test. Keyspaces have fixed names, so that runs leave no pile.

use std::{sync::Arc, time::Duration};

use scylla::client::{session::Session, session_builder::SessionBuilder};
use tidings_proto::{ManualClock, SystemClock};
use tidings_store::{CqlConfig, CqlError, CqlStore};
use tokio::{sync::OnceCell, time::Instant};

use crate::conformance::Subject;

pub const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// A store on the keyspace that most cases share, each with topics of its own.
pub async fn shared(clock: Arc<ManualClock>) -> Arc<CqlStore> {
    static CONFIG: OnceCell<CqlConfig> = OnceCell::const_new();
    let config = CONFIG.get_or_init(|| vacant("shared")).await;
    Arc::new(CqlStore::connect(config, WEEK, clock).await.unwrap())
}

/// As `shared`, for cases that also ask the store about its work.
pub async fn subject() -> (Subject, Arc<CqlStore>) {
    let clock = Subject::clock();
    let store = shared(clock.clone()).await;
    (Subject { store: store.clone(), clock }, store)
}

pub async fn connect(config: &CqlConfig) -> Result<CqlStore, CqlError> {
    CqlStore::connect(config, WEEK, Arc::new(SystemClock)).await
}

pub async fn refusal(config: &CqlConfig) -> String {
    connect(config).await.err().expect("the store opened").to_string()
}

/// Repeats the check until it gives something.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Names a keyspace that does not exist.
pub async fn vacant(name: &str) -> CqlConfig {
    let config = CqlConfig::from_url(&format!("cql://{}/store_test_{name}", address())).unwrap();
    run(&format!("DROP KEYSPACE IF EXISTS {}", config.keyspace)).await;
    config
}

pub async fn run(cql: &str) {
    session().await.query_unpaged(cql, ()).await.unwrap();
}

pub async fn session() -> Session {
    let builder = SessionBuilder::new().known_node(address()).fetch_schema_metadata(false);
    builder.build().await.expect("no database answers at TIDINGS_TEST_CQL")
}

fn address() -> String {
    std::env::var("TIDINGS_TEST_CQL").expect(
        "set TIDINGS_TEST_CQL to the HOST:PORT of a CQL database, such as the one that \
         `scripts/cassandra start` prints, or run scripts/test",
    )
}
