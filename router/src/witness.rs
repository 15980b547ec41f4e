//! Each router tells another, its witness, which topics it is about to write. After a crash, its
//! successor asks the witness, and proxies read again only those topics.

mod intents;
mod records;

use std::sync::Arc;

use tidings_link::{Link, Routers};
use tidings_proto::link::{Intended, Mark, Witness};
use tokio::time::{sleep, timeout};

use self::records::LastWrites;
pub(crate) use self::{
    intents::{Intent, Intents},
    records::Records,
};
use crate::Router;

/// Writes wait for a witness for this share of the link timeout, and then go on without one.
const PATIENCE_PER_TIMEOUT: u32 = 8;

/// How many leases the last writes of a dead router are kept for.
const KEPT_LEASES: u32 = 6;

/// What a router knows of the last writes of the process whose place it took.
#[derive(Default)]
pub(crate) enum Predecessor {
    #[default]
    Unknown,
    AskingWitness {
        epoch: u64,
        witness: Witness,
    },
    Known(LastWrites),
}

impl Router {
    /// Call this before the first renewal, which replaces the predecessor's lease.
    pub(crate) async fn find_predecessor(&self) {
        let leases = self.registry.leases().await.unwrap_or_default();
        if let Some((_, lease)) = leases.into_iter().find(|(name, _)| *name == self.me.name)
            && let Some(witness) = lease.witness
            && self.host.get().is_some()
        {
            let asking = Predecessor::AskingWitness { epoch: lease.epoch, witness };
            self.predecessor.send_modify(|predecessor| *predecessor = asking);
        }
    }

    /// Whether the predecessor had delivered all its writes to the topic when it sent the mark.
    pub(crate) async fn had_delivered(&self, topic: &str, mark: Mark) -> bool {
        loop {
            match &*self.predecessor.borrow() {
                Predecessor::Unknown => return false,
                Predecessor::Known(writes) => return writes.had_delivered(topic, mark),
                Predecessor::AskingWitness { .. } => {}
            }
            let is_decided = |it: &Predecessor| !matches!(it, Predecessor::AskingWitness { .. });
            let _ = self.predecessor.subscribe().wait_for(is_decided).await;
        }
    }

    pub(crate) async fn work_with_witnesses(self: Arc<Self>, routers: Arc<Routers>) {
        self.ready().await;
        tokio::join!(self.ask_about_predecessor(&routers), self.keep_a_witness(&routers));
    }

    pub(crate) fn forget_old_records(&self) {
        let ring = self.standing.borrow().ring.clone();
        self.records.forget_unlisted(ring.topology(), self.settings.lease * KEPT_LEASES);
    }

    async fn ask_about_predecessor(&self, routers: &Routers) {
        let (epoch, witness) = match &*self.predecessor.borrow() {
            Predecessor::AskingWitness { epoch, witness } => (*epoch, witness.clone()),
            _ => return,
        };
        let ask = async {
            routers.watch().wait_for(|view| view.link_to(&witness.name).is_some()).await.ok()?;
            let link = routers.view().link_to(&witness.name)?.clone();
            link.recall(epoch).await
        };
        let Ok(Some(record)) = timeout(self.settings.link_timeout, ask).await else {
            tracing::info!(
                "nobody knows this router's last writes; if it crashed, its topics are read"
            );
            return self.predecessor.send_modify(|it| *it = Predecessor::Unknown);
        };
        let writes = LastWrites::new(epoch, witness.since, record);
        self.predecessor.send_modify(|it| *it = Predecessor::Known(writes));
        sleep(self.settings.lease * KEPT_LEASES).await;
        self.predecessor.send_modify(|it| *it = Predecessor::Unknown);
    }

    async fn keep_a_witness(&self, routers: &Routers) {
        let mut views = routers.watch();
        loop {
            let mut others = Vec::from_iter(views.borrow_and_update().links().cloned());
            others.retain(|link| link.router() != self.me.name);
            // The next by name comes first, so that each router is the witness of one.
            others.sort_by_key(|link| link.router() < self.me.name.as_str());
            for link in &others {
                self.tell_while_heard(link).await;
            }
            let _ = timeout(self.settings.lease / 4, views.changed()).await;
        }
    }

    /// No write waits for a witness that has not yet answered once.
    async fn tell_while_heard(&self, link: &Link) {
        if !self.tell(link, self.intents.period(), Vec::new()).await {
            return;
        }
        self.intents.adopt(link.router());
        loop {
            let batch = tokio::select! {
                biased;
                () = link.closed() => break,
                batch = self.intents.next_batch() => batch,
            };
            if !self.tell(link, batch.period, batch.topics.clone()).await {
                break;
            }
            self.intents.note_heard(batch);
        }
        tracing::debug!(router = link.router(), "the witness is lost");
        self.intents.retract().await;
    }

    async fn tell(&self, link: &Link, period: u64, topics: Vec<u32>) -> bool {
        let patience = self.settings.link_timeout / PATIENCE_PER_TIMEOUT;
        timeout(patience, link.tell(Intended { epoch: self.me.epoch, period, topics })).await
            == Ok(true)
    }
}

/// Two topics that share one are only read again needlessly.
fn digest(topic: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(topic.as_bytes()) as u32
}
