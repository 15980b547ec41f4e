//! What each subscriber holds, against what it should.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use tokio::sync::watch;

use super::plan::{Plan, Post, Stage, topic_name, topic_number};

pub struct Ledger {
    plan: Arc<Plan>,
    posts: Vec<Entry>,
    /// For each subscriber, for each of its topics and keys, the number of the post held.
    holdings: Vec<Vec<Option<u32>>>,
    /// Cells, over all subscribers, that do not yet hold their last post.
    outstanding: usize,
    timing: Option<Timing>,
    /// Every post before this number has reached all its subscribers.
    pub landed: watch::Sender<usize>,
}

struct Entry {
    post: Post,
    /// Its subscribers that have not decoded it.
    owed: usize,
}

struct Timing {
    stage: Stage,
    first: usize,
    start: Instant,
    latency: Histogram<u64>,
}

impl Ledger {
    pub fn new(plan: Arc<Plan>) -> Self {
        let holdings = plan.follows.iter().map(|topics| vec![None; topics.len() * plan.keys]);
        let (holdings, landed) = (holdings.collect(), watch::Sender::new(0));
        Self { plan, posts: Vec::new(), holdings, outstanding: 0, timing: None, landed }
    }

    /// Adds the next posts to what subscribers must end up with. Returns the first one's number.
    pub fn expect(&mut self, posts: usize) -> usize {
        let (first, mut followers) = (self.posts.len(), vec![0; self.plan.topics]);
        self.plan.follows.iter().flatten().for_each(|&topic| followers[topic] += 1);
        for number in first..first + posts {
            let owed = followers[self.plan.place_of(number).0];
            self.posts.push(Entry { post: self.plan.post(number), owed });
        }
        self.outstanding = self.faults().count();
        self.landed.send_replace(first);
        first
    }

    /// The stage is that of the last posts to be expected.
    pub fn start_clock(&mut self, stage: Stage) -> Instant {
        let (first, start) = (self.posts.len() - stage.posts, Instant::now());
        let latency = Histogram::new(3).expect("three digits are allowed");
        self.timing = Some(Timing { stage, first, start, latency });
        start
    }

    /// The latency of each measured delivery that was decoded, and how many were not.
    pub fn stop_clock(&mut self) -> (Histogram<u64>, u64) {
        let Timing { stage, first, latency, .. } = self.timing.take().expect("it was started");
        let measured = &self.posts[first + stage.warm_up_posts..];
        (latency, measured.iter().map(|entry| entry.owed as u64).sum())
    }

    pub fn post(&self, number: usize) -> Post {
        self.posts[number].post.clone()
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
        let held = topic_number(topic).and_then(|number| self.holding(subscriber, number));
        let held = held.with_context(|| format!("{topic} was not asked for"))?;
        ensure!(held.iter().flatten().count() == cells.len(), "a snapshot of {topic} lost a key");
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.outstanding == 0
    }

    /// Fails unless every subscriber holds the last post to each of its keys.
    pub fn check(&self) -> Result<()> {
        let Some((subscriber, topic, key, held)) = self.faults().next() else { return Ok(()) };
        bail!(
            "{} cells ended wrong: subscriber {subscriber} holds post {held:?} at {} {key}, not {:?}",
            self.outstanding,
            topic_name(topic),
            self.plan.last_at(self.posts.len(), topic, key),
        )
    }

    /// False if the subscriber already held it.
    fn take(&mut self, subscriber: usize, topic: &str, key: &str, payload: &[u8]) -> Result<bool> {
        let number = Post::number_in(payload)?;
        let is_exact = |Entry { post, .. }: &Entry| {
            (&*post.topic, &*post.key, post.payload.as_bytes()) == (topic, key, payload)
        };
        let was_posted = self.posts.get(number).is_some_and(is_exact);
        ensure!(was_posted, "{topic} {key} got a value that was never posted to it");
        let place = self.plan.place_of(number);
        let holding = self.holding(subscriber, place.0);
        let held = &mut holding.with_context(|| format!("{topic} was not asked for"))?[place.1];
        ensure!(*held <= Some(number as u32), "{topic} {key} went back to post {number}");
        if held.replace(number as u32) == Some(number as u32) {
            return Ok(false);
        }
        let last = self.plan.last_at(self.posts.len(), place.0, place.1);
        self.outstanding -= usize::from(last == Some(number));
        self.count_delivery(number)?;
        Ok(true)
    }

    fn count_delivery(&mut self, number: usize) -> Result<()> {
        self.posts[number].owed -= 1;
        if self.posts[number].owed == 0 {
            self.landed.send_modify(|landed| {
                *landed += self.posts[*landed..].iter().take_while(|post| post.owed == 0).count();
            });
        }
        if let Some(Timing { stage, first, start, latency }) = &mut self.timing
            && number >= *first + stage.warm_up_posts
        {
            let late = start.elapsed().saturating_sub(stage.time_of(number - *first));
            latency.record(late.as_micros() as u64)?;
        }
        Ok(())
    }

    fn holding(&mut self, subscriber: usize, topic: usize) -> Option<&mut [Option<u32>]> {
        let nth = self.plan.follows[subscriber].binary_search(&topic).ok()?;
        self.holdings[subscriber].chunks_mut(self.plan.keys).nth(nth)
    }

    /// Each subscriber, topic and key that lacks its last post, with what is held there.
    fn faults(&self) -> impl Iterator<Item = (usize, usize, usize, Option<usize>)> {
        let keys = self.plan.keys;
        let cells = self.holdings.iter().enumerate().flat_map(move |(subscriber, holdings)| {
            holdings.iter().enumerate().map(move |(nth, held)| {
                let topic = self.plan.follows[subscriber][nth / keys];
                (subscriber, topic, nth % keys, held.map(|number| number as usize))
            })
        });
        cells.filter(|&(_, topic, key, held)| {
            held != self.plan.last_at(self.posts.len(), topic, key)
        })
    }
}
