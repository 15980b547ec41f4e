//! A backup of a store that is being written stands for one moment.

use std::{pin::pin, sync::Arc};

use futures_util::StreamExt;
use prost::bytes::Bytes;
use tidings_proto::{
    Cell,
    link::{Post, Query},
};
use tidings_store::{
    Entry, JournalStore, Row, RowKey, Store,
    backup::{Block, Decoder, Source, Target, load, take},
};
use tokio::sync::watch;

/// Each entry rewrites this many groups. The first journal's are large enough to come in parts.
const GROUPS: u64 = 12;
const JOURNALS: [(&str, usize); 2] = [("cause", 32 << 10), ("effect", 8)];

/// Longer than any test, but the databases go by the real time.
const FAR: u64 = 2_100_000_000_000_000;

/// Step N appends entry N to one journal, posts N, then appends entry N to the other. The backup's
/// reader waits for a few steps after every block, so that all is rewritten in mid-scan.
pub async fn take_while_writing<S: Store + JournalStore>(
    source: Arc<dyn Source>,
    writers: [&S; 2],
) -> (Vec<Block>, u64) {
    for n in 0..40 {
        let filler = Cell::put("k", "f", "x".repeat(60 << 10), 1);
        writers[0].write(post(&format!("filler:{n}"), filler)).await.unwrap();
        let entry = Entry { number: 1, rows: vec![row(0, "k", Some(vec![1; 60 << 10]), None)] };
        assert!(writers[0].append(&format!("filler:{n}"), entry.into()).await.unwrap());
    }
    let (steps, mut done) = watch::channel(0);
    let write = async {
        for step in 1.. {
            // The store's advice after a failure that a busy machine can cause.
            while !append(writers[0], JOURNALS[0], step).await {}
            let cell = Cell::put("step", "f", step.to_string(), step);
            while writers[1].write(post("steps", cell.clone())).await.is_err() {}
            while !append(writers[1], JOURNALS[1], step).await {}
            steps.send_replace(step);
        }
    };
    let read = async {
        let before = *done.wait_for(|&step| step > 0).await.unwrap();
        let (mut pieces, mut decoder) = (pin!(take(source)), Decoder::default());
        let mut blocks = Vec::new();
        while let Some(piece) = pieces.next().await {
            decoder.feed(&piece.unwrap());
            blocks.extend(decoder.next_block().unwrap());
            let seen = *done.borrow();
            drop(done.wait_for(|&step| step > seen + 1).await.unwrap());
        }
        decoder.finish().unwrap();
        (blocks, before)
    };
    tokio::select! {
        () = write => unreachable!(),
        taken = read => taken,
    }
}

pub async fn restore_and_check(target: &dyn Target, (blocks, before): (Vec<Block>, u64)) {
    for block in blocks {
        load(target, block).await.unwrap();
    }
    target.finish().await.unwrap();
    let query = Query { topic: "steps".into(), max_bytes: 1000, ..Query::default() };
    let posted = target.read(&query).await.unwrap().cells[0].ts;
    let cause = whole_head(target, JOURNALS[0]).await;
    let effect = whole_head(target, JOURNALS[1]).await;
    let order = [before, effect, posted, cause, effect + 1];
    assert!(order.is_sorted(), "{order:?} is no moment");
    assert!(append(target, JOURNALS[1], effect + 1).await);
    assert_eq!(whole_head(target, JOURNALS[1]).await, effect + 1);
}

/// The journal's head, having checked that its rows are exactly that entry's.
async fn whole_head(store: &dyn JournalStore, (journal, bytes): (&str, usize)) -> u64 {
    let head = store.head(journal, None).await.unwrap();
    let mut rows = rows_of(head, bytes);
    rows.extend((1..head).map(|past| row(0, &format!("receipt {past}"), Some(vec![]), Some(FAR))));
    rows.extend((1..head).map(|past| row(1, &format!("latest {past}"), None, None)));
    rows.push(row(0, &format!("receipt {}", head + 1), None, None));
    let (keys, values): (Vec<_>, Vec<_>) = rows.into_iter().map(|r| (r.key, r.value)).unzip();
    assert!(store.get(journal, &keys).await.unwrap() == values, "{journal} is not at {head}");
    head
}

async fn append(store: &dyn JournalStore, (journal, bytes): (&str, usize), number: u64) -> bool {
    let entry = Entry { number, rows: rows_of(number, bytes) };
    store.append(journal, entry.into()).await == Ok(true)
        || store.head(journal, None).await == Ok(number)
}

fn rows_of(number: u64, bytes: usize) -> Vec<Row> {
    let value = || Some(number.to_be_bytes().repeat(bytes / 8));
    let mut rows: Vec<_> = (0..GROUPS).map(|group| row(group, "state", value(), None)).collect();
    rows.push(row(0, &format!("receipt {number}"), Some(vec![]), Some(FAR)));
    rows.push(row(1, &format!("latest {number}"), Some(vec![1]), None));
    rows.push(row(1, &format!("latest {}", number - 1), None, None));
    rows
}

fn row(group: u64, key: &str, value: Option<Vec<u8>>, expires_at: Option<u64>) -> Row {
    let key = RowKey { group: group.to_string().into(), key: key.to_owned().into() };
    Row { key, value: value.map(Bytes::from), expires_at }
}

fn post(topic: &str, cell: Cell) -> Arc<Post> {
    Arc::new(Post { topic: topic.into(), cells: vec![cell] })
}
