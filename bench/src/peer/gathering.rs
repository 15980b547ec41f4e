//! Gathers a peer's posts into batches by the rule of Tidings's own publisher, so that every server
//! gets its posts in the same groups.

use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tidings_client::PublisherOptions;
use tidings_proto::Pace;
use tokio::{sync::mpsc, task::JoinHandle, time::sleep};

use super::Poster;
use crate::load::Post;

/// Moments at which posts fell due, and that wait for a batch. Past it, the generator waits.
const WAITING: usize = 1 << 16;

type Due = (Instant, Vec<Post>);
type Inner = Box<dyn Poster>;

pub struct Gathering {
    idle: Option<Inner>,
    running: Option<(mpsc::Sender<Due>, JoinHandle<Result<Inner>>)>,
}

pub fn gathered(poster: impl Poster + 'static) -> Inner {
    Box::new(Gathering { idle: Some(Box::new(poster)), running: None })
}

#[async_trait]
impl Poster for Gathering {
    async fn send(&mut self, posts: Vec<Post>) -> Result<()> {
        if let Some(poster) = self.idle.take() {
            let (queue, waiting) = mpsc::channel(WAITING);
            self.running = Some((queue, tokio::spawn(gather(poster, waiting))));
        }
        let (queue, _) = self.running.as_ref().context("an earlier post failed")?;
        if queue.send((Instant::now(), posts)).await.is_err() {
            self.finish().await?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        if let Some((queue, task)) = self.running.take() {
            drop(queue);
            self.idle = Some(task.await??);
        }
        Ok(())
    }
}

async fn gather(mut poster: Inner, mut waiting: mpsc::Receiver<Due>) -> Result<Inner> {
    let linger = PublisherOptions::default().linger;
    let mut pace = Pace::new(linger);
    while let Some((first, mut posts)) = waiting.recv().await {
        let is_lingering = pace.should_hold(posts.len() + waiting.len(), Instant::now());
        if is_lingering {
            sleep(linger).await;
        }
        let mut last = first;
        while let Ok((at, more)) = waiting.try_recv() {
            last = at;
            posts.extend(more);
        }
        if is_lingering {
            pace.held(posts.len(), last - first, Instant::now());
        }
        poster.send(posts).await?;
    }
    poster.finish().await.map(|()| poster)
}
