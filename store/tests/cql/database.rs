//! Reaching the database under test. Keyspaces have fixed names, so that runs leave no pile.

use std::{sync::Arc, time::Duration};

use scylla::client::{session::Session, session_builder::SessionBuilder};
use tidings_proto::ManualClock;
use tidings_store::{CqlConfig, CqlStore};
use tokio::sync::OnceCell;

pub const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// A store on the keyspace that most cases share, each with topics of its own.
pub async fn shared(clock: Arc<ManualClock>) -> Arc<CqlStore> {
    static CONFIG: OnceCell<CqlConfig> = OnceCell::const_new();
    let config = CONFIG.get_or_init(|| vacant("shared")).await;
    Arc::new(CqlStore::connect(config, WEEK, clock).await.unwrap())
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
