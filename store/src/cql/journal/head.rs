//! A journal's row in `journal_heads`, which servers read and write only by Paxos.

use tokio::time::Instant;

use crate::{
    StoreError,
    cql::{
        CqlStore,
        pages::Pages,
        random,
        retry::{BUDGET, once, was_applied},
    },
};

/// Conditional writes for one entry, of which none starts after the usual budget.
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Head {
    pub number: u64,
    /// Tells the entry from others that were offered with its number.
    pub tag: i64,
}

impl Head {
    pub fn new(number: u64) -> Self {
        Self { number, tag: random() }
    }
}

pub async fn read(store: &CqlStore, journal: &str) -> Result<Head, StoreError> {
    let mut rows = Pages::new(store, &store.statements.journals.head, (journal,)).all().await?;
    let head = |(number, tag): (i64, i64)| Head { number: number.cast_unsigned(), tag };
    Ok(rows.pop().map(head).unwrap_or_default())
}

/// Whether `next` became the head.
pub async fn advance(store: &CqlStore, journal: &str, next: Head) -> Result<bool, StoreError> {
    let deadline = Instant::now() + BUDGET;
    let doubt = match swap(store, journal, next).await {
        Err(doubt @ StoreError::Unknown(_)) => doubt,
        certain => return certain,
    };
    for _ in (1..ATTEMPTS).take_while(|_| Instant::now() < deadline) {
        match swap(store, journal, next).await {
            Ok(true) => return Ok(true),
            // An earlier attempt may be what stood in the way. Once the head has moved on, there
            // is no telling.
            Ok(false) => match read(store, journal).await {
                Ok(head) if head.number == next.number => return Ok(head == next),
                _ => break,
            },
            Err(_) => {}
        }
    }
    Err(doubt)
}

async fn swap(store: &CqlStore, journal: &str, next: Head) -> Result<bool, StoreError> {
    let (session, statements) = (store.connection.session(), &store.statements.journals);
    was_applied(match next.number.cast_signed() {
        1 => once(session.execute_unpaged(&statements.first_head, (journal, next.tag))).await?,
        number => {
            let values = (number, next.tag, journal, number - 1);
            once(session.execute_unpaged(&statements.next_head, values)).await?
        }
    })
}
