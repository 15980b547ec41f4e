//! Posts to Centrifugo, in as many `Batch` calls at once as Tidings's publisher makes.

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use tidings_client::PublisherOptions;
use tokio::task::JoinSet;
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use super::messages::{Answers, Batch, Call, MapPublish, Publish};
use crate::{load::Post, peer::Poster};

const BATCH_PATH: &str = "/centrifugal.centrifugo.api.CentrifugoApi/Batch";

pub struct Batches {
    channel: Channel,
    has_maps: bool,
    calls: JoinSet<Result<()>>,
}

impl Batches {
    pub async fn connect(address: SocketAddr, has_maps: bool) -> Result<Self> {
        let channel = Channel::from_shared(format!("http://{address}"))?.connect().await?;
        Ok(Self { channel, has_maps, calls: JoinSet::new() })
    }

    async fn wait_until_at_most(&mut self, calls: usize) -> Result<()> {
        while self.calls.len() > calls {
            self.calls.join_next().await.expect("there are some")??;
        }
        Ok(())
    }
}

#[async_trait]
impl Poster for Batches {
    async fn send(&mut self, posts: Vec<Post>) -> Result<()> {
        let calls = posts.into_iter().map(|post| call(post, self.has_maps)).collect();
        self.calls.spawn(publish(Grpc::new(self.channel.clone()), Batch { calls }));
        self.wait_until_at_most(PublisherOptions::default().requests - 1).await
    }

    async fn finish(&mut self) -> Result<()> {
        self.wait_until_at_most(0).await
    }
}

fn call(Post { topic: channel, key, payload: data }: Post, has_maps: bool) -> Call {
    if has_maps {
        Call { publish: None, map_publish: Some(MapPublish { channel, key, data }) }
    } else {
        Call { publish: Some(Publish { channel, data }), map_publish: None }
    }
}

async fn publish(mut grpc: Grpc<Channel>, batch: Batch) -> Result<()> {
    let (count, codec) = (batch.calls.len(), ProstCodec::<Batch, Answers>::default());
    grpc.ready().await?;
    let reply = grpc.unary(Request::new(batch), BATCH_PATH.parse()?, codec).await?.into_inner();
    ensure!(reply.answers.len() == count, "Centrifugo left posts unanswered");
    match reply.answers.into_iter().find_map(|answer| answer.error) {
        Some(error) => bail!("Centrifugo refused a post: {}", error.message),
        None => Ok(()),
    }
}
