//! Keeps every topic registered at its routers, as they come and go.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::try_join_all};
use tidings_link::Link;
use tokio::{
    task::yield_now,
    time::{timeout, timeout_at},
};

use super::Topics;
use crate::topic::Topic;

/// The topics that move in one step, and share one confirmation from each router.
const BATCH_TOPICS: usize = 512;

/// A batch waits this long for the one before, so that posts do not queue behind registrations,
/// and a router that hangs holds up little.
const BATCH_PATIENCE: Duration = Duration::from_millis(20);

/// Topics that have moved, and the links that must confirm it.
#[derive(Default)]
struct Handover {
    topics: Vec<Arc<Topic>>,
    links: Vec<Arc<Link>>,
}

impl Topics {
    pub(super) async fn follow_routers(&self) {
        let mut views = self.routers.watch();
        loop {
            let list = views.borrow_and_update().version();
            let mut topics = self.all_by_client();
            while !topics.is_empty() {
                self.await_new_links().await;
                let handover = self.reroute_batch(&mut topics);
                if handover.topics.is_empty() {
                    yield_now().await;
                } else {
                    let finish = self.stopped.clone().run_until_cancelled_owned(handover.confirm());
                    let _ = timeout(BATCH_PATIENCE, self.tasks.spawn(finish)).await;
                }
            }
            self.routers.view().report_following(list);
            let Ok(()) = views.changed().await else { return };
        }
    }

    /// One client's topics come together, so that its notices share a write.
    fn all_by_client(&self) -> Vec<Arc<Topic>> {
        let mut topics = self.all();
        let mut places = HashMap::new();
        topics.sort_by_cached_key(|topic| {
            let client = topic.lock().outboxes().next().map(|outbox| Arc::as_ptr(outbox).addr());
            let next = places.len();
            *places.entry(client).or_insert(next)
        });
        topics
    }

    /// A router can take topics over only once it is linked, which is moments after it is listed.
    async fn await_new_links(&self) {
        while let Some(until) = self.routers.view().awaits_link_until() {
            let mut views = self.routers.watch();
            let linked = views.wait_for(|view| view.awaits_link_until().is_none());
            let _ = timeout_at(until, linked).await;
        }
    }

    fn reroute_batch(&self, topics: &mut Vec<Arc<Topic>>) -> Handover {
        let mut handover = Handover::default();
        for _ in 0..BATCH_TOPICS {
            let Some(topic) = topics.last() else { break };
            let mut state = topic.lock();
            // The view is taken under the lock, or a refresh could have used a later one.
            let view = self.routers.view();
            if view.awaits_link_until().is_some() {
                break;
            }
            let has_moved = state.reroute(&view, &mut handover.links);
            drop(state);
            handover.topics.extend(topics.pop().filter(|_| has_moved));
        }
        handover
    }
}

impl Handover {
    fn confirm(self) -> impl Future<Output = ()> {
        let confirmations = try_join_all(Vec::from_iter(self.links.iter().map(Link::confirm)));
        confirmations.map(move |result| match result {
            Ok(_) => self.finish(),
            Err(()) => self.topics.iter().for_each(|topic| topic.lock().fail_handover()),
        })
    }

    fn finish(self) {
        let finish = |topic: &&Arc<Topic>| topic.lock().finish_handover(&self.links);
        let fresh = self.topics.iter().filter(finish).count();
        if fresh > 0 {
            tracing::debug!("{fresh} topics are fresh again with no read");
        }
    }
}
