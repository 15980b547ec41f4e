//! What each subscriber holds, against what it should.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;

use super::plan::{KEYS, Plan, Post, topic_name};

pub struct Ledger {
    plan: Arc<Plan>,
    posts: Vec<Post>,
    /// For each subscriber.
    holdings: Vec<Vec<Holding>>,
    /// Cells, over all subscribers, that do not yet hold their last post.
    outstanding: usize,
    start: Option<Instant>,
    latency: Histogram<u64>,
}

struct Holding {
    topic: usize,
    /// For each key, the number of the post held.
    posts: [Option<usize>; KEYS.len()],
}

impl Ledger {
    pub fn new(plan: Arc<Plan>) -> Self {
        let empty = |topic| Holding { topic, posts: Default::default() };
        let holdings: Vec<Vec<_>> =
            (0..plan.connections).map(|id| plan.topics_of(id).map(empty).collect()).collect();
        let owed = |holding: &Holding| holding.faults(&plan).count();
        Self {
            posts: (0..plan.posts).map(|number| plan.post(number)).collect(),
            outstanding: holdings.iter().flatten().map(owed).sum(),
            holdings,
            start: None,
            latency: Histogram::new(3).expect("three digits are allowed"),
            plan,
        }
    }

    pub fn begin(&mut self, start: Instant) {
        self.start = Some(start);
    }

    pub fn value(
        &mut self,
        subscriber: usize,
        topic: &str,
        key: &str,
        payload: &[u8],
    ) -> Result<()> {
        let is_new = self.take(subscriber, topic, key, payload)?;
        ensure!(is_new, "{topic} {key} was delivered twice");
        Ok(())
    }

    /// Only what is new in it counts as delivered.
    pub fn snapshot(
        &mut self,
        subscriber: usize,
        topic: &str,
        cells: &[(&str, &[u8])],
    ) -> Result<()> {
        for (key, payload) in cells {
            self.take(subscriber, topic, key, payload)?;
        }
        let mut holdings = self.holdings[subscriber].iter();
        let holding = holdings.find(|holding| topic_name(holding.topic) == topic);
        let held = holding.with_context(|| format!("{topic} was not asked for"))?.posts;
        ensure!(held.iter().flatten().count() == cells.len(), "a snapshot of {topic} lost a key");
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.outstanding == 0
    }

    /// Gives the latencies only if every subscriber holds the last post to each of its keys.
    pub fn check(&self) -> Result<Histogram<u64>> {
        for (subscriber, holdings) in self.holdings.iter().enumerate() {
            for holding in holdings {
                if let Some(key) = holding.faults(&self.plan).next() {
                    bail!(
                        "{} cells ended wrong: subscriber {subscriber} holds post {:?} at {} {}, \
                         not {:?}",
                        self.outstanding,
                        holding.posts[key],
                        topic_name(holding.topic),
                        KEYS[key],
                        self.plan.last_at(holding.topic, key),
                    );
                }
            }
        }
        Ok(self.latency.clone())
    }

    /// False if the subscriber already held it.
    fn take(&mut self, subscriber: usize, topic: &str, key: &str, payload: &[u8]) -> Result<bool> {
        let number = Post::number_in(payload)?;
        let is_exact = |post: &Post| {
            (&*post.topic, post.key, post.payload.as_bytes()) == (topic, key, payload)
        };
        let (Some(start), true) = (self.start, self.posts.get(number).is_some_and(is_exact)) else {
            bail!("{topic} {key} got a value that was never posted to it");
        };
        let place = self.plan.place_of(number);
        let holding = self.holdings[subscriber].iter_mut().find(|held| held.topic == place.0);
        let held =
            &mut holding.with_context(|| format!("{topic} was not asked for"))?.posts[place.1];
        ensure!(*held <= Some(number), "{topic} {key} went back to post {number}");
        if held.replace(number) == Some(number) {
            return Ok(false);
        }
        self.outstanding -= usize::from(self.plan.last_at(place.0, place.1) == Some(number));
        if number >= self.plan.warm_up_posts {
            let latency = start.elapsed().saturating_sub(self.plan.time_of(number));
            self.latency.record(latency.as_micros() as u64)?;
        }
        Ok(true)
    }
}

impl Holding {
    /// The keys that do not hold their last post.
    fn faults(&self, plan: &Plan) -> impl Iterator<Item = usize> {
        (0..KEYS.len()).filter(|&key| self.posts[key] != plan.last_at(self.topic, key))
    }
}
