//! Adds up a player's clicks, and sends them one batch at a time.

use std::{mem, sync::Arc, time::Duration};

use tidings_proto::{Error, Increment};
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Client, may_pass, social::fresh_id};

/// The greatest amount that the server takes.
const MOST: u64 = i64::MAX as u64;

/// When it is dropped, what is left is tried once more in the background.
pub struct BatchedCounter {
    tally: Arc<Tally>,
    _stop: DropGuard,
}

struct Tally {
    client: Client,
    name: String,
    unsent: parking_lot::Mutex<u64>,
    added: Notify,
    sending: tokio::sync::Mutex<Sending>,
}

#[derive(Default)]
struct Sending {
    /// Kept unchanged until it is answered, so that a repeat counts once.
    batch: Option<Increment>,
    /// Why a batch was dropped, until `flush` tells the game.
    refusal: Option<Error>,
}

impl Client {
    /// A counter that sends its sum at most once in `interval`.
    pub fn batched_counter(&self, name: &str, interval: Duration) -> BatchedCounter {
        let (unsent, added, sending) = Default::default();
        let tally =
            Arc::new(Tally { client: self.clone(), name: name.into(), unsent, added, sending });
        let stop = CancellationToken::new();
        tokio::spawn(tally.clone().run(interval, stop.clone()));
        BatchedCounter { tally, _stop: stop.drop_guard() }
    }
}

impl BatchedCounter {
    /// It needs no runtime.
    pub fn add(&self, amount: u64) {
        let mut unsent = self.tally.unsent.lock();
        *unsent = unsent.saturating_add(amount).min(MOST);
        self.tally.added.notify_one();
    }

    /// Resolves when the server has answered for all that was added. After an outage longer than
    /// the call timeout it fails, and the counter goes on trying.
    pub async fn flush(&self) -> Result<(), Error> {
        self.tally.send().await?;
        self.tally.sending.lock().await.refusal.take().map_or(Ok(()), Err)
    }
}

impl Tally {
    async fn run(self: Arc<Self>, interval: Duration, stop: CancellationToken) {
        let batches = async {
            loop {
                self.added.notified().await;
                sleep(interval).await;
                if self.send().await.is_err() {
                    self.added.notify_one();
                }
            }
        };
        stop.run_until_cancelled(batches).await;
        _ = self.send().await;
    }

    /// Fails if a batch is still to be sent again. It may be cancelled.
    async fn send(&self) -> Result<(), Error> {
        let mut sending = self.sending.lock().await;
        self.settle(&mut sending).await?;
        let amount = mem::take(&mut *self.unsent.lock());
        let counter = self.name.clone();
        sending.batch =
            (amount > 0).then(|| Increment { id: fresh_id(), player: "".into(), counter, amount });
        self.settle(&mut sending).await
    }

    async fn settle(&self, sending: &mut Sending) -> Result<(), Error> {
        let Some(batch) = sending.batch.clone() else { return Ok(()) };
        match self.client.increment(vec![batch]).await {
            Ok(_) => {}
            Err(error) if may_pass(&error) => return Err(error),
            Err(error) => {
                tracing::warn!(%error, counter = self.name, "a batch of points was refused");
                sending.refusal = Some(error);
            }
        }
        sending.batch = None;
        Ok(())
    }
}
