//! The open-loop load: subscribers on sockets, and posts sent on a schedule whatever the server does.

mod ledger;
mod plan;
mod subscriber;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

pub use self::plan::{PAYLOAD_BYTES, Plan, Post};
use self::{ledger::Ledger, subscriber::Subscriber};
use crate::{
    host::check_open_files,
    peer::{Peer, Poster},
    process::cpu_time,
};

/// Handshakes under way. It stays within common listen backlogs.
const JOINING: usize = 100;

const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Load<'a> {
    peer: &'a dyn Peer,
    plan: Arc<Plan>,
    ledger: Arc<Mutex<Ledger>>,
    subscribers: JoinSet<anyhow::Error>,
}

/// The part of a run after its warm-up.
pub struct Outcome {
    /// One entry, in microseconds from its scheduled time, for each delivery that was decoded.
    pub latency: Histogram<u64>,
    pub elapsed: Duration,
    pub server_cpu: Duration,
    pub generator_cpu: Duration,
}

impl<'a> Load<'a> {
    /// Resolves once every subscription is in place.
    pub async fn subscribe(peer: &'a dyn Peer, plan: Plan) -> Result<Self> {
        check_open_files(plan.connections)?;
        let plan = Arc::new(plan);
        let ledger = Arc::new(Mutex::new(Ledger::new(plan.clone())));
        let join = async |id| {
            let subscriber = timeout(JOIN_TIMEOUT, Subscriber::join(peer, &plan, id, &ledger));
            let joined = async { subscriber.await? }.await;
            joined.with_context(|| format!("subscriber {id} could not join"))
        };
        let mut subscribers = JoinSet::new();
        let joining = stream::iter(0..plan.connections).map(join).buffer_unordered(JOINING);
        joining
            .try_for_each(|subscriber| {
                subscribers.spawn(subscriber.listen());
                async { Ok(()) }
            })
            .await?;
        Ok(Self { peer, plan, ledger, subscribers })
    }

    /// Sends the plan's posts. It fails unless every subscriber ends up holding the right values.
    pub async fn post(&mut self) -> Result<Outcome> {
        tokio::select! {
            outcome = measure(self.peer, &self.plan, &self.ledger) => outcome,
            Some(failure) = self.subscribers.join_next() => Err(failure?),
        }
    }

    /// Lets time pass. It fails if a subscriber does, now or since the last call.
    pub async fn idle(&mut self, time: Duration) -> Result<()> {
        match timeout(time, self.subscribers.join_next()).await {
            Ok(Some(failure)) => Err(failure?),
            _ => Ok(()),
        }
    }
}

async fn measure(peer: &dyn Peer, plan: &Arc<Plan>, ledger: &Mutex<Ledger>) -> Result<Outcome> {
    let mut poster = peer.poster().await?;
    let start = Instant::now();
    ledger.lock().begin(start);
    let mut pacer = Pacer::start(plan.clone(), start);
    let cpu = || anyhow::Ok((cpu_time(peer.pid())?, cpu_time(std::process::id())?));

    pacer.send_up_to(plan.warm_up_posts, &mut *poster).await?;
    let (began, before) = (Instant::now(), cpu()?);
    pacer.send_up_to(plan.posts, &mut *poster).await?;
    timeout(plan.patience, poster.finish()).await.context("posts went unanswered")??;
    let sent = Instant::now();
    while !ledger.lock().is_complete() && sent.elapsed() < plan.patience {
        sleep(Duration::from_millis(5)).await;
    }
    let (elapsed, after) = (began.elapsed(), cpu()?);

    let latency = ledger.lock().check()?;
    Ok(Outcome {
        latency,
        elapsed,
        server_cpu: after.0 - before.0,
        generator_cpu: after.1 - before.1,
    })
}

/// Says how many posts are due. It has a thread, since Tokio's timers round up to a millisecond.
struct Pacer {
    plan: Arc<Plan>,
    due: watch::Receiver<usize>,
    sent: usize,
}

impl Pacer {
    /// The thread ends with the plan, or when the pacer is dropped.
    fn start(plan: Arc<Plan>, start: Instant) -> Self {
        let (announce, due) = watch::channel(0);
        let pacer = Self { plan: plan.clone(), due, sent: 0 };
        thread::spawn(move || {
            for first in (0..plan.posts).step_by(plan.burst) {
                thread::sleep(plan.time_of(first).saturating_sub(start.elapsed()));
                if announce.send(first + plan.burst).is_err() {
                    return;
                }
            }
        });
        pacer
    }

    async fn send_up_to(&mut self, end: usize, poster: &mut dyn Poster) -> Result<()> {
        while self.sent < end {
            let due = end.min(*self.due.wait_for(|&due| due > self.sent).await?);
            let posts = (self.sent..due).map(|number| self.plan.post(number)).collect();
            let sent = timeout(self.plan.patience, poster.send(posts)).await;
            sent.context("the server stopped taking posts")??;
            self.sent = due;
        }
        Ok(())
    }
}
