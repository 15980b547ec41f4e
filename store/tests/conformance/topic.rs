//! The store under test, and shorthand for using one of its topics.

use std::sync::Arc;

use tidings_proto::{
    Cell, Clock, ManualClock, Micros, SystemClock,
    link::{Post, Query, Slice},
};
use tidings_store::Store;

#[derive(Clone)]
pub struct Subject {
    pub store: Arc<dyn Store>,
    pub clock: Arc<ManualClock>,
}

#[derive(Clone)]
pub struct Topic {
    pub store: Arc<dyn Store>,
    pub name: String,
}

impl Subject {
    pub fn clock() -> Arc<ManualClock> {
        Arc::new(ManualClock::new(SystemClock.now()))
    }

    /// A topic that no one has used.
    pub fn topic(&self) -> Topic {
        Topic { store: self.store.clone(), name: format!("test:{:032x}", fastrand::u128(..)) }
    }

    /// Hours, so that a database which goes by the real time expires nothing during a test.
    pub fn in_hours(&self, hours: u64) -> Micros {
        self.clock.now() + hours * 3_600_000_000
    }

    /// Checks that the cells leave `expected`: one post each, in order and reversed, and all in one.
    pub async fn assert_merge(&self, cells: &[Cell], expected: &[Cell]) {
        for cells in [cells.to_vec(), cells.iter().rev().cloned().collect()] {
            let (apart, together) = (self.topic(), self.topic());
            apart.post_each(&cells).await;
            assert_eq!(apart.live().await, expected, "after a post for each of {cells:?}");
            together.post(&cells).await;
            assert_eq!(together.live().await, expected, "after one post of {cells:?}");
        }
    }
}

impl Topic {
    pub async fn post(&self, cells: &[Cell]) {
        let post = Post { topic: self.name.clone(), cells: cells.to_vec() };
        self.store.write(Arc::new(post)).await.unwrap();
    }

    pub async fn post_each(&self, cells: &[Cell]) {
        for cell in cells.chunks(1) {
            self.post(cell).await;
        }
    }

    /// Asks for every live cell.
    pub fn query(&self) -> Query {
        Query { topic: self.name.clone(), max_bytes: u32::MAX, ..Query::default() }
    }

    pub async fn read(&self, query: Query) -> Slice {
        self.store.read(&query).await.unwrap()
    }

    /// Every live cell, which must be the same in both directions.
    pub async fn live(&self) -> Vec<Cell> {
        let ascending = self.read(self.query()).await;
        let mut descending = self.read(Query { descending: true, ..self.query() }).await;
        descending.cells.reverse();
        assert_eq!(ascending, descending);
        assert_eq!(ascending.next, None);
        ascending.cells
    }

    /// Follows `next` to the end.
    pub async fn pages(&self, mut query: Query) -> Vec<Slice> {
        let mut pages = Vec::new();
        loop {
            let page = self.read(query.clone()).await;
            assert!(page.next.is_none() || page.next != query.after, "paging stands still");
            query.after = page.next.clone();
            pages.push(page);
            if query.after.is_none() {
                return pages;
            }
        }
    }
}
