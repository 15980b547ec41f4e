//! Who follows what, and what is posted when. It depends on nothing but its sizes, so every
//! server gets the same.

use std::time::Duration;

use anyhow::{Context, Result};

pub const PAYLOAD_BYTES: usize = 100;

/// A topic's posts go round this many keys, so that they both add and overwrite.
pub const KEYS: [&str; 4] = ["a", "b", "c", "d"];

/// Post number `n` goes to topic `n % topics`.
#[derive(Clone)]
pub struct Plan {
    pub topics: usize,
    pub connections: usize,
    /// For each connection.
    pub subscriptions: usize,
    pub posts: usize,
    /// The first posts, which are checked but not measured.
    pub warm_up_posts: usize,
    /// Posts a second.
    pub rate: usize,
    /// Posts that share one scheduled time.
    pub burst: usize,
    /// How long the server may take to catch up. Past it, the run fails.
    pub patience: Duration,
}

/// The payload repeats the key, for servers that have no keys.
pub struct Post {
    pub topic: String,
    pub key: &'static str,
    pub payload: String,
}

impl Plan {
    pub fn topics_of(&self, connection: usize) -> impl Iterator<Item = usize> {
        let stride = self.topics / self.subscriptions;
        (0..self.subscriptions).map(move |nth| (connection + nth * stride) % self.topics)
    }

    pub fn time_of(&self, number: usize) -> Duration {
        Duration::from_secs_f64((number - number % self.burst) as f64 / self.rate as f64)
    }

    /// The topic and the key that a post writes.
    pub fn place_of(&self, number: usize) -> (usize, usize) {
        (number % self.topics, number / self.topics % KEYS.len())
    }

    /// The number of the last post to a topic and key.
    pub fn last_at(&self, topic: usize, key: usize) -> Option<usize> {
        let (first, period) = (key * self.topics + topic, KEYS.len() * self.topics);
        Some(first + self.posts.checked_sub(first + 1)? / period * period)
    }

    pub fn post(&self, number: usize) -> Post {
        let (topic, key) = self.place_of(number);
        let mut payload = format!("{} {number} ", KEYS[key]);
        // Random, so that a store gains nothing by compressing it.
        let mut random = fastrand::Rng::with_seed(number as u64);
        payload.extend((payload.len()..PAYLOAD_BYTES).map(|_| random.alphanumeric()));
        Post { topic: topic_name(topic), key: KEYS[key], payload }
    }
}

impl Post {
    pub fn key_in(payload: &[u8]) -> Result<&str> {
        word(payload, 0)
    }

    pub fn number_in(payload: &[u8]) -> Result<usize> {
        Ok(word(payload, 1)?.parse()?)
    }
}

pub fn topic_name(topic: usize) -> String {
    format!("bench:{topic}")
}

fn word(payload: &[u8], nth: usize) -> Result<&str> {
    str::from_utf8(payload)?.split(' ').nth(nth).context("a payload that was never posted")
}
