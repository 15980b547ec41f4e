//! Puts plain posts in the change feed, once they are stored and before they are acknowledged.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tidings_link::Encoder;
use tidings_metrics::Trouble;
use tidings_proto::{
    Error,
    link::{Post, SentPost},
};
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use crate::Router;

/// The caller hears of the first failure. The rest are for a caller that does not post again.
const ATTEMPTS: u32 = 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// What a call that waits counts for beyond its posts.
const WAITING_BYTES: usize = 1024;

static FAILED: Trouble = Trouble::new("stored posts fail to reach the change feed");

/// The posts of one call. They go to one shard, so that they share a write.
pub(crate) struct Record {
    /// The first post's, which chooses the shard.
    topic: String,
    changes: Vec<Bytes>,
}

impl Router {
    /// `None` if the feed keeps none of the posts.
    pub(crate) fn record_of(&self, posts: &[Arc<Post>], sent: &[SentPost]) -> Option<Record> {
        let recording = self.host.get()?.recording();
        let kept = posts.iter().zip(sent).filter(|(post, _)| recording.covers(&post.topic));
        let mut kept = kept.peekable();
        let topic = kept.peek()?.0.topic.clone();
        let mut encoder = Encoder::default();
        Some(Record {
            topic,
            changes: kept.map(|(_, change)| encoder.encode_post(change)).collect(),
        })
    }

    pub(crate) async fn record(
        &self,
        Record { topic, changes }: Record,
        room: &mut OwnedSemaphorePermit,
        on_failure: impl Fn(Error),
    ) {
        let host = self.host.get().expect("it has made a record");
        let seat =
            host.take_waiting_room(changes.iter().map(Bytes::len).sum::<usize>() + WAITING_BYTES);
        if seat.is_some() {
            // The log needs the write budget. The last byte holds back a handover.
            drop(room.split(room.num_permits().saturating_sub(1)));
        }
        for _ in 0..ATTEMPTS {
            let Err(error) = host.routers().record(&topic, changes.clone()).await else { return };
            FAILED.report(&error);
            on_failure(error);
            sleep(RETRY_INTERVAL).await;
        }
    }
}
