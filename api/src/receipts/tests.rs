use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tidings_store::{Entry, JournalStore, Scan};

use super::*;

const LIFE: Micros = 1000;

/// Keeps expired rows, as a store may, so that only the tiers decide what is looked up.
#[derive(Default)]
struct Memory(Mutex<BTreeMap<RowKey, Bytes>>);

#[async_trait]
impl JournalStore for Memory {
    async fn head(&self, _: &str, _: Option<u64>) -> Result<u64, StoreError> {
        unreachable!("receipts read only rows")
    }

    async fn append(&self, _: &str, entry: Arc<Entry>) -> Result<bool, StoreError> {
        let rows = entry.rows.iter().map(|row| (row.key.clone(), row.value.clone().unwrap()));
        self.0.lock().unwrap().extend(rows);
        Ok(true)
    }

    async fn get(&self, _: &str, keys: &[RowKey]) -> Result<Vec<Option<Bytes>>, StoreError> {
        Ok(keys.iter().map(|key| self.0.lock().unwrap().get(key).cloned()).collect())
    }

    async fn scan(&self, _: &str, _: &Scan) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        unreachable!("receipts are never scanned")
    }
}

impl Memory {
    async fn load(&self, id: &'static str, now: Micros) -> Receipts {
        let mut receipts = Receipts::default();
        receipts.load([id.into()], &Rows { store: self, journal: "j", now }).await.unwrap();
        receipts
    }

    /// Records the id as if with `others` more, and returns the tier that it went to.
    async fn record(&self, id: &'static str, now: Micros, others: u64) -> u8 {
        let (mut receipts, mut draft) =
            (self.load(id, now).await, Draft { now, ..Draft::default() });
        receipts.tiers.as_mut().unwrap().place(others, now, now + LIFE);
        receipts.record(id.into(), 7, id.into());
        receipts.seal(&mut draft, Duration::from_micros(LIFE));
        let receipt = draft.rows.last().unwrap().clone();
        assert_eq!(receipt.expires_at, Some(now + LIFE));
        self.append("j", Arc::new(Entry { number: 1, rows: draft.rows })).await.unwrap();
        receipt.key.group[1]
    }

    async fn finds(&self, id: &'static str, now: Micros) -> bool {
        matches!(self.load(id, now).await.find(id.as_bytes(), 7), Found::Repeat(answer) if answer == id)
    }
}

#[tokio::test]
async fn receipts_spread_as_tiers_fill_and_are_found_until_they_expire() {
    let store = Memory::default();
    assert_eq!(store.record("a", 10, 0).await, 0);
    assert_eq!(store.record("b", 20, 16 * GROUP_RECEIPTS).await, 1);
    assert_eq!(store.record("c", 30, 256 * GROUP_RECEIPTS).await, 2);
    assert_eq!(store.record("d", 40, u64::MAX / 2).await, 2);
    for id in ["a", "b", "c", "d"] {
        assert!(store.finds(id, 10 + LIFE).await, "{id}");
    }
    assert!(matches!(store.load("c", 50).await.find(b"c", 8), Found::OtherContent));
    assert!(!store.finds("e", 50).await);

    let later = 21 + LIFE;
    assert!(!store.finds("a", later).await, "an expired tier is not read");
    assert_eq!(store.record("e", later, 0).await, 0);
    assert!(store.finds("e", later).await && store.finds("d", later).await);
}
