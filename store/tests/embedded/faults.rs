//! Nothing acknowledged is lost to a crash or a full disk.

use std::{collections::BTreeSet, path::Path};

use tempfile::TempDir;

use crate::{
    child::{CELLS_PER_POST, Child, numbered_post},
    conformance::Subject,
    eventually, open_at, the_topic,
};

const OK: &str = "Ok(())";

/// The numbers of the posts in a folder, each of which must be whole.
async fn stored_posts(dir: &Path) -> BTreeSet<u64> {
    let topic = the_topic(&open_at(dir, Subject::clock()).unwrap());
    let cells = topic.read(topic.query()).await.cells;
    let check = |post: &[tidings_proto::Cell]| {
        let number = post[0].key.parse().unwrap();
        assert!(post == numbered_post(number), "post {number} is not whole");
        number
    };
    cells.chunk_by(|a, b| a.key == b.key).map(check).collect()
}

#[tokio::test]
async fn kill_9_loses_nothing_acknowledged_and_splits_no_post() {
    let dir = TempDir::new().unwrap();
    let mut acknowledged = BTreeSet::new();
    // The long rounds go on past the first flush of a memtable.
    for (round, posts) in (0..).zip([1, 30, 4000, 3900, 7, 100]) {
        let mut child = Child::start(dir.path());
        let mut replies = vec![child.ask("flood", round * 100_000)];
        replies.extend((0..posts).map(|_| child.reply().unwrap()));
        replies.extend(child.kill());
        acknowledged.extend(replies.iter().filter_map(|reply| reply.parse::<u64>().ok()));
    }
    assert!(acknowledged.len() >= 8038);
    assert!(stored_posts(dir.path()).await.is_superset(&acknowledged));
}

#[tokio::test]
async fn a_full_disk_fails_posts_but_not_reads_until_there_is_room() {
    let dir = TempDir::new().unwrap();
    let mut child = Child::start(dir.path());
    assert_eq!(child.ask("limit-files", 300_000), OK);
    let mut replies = (0..100).map(|number| (number, child.ask("post", number)));
    let (first_failure, error) = replies.find(|(_, reply)| reply != OK).unwrap();
    assert!(first_failure > 0);
    assert!(error.contains("Unknown") && error.contains("File too large"), "{error}");

    // Each unknown result after the first shows that it has reopened, and failed again.
    let (mut number, mut unknown, mut refused) = (first_failure, 0, BTreeSet::new());
    eventually("it has tried twice to recover", async || {
        number += 1;
        match child.ask("post", number) {
            reply if reply.starts_with("Err(Unknown") => unknown += 1,
            reply if reply.starts_with("Err(Failed") => _ = refused.insert(number),
            reply => panic!("{reply}"),
        }
        assert_eq!(child.ask("count", 0), (first_failure as usize * CELLS_PER_POST).to_string());
        unknown >= 2 && !refused.is_empty()
    })
    .await;

    assert_eq!(child.ask("limit-files", u64::MAX), OK);
    eventually("posts succeed", async || child.ask("post", first_failure) == OK).await;
    child.kill();
    let stored = stored_posts(dir.path()).await;
    assert!((0..=first_failure).all(|number| stored.contains(&number)), "{stored:?}");
    assert!(stored.is_disjoint(&refused), "{stored:?}");
}
