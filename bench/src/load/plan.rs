//! Who follows what, and what is posted when. It depends on nothing but its sizes, so every
//! server gets the same.

use std::time::Duration;

use anyhow::{Context, Result};

pub const PAYLOAD_BYTES: usize = 100;

/// Post number `n` goes to topic `n % topics`, and a topic's posts go round its keys.
#[derive(Clone)]
pub struct Plan {
    pub topics: usize,
    pub keys: usize,
    /// Each connection's topics, in order.
    pub follows: Vec<Vec<usize>>,
    /// How long the server may take to catch up. Past it, the run fails.
    pub patience: Duration,
}

/// Some posts, which are numbered on from those before.
#[derive(Clone, Copy)]
pub struct Stage {
    pub posts: usize,
    /// The first posts, which are checked but not measured.
    pub warm_up_posts: usize,
    pub pace: Pace,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// On a schedule, whatever the server does. A burst is due at one moment.
    Rate { per_second: usize, burst: usize },
    /// A post is in flight until all its subscribers have decoded it.
    InFlight(usize),
}

/// The payload repeats the key, for servers that have no keys.
#[derive(Clone)]
pub struct Post {
    pub topic: String,
    pub key: String,
    pub payload: String,
}

impl Plan {
    /// Every topic has as many subscribers as any other.
    pub fn even(topics: usize, connections: usize, subscriptions: usize) -> Self {
        let stride = topics / subscriptions;
        let follows =
            |connection| (0..subscriptions).map(|nth| connection % stride + nth * stride).collect();
        Self::of(topics, (0..connections).map(follows).collect())
    }

    pub fn of(topics: usize, follows: Vec<Vec<usize>>) -> Self {
        Self { topics, keys: 4, follows, patience: Duration::from_secs(30) }
    }

    /// The topic and the key that a post writes.
    pub fn place_of(&self, number: usize) -> (usize, usize) {
        (number % self.topics, number / self.topics % self.keys)
    }

    /// The number of the last of the first `posts` that goes to a topic and key.
    pub fn last_at(&self, posts: usize, topic: usize, key: usize) -> Option<usize> {
        let (first, period) = (key * self.topics + topic, self.keys * self.topics);
        Some(first + posts.checked_sub(first + 1)? / period * period)
    }

    pub fn post(&self, number: usize) -> Post {
        let (topic, key) = self.place_of(number);
        Post::new(topic, key, number)
    }
}

impl Stage {
    pub fn paced(per_second: usize, warm_up: Duration, length: Duration) -> Self {
        let posts = |time: Duration| (per_second as f64 * time.as_secs_f64()) as usize;
        let pace = Pace::Rate { per_second, burst: 1 };
        Self { posts: posts(warm_up + length), warm_up_posts: posts(warm_up), pace }
    }

    /// When its `nth` post is due.
    pub fn time_of(&self, nth: usize) -> Duration {
        let Pace::Rate { per_second, burst } = self.pace else { return Duration::ZERO };
        Duration::from_secs_f64((nth - nth % burst) as f64 / per_second as f64)
    }
}

impl Post {
    pub fn new(topic: usize, key: usize, number: usize) -> Self {
        let mut payload = String::with_capacity(PAYLOAD_BYTES);
        payload += &format!("{key} {number} ");
        // Random, so that a store gains nothing by compressing it.
        let mut random = fastrand::Rng::with_seed(number as u64);
        payload.extend((payload.len()..PAYLOAD_BYTES).map(|_| random.alphanumeric()));
        Self { topic: topic_name(topic), key: key.to_string(), payload }
    }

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

pub fn topic_number(name: &str) -> Option<usize> {
    name.strip_prefix("bench:")?.parse().ok()
}

fn word(payload: &[u8], nth: usize) -> Result<&str> {
    let word = payload.split(|&byte| byte == b' ').nth(nth);
    Ok(str::from_utf8(word.context("a payload that was never posted")?)?)
}
