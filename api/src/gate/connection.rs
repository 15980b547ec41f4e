//! One backend's connection, as the budgets know it.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    extract::Request,
    http::{HeaderMap, header::AUTHORIZATION},
};
use futures_util::FutureExt;
use prost::Message;
use tidings_metrics::{Budget, Holder, Trouble};
use tidings_proto::{Code, Error, Page, memory};
use tidings_proxy::port::{Carrier, run_in_turn};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Gate;
use crate::keys::{Action, Pass};

/// A connection's calls are shed once it holds this fraction of the buffers.
const BUFFERS_FRACTION: usize = 4;

/// How long a page may wait for its backend to take earlier replies.
const PAGE_PATIENCE: Duration = Duration::from_secs(5);

/// A page that takes more than this, decoded, is large.
const SMALL_PAGE_BYTES: usize = 64 << 10;

/// Short texts take about this many times as much decoded as encoded.
const DECODED_GROWTH: usize = 4;

static BAD_KEYS: Trouble = Trouble::new("backends' keys are being refused");

pub(crate) struct Connection {
    pub(super) gate: Arc<Gate>,
    pub carrier: Arc<Carrier>,
    /// The port is closing.
    pub stop: CancellationToken,
    /// Its part of the gate's room.
    pub(super) at_work: AtomicUsize,
    /// Its last page was large, so its next is expected to be.
    reads_large_pages: AtomicBool,
}

impl Connection {
    pub fn new(gate: Arc<Gate>, carrier: Arc<Carrier>, stop: CancellationToken) -> Arc<Self> {
        let reads_large_pages = AtomicBool::new(false);
        Arc::new(Self { gate, carrier, stop, at_work: AtomicUsize::new(0), reads_large_pages })
    }

    pub(super) fn of(request: &Request) -> Arc<Self> {
        request.extensions().get().cloned().expect("the port adds it to what it routes")
    }

    /// Checks a request's key. With a good one, the connection is no longer a stranger's.
    pub(super) fn authorize(&self, headers: &HeaderMap, action: &Action) -> Result<Pass, Error> {
        let pass = bearer(headers).and_then(|key| self.gate.keys.authorize(key, action));
        let pass = pass.inspect_err(|error| BAD_KEYS.report(&error.message))?;
        self.carrier.recognize(&self.gate.buffers, *action == Action::All);
        Ok(pass)
    }

    pub fn renew(&self, pass: &Pass, action: &Action) -> Result<Pass, Error> {
        self.gate.keys.renew(pass, action)
    }

    /// Reads and encodes a page, each in its turn, and no faster than the backend takes its replies.
    ///
    /// Nothing that others need is held while it waits for the backend. So a page that is overtaken
    /// by too many replies is dropped, and read again. So is one that proves large when the turns
    /// for large pages are all taken.
    pub async fn serve_page<P: Message + 'static, T: Send, F: Future<Output = Result<P, Error>>>(
        &self,
        read: impl Fn() -> F,
        encode: impl Fn(P) -> T + Sync,
    ) -> Result<T, Error> {
        let Gate { room, page_turns, large_page_turns, cpu_turns, .. } = &*self.gate;
        // The other half is for its calls.
        let most = self.most_buffer_bytes() / 2;
        let deadline = Instant::now() + PAGE_PATIENCE;
        let mut is_large = false;
        loop {
            let caught_up = self.carrier.until_replies_are_within(most / 2);
            timeout_at(deadline, caught_up).await.map_err(|_| too_many_buffers())?;
            is_large |= self.reads_large_pages.load(Relaxed);
            let turns = if is_large { large_page_turns } else { page_turns };
            let mut _turn = turns.clone().take(self.carrier.number).await;
            let is_misplaced = !is_large && self.reads_large_pages.load(Relaxed);
            if is_misplaced || self.carrier.reply_bytes() > most / 2 {
                continue;
            }
            let page = read().await?;
            let bytes = decoded_bytes(&page);
            self.reads_large_pages.store(bytes > SMALL_PAGE_BYTES, Relaxed);
            if bytes > SMALL_PAGE_BYTES && !is_large {
                is_large = true;
                match large_page_turns.clone().take(self.carrier.number).now_or_never() {
                    Some(turn) => _turn = turn,
                    None => continue,
                }
            }
            let _room = room.wait_for(&self.at_work, bytes).await?;
            let encode = || (self.carrier.reply_bytes() <= most).then(|| encode(page));
            if let Some(reply) = run_in_turn(cpu_turns, self.carrier.number, bytes, encode).await {
                return Ok(reply);
            }
        }
    }

    /// A backend that is slow to send or to read is told so, before it must be closed.
    pub(super) fn check_buffers(&self, holder: &Holder) -> Result<(), Error> {
        if holder.bytes() > self.most_buffer_bytes() {
            return Err(too_many_buffers());
        }
        Ok(())
    }

    fn most_buffer_bytes(&self) -> usize {
        let Gate { buffers, post_bytes, .. } = &*self.gate;
        (buffers.limit() / BUFFERS_FRACTION).max(2 * post_bytes)
    }
}

fn bearer(headers: &HeaderMap) -> Result<&str, Error> {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(secret.trim()),
        _ => Err(Error::new(
            Code::Unauthenticated,
            "send the header `Authorization: Bearer API_KEY`",
        )),
    }
}

fn decoded_bytes(reply: &(impl Message + 'static)) -> usize {
    match (reply as &dyn Any).downcast_ref::<Page>() {
        Some(page) => memory::cells(&page.cells),
        None => DECODED_GROWTH * reply.encoded_len(),
    }
}

fn too_many_buffers() -> Error {
    Budget::BackendBuffers
        .shed("this connection has too many unfinished requests or unread replies")
}
