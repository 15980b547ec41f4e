//! Backups: everything in a store as of one moment, in a form that either store can take in.
//!
//! A [`Source`] lists what it holds, [`take`] packs that into checksummed blocks, a [`Decoder`]
//! checks and unpacks them, and [`load`] puts each into a [`Target`]. docs/backup.md has the format.

mod block;
mod file;
mod load;

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{Stream, stream};
use tidings_proto::Micros;
use tokio::{sync::mpsc, time::sleep};

pub(crate) use self::block::{BLOCK_BYTES, Item};
use self::file::Encoder;
pub use self::{
    block::Block,
    file::{BackupError, Decoder, Summary},
    load::{Target, load},
};
use crate::StoreError;

/// A reader that takes nothing for this long is given up, since a backup weighs on its store.
const STALL_TIME: Duration = Duration::from_secs(600);

/// A long job outlasts this many failures of one request, a second apart.
const FAILURES: u32 = 10;

#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Lists everything, while writes go on, and returns the moment that it stands for.
    async fn export(&self, output: &mut Output) -> Result<Micros, StoreError>;
}

pub struct Output {
    block: Block,
    weight: usize,
    encoder: Encoder,
    pieces: mpsc::Sender<Result<Vec<u8>, StoreError>>,
}

/// The bytes of a backup. Dropping the stream abandons it.
pub fn take(source: Arc<dyn Source>) -> impl Stream<Item = Result<Vec<u8>, StoreError>> {
    let (pieces, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let (block, encoder) = Default::default();
        let mut output = Output { block, weight: 0, encoder, pieces };
        let result = async {
            output.block.moment = Some(source.export(&mut output).await?);
            output.send().await
        };
        let result = result.await;
        // Before a wait for a reader who may never come.
        drop(source);
        if let Err(error) = result {
            let _ = output.pieces.send(Err(error)).await;
        }
    });
    stream::poll_fn(move |cx| receiver.poll_recv(cx))
}

impl Output {
    pub(crate) async fn push(&mut self, item: Item) -> Result<(), StoreError> {
        self.weight += item.weight();
        self.block.push(item);
        if self.weight >= BLOCK_BYTES { self.send().await } else { Ok(()) }
    }

    async fn send(&mut self) -> Result<(), StoreError> {
        self.weight = 0;
        let piece = self.encoder.encode(&mem::take(&mut self.block));
        let sent = self.pieces.send_timeout(Ok(piece), STALL_TIME).await;
        sent.map_err(|_| StoreError::Failed("the backup's reader has stopped".into()))
    }
}

/// The failures so far of a request that is safe to repeat.
#[derive(Default)]
pub(crate) struct Patience(u32);

impl Patience {
    pub async fn run<T, F>(request: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut patience = Self::default();
        loop {
            match request().await {
                Ok(answer) => return Ok(answer),
                Err(error) => patience.bear(error).await?,
            }
        }
    }

    pub async fn bear(&mut self, error: StoreError) -> Result<(), StoreError> {
        self.0 += 1;
        if self.0 > FAILURES {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }
}
