//! Deleting a field, a key or a topic, with counters and with real times for `ts`.

use tidings_proto::Cell;

use super::Subject;

fn put(key: &str, field: &str, ts: u64) -> Cell {
    Cell::put(key, field, "v", ts)
}

/// Each covers the cell (k, f).
fn deletions(ts: u64) -> [Cell; 3] {
    [Cell::delete_field("k", "f", ts), Cell::delete_key("k", ts), Cell::delete_topic(ts)]
}

fn bases(subject: &Subject) -> [u64; 2] {
    [0, subject.in_hours(0)]
}

pub async fn each_scope_removes_only_what_it_covers(subject: &Subject) {
    for base in bases(subject) {
        let [j, kf, kg, l] = [("j", "f"), ("k", "f"), ("k", "g"), ("l", "f")]
            .map(|(key, field)| put(key, field, base + 1));
        let left = [vec![j.clone(), kg.clone(), l.clone()], vec![j.clone(), l.clone()], vec![]];
        for (deletion, left) in deletions(base + 1).into_iter().zip(left) {
            let cells = [j.clone(), kf.clone(), kg.clone(), l.clone(), deletion];
            subject.assert_merge(&cells, &left).await;
        }
    }
}

pub async fn late_older_writes_stay_dead(subject: &Subject) {
    for base in bases(subject) {
        for deletion in deletions(base + 2) {
            let topic = subject.topic();
            topic.post_each(&[deletion, put("k", "f", base + 1), put("k", "f", base + 2)]).await;
            assert_eq!(topic.live().await, []);
            topic.post(&[put("k", "f", base + 3)]).await;
            assert_eq!(topic.live().await, [put("k", "f", base + 3)]);
        }
    }
}

pub async fn newer_cells_survive_a_deletion(subject: &Subject) {
    for base in bases(subject) {
        for deletion in deletions(base + 2) {
            let newer = put("k", "f", base + 3);
            subject.assert_merge(&[newer.clone(), deletion], &[newer]).await;
        }
        for deletion in [Cell::delete_key("k", base + 2), Cell::delete_topic(base + 2)] {
            let newer = put("k", "g", base + 3);
            let cells = [put("k", "f", base + 1), newer.clone(), put("k", "h", base + 2), deletion];
            subject.assert_merge(&cells, &[newer]).await;
        }
    }
}

pub async fn an_older_deletion_does_not_replace_a_newer(subject: &Subject) {
    for newer in deletions(5) {
        for older in deletions(2) {
            subject.assert_merge(&[newer.clone(), older, put("k", "f", 4)], &[]).await;
        }
    }
}

pub async fn a_deletion_and_values_share_a_post(subject: &Subject) {
    for deletion in [Cell::delete_key("k", 2), Cell::delete_topic(2)] {
        let topic = subject.topic();
        topic.post(&[put("k", "a", 1), put("k", "b", 1)]).await;
        topic.post(&[put("k", "b", 3), put("k", "c", 2), deletion, put("k", "d", 3)]).await;
        assert_eq!(topic.live().await, [put("k", "b", 3), put("k", "d", 3)]);
    }
}
