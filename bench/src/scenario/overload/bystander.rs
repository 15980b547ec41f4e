//! A backend that posts on a schedule, and a player who subscribes to it. Neither tries again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tidings_client::{Backend, Cell, Event};
use tidings_proto::{Subscribe, client_frame::Command, connect::Mode, server_frame::Body};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    target::{BYSTANDER, Target, Transport},
    wire::{Wire, encode},
};
use crate::load::{PAYLOAD_BYTES, Stage, schedule};

pub const TOPIC: &str = "bystander";

pub struct Bystander {
    backend: Backend,
    wire: Wire,
    patience: Duration,
    /// Each post has its number as its key, so that none can be merged away.
    next_number: usize,
}

/// What became of one stage's posts.
pub struct Deliveries {
    /// Those that were refused, or did not arrive.
    pub lost: usize,
    /// Of the first loss.
    pub cause: Option<String>,
    /// From when a post was due until it arrived. A lost one counts for all the patience.
    pub p99: Duration,
    /// From when a post was due until it was sent, which is the generator's part of the latency.
    pub lateness_p99: Duration,
}

#[derive(Clone, Copy, Default)]
struct Post {
    lateness: Duration,
    latency: Option<Duration>,
    is_refused: bool,
}

impl Bystander {
    pub async fn join(target: &Target, transport: Transport, patience: Duration) -> Result<Self> {
        let transport = transport.for_players();
        let subscribe = async {
            let mut wire = Wire::connect(target, transport, BYSTANDER, Mode::Automatic).await?;
            let subscribe = Subscribe { topic: TOPIC.into(), ..Subscribe::default() };
            wire.write(encode(transport, Command::Subscribe(subscribe))).await?;
            while !matches!(wire.receive().await?, Body::Snapshot(first) if first.topic == TOPIC) {}
            anyhow::Ok(wire)
        };
        let wire =
            timeout(patience, subscribe).await.context("the bystander cannot subscribe")??;
        let backend = Backend::new(&format!("http://{}", target.api), &target.api_key)?;
        Ok(Self { backend, wire, patience, next_number: 0 })
    }

    pub async fn measure(&mut self, stage: Stage) -> Deliveries {
        let first = self.next_number;
        self.next_number += stage.posts;
        let start = Instant::now();
        let since_due = |nth| start.elapsed().saturating_sub(stage.time_of(nth));
        let mut due = schedule(stage, 0, 1, start);
        let mut deadline = Box::pin(sleep(stage.time_of(stage.posts) + self.patience));
        let mut posts: Vec<Post> = Vec::new();
        let mut calls = JoinSet::new();
        let mut cause = None;
        // The posts before this one have all arrived or been refused.
        let mut settled = 0;
        while settled < stage.posts || !calls.is_empty() {
            tokio::select! {
                Ok(()) = due.changed() => {
                    for nth in posts.len()..*due.borrow_and_update() {
                        posts.push(Post { lateness: since_due(nth), ..Post::default() });
                        let backend = self.backend.clone();
                        calls.spawn(async move { (nth, backend.post(event(first + nth)).await) });
                    }
                }
                Some(Ok((nth, result))) = calls.join_next() => {
                    if let Err(error) = result {
                        posts[nth].is_refused = true;
                        cause.get_or_insert(format!("a post was refused: {error}"));
                    }
                }
                frame = self.wire.receive() => match frame {
                    Ok(body) => {
                        for nth in numbers(body).filter_map(|number| number.checked_sub(first)) {
                            posts[nth].latency.get_or_insert(since_due(nth));
                        }
                    }
                    Err(error) => {
                        cause.get_or_insert(format!("the subscription ended: {error}"));
                        break;
                    }
                },
                () = &mut deadline => {
                    cause.get_or_insert(format!("a post did not arrive in {:?}", self.patience));
                    break;
                }
            }
            let is_settled = |post: &&Post| post.is_refused || post.latency.is_some();
            settled += posts[settled..].iter().take_while(is_settled).count();
        }
        posts.resize(stage.posts, Post::default());
        Deliveries::of(&posts, stage.warm_up_posts, self.patience, cause)
    }
}

impl Deliveries {
    fn of(posts: &[Post], warm_up: usize, patience: Duration, cause: Option<String>) -> Self {
        let latency = |post: &Post| post.latency.filter(|_| !post.is_refused);
        let measured = &posts[warm_up..];
        Self {
            lost: posts.iter().filter(|post| latency(post).is_none()).count(),
            cause,
            p99: p99(measured.iter().map(|post| latency(post).unwrap_or(patience)).collect()),
            lateness_p99: p99(measured.iter().map(|post| post.lateness).collect()),
        }
    }
}

fn event(number: usize) -> Vec<Event> {
    vec![Event::put(TOPIC, number.to_string(), "f", "x".repeat(PAYLOAD_BYTES))]
}

/// Of the posts that a frame delivers.
fn numbers(body: Body) -> impl Iterator<Item = usize> {
    let cells = match body {
        Body::Update(update) if update.topic == TOPIC => update.cells,
        Body::Snapshot(snapshot) if snapshot.topic == TOPIC => snapshot.cells,
        _ => Vec::new(),
    };
    cells.into_iter().filter_map(|cell: Cell| cell.key.parse().ok())
}

fn p99(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() * 99 / 100).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_or_missing_post_is_lost_and_counts_as_slow() {
        let patience = Duration::from_secs(10);
        let arrived = Post { latency: Some(Duration::from_millis(2)), ..Post::default() };
        let mut posts = vec![arrived; 200];
        let judge = |posts: &[Post]| {
            let Deliveries { lost, p99, .. } = Deliveries::of(posts, 0, patience, None);
            (lost, p99)
        };
        assert_eq!(judge(&posts), (0, Duration::from_millis(2)));
        posts[0].is_refused = true;
        posts[1].latency = None;
        assert_eq!(judge(&posts), (2, patience));
    }
}
