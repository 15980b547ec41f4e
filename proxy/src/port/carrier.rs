//! A socket that speaks HTTP: what it makes the server hold, and how long it may take.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use slab::Slab;
use tidings_metrics::{Charge, Holder, Pool};
use tokio::{sync::Notify, time::Instant};

use super::{Entrance, Turns};

/// Longer than load balancers keep an idle connection, so that they close it first and no request
/// meets a closing socket. The most patient of them wait ten minutes.
pub const IDLE_TIME: Duration = Duration::from_secs(11 * 60);

/// A reply that has not been taken in this time ends its socket.
const REPLY_TIME: Duration = Duration::from_secs(60);

/// Estimates of the task and the libraries' buffers on an idle socket.
const HTTP_BYTES: usize = 20 << 10;
const HTTP2_BYTES: usize = 20 << 10;
const TLS_BYTES: usize = 12 << 10;

/// What may have been read before a request begins.
const HEAD_BYTES: usize = 32 << 10;

/// What HTTP/2 may have read for one request.
const WINDOW_BYTES: usize = 64 << 10;

/// What a socket may send in a row before it must take turns, and then in each. A stranger's is
/// small, and smallest in HTTP/2, where a request can take as little as 20 bytes.
const STRANGER_HTTP2_SLICE_BYTES: usize = 1 << 10;
const STRANGER_SLICE_BYTES: usize = 16 << 10;
const SLICE_BYTES: usize = 64 << 10;

pub struct Carrier {
    /// It differs from that of every other on its port.
    pub number: u64,
    pub(super) input_turns: Arc<Turns>,
    deadlines: Deadlines,
    state: Mutex<State>,
    /// It has moved to another pool.
    pub(super) moved: Notify,
    /// A piece of a reply has been written.
    pub(super) written: Notify,
}

#[derive(Clone, Copy)]
pub struct Deadlines {
    /// For the first request.
    pub first: Duration,
    /// For the head of a request, from its first byte.
    pub head: Duration,
    /// For the requests under way, once the socket is to close.
    pub grace: Duration,
}

pub(super) struct State {
    charge: Charge,
    pub tls_bytes: usize,
    caller: Caller,
    /// Unknown until the first byte.
    is_http2: Option<bool>,
    /// Since no request was under way. The libraries hold no more than this.
    read_bytes: usize,
    pub requests: usize,
    /// Those whose bodies may be left unread.
    pub windows: usize,
    /// The connections of signed-in players on it, whose memory is counted apart.
    pub players: usize,
    pub head_bytes: usize,
    /// Those not yet written.
    pub reply_bytes: usize,
    pub replies: Slab<Instant>,
    has_had_request: bool,
    active_at: Instant,
    head_begun_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Caller {
    Stranger,
    Backend,
    /// It may stream a backup to a slow disk.
    Operator,
}

impl Carrier {
    pub fn new(entrance: &Entrance, has_tls: bool, deadlines: Deadlines) -> Arc<Self> {
        let holder = entrance.strangers.holder();
        let state = State {
            charge: holder.charge(0),
            tls_bytes: if has_tls { TLS_BYTES } else { 0 },
            caller: Caller::Stranger,
            is_http2: None,
            read_bytes: 0,
            requests: 0,
            windows: 0,
            players: 0,
            head_bytes: 0,
            reply_bytes: 0,
            replies: Slab::new(),
            has_had_request: false,
            active_at: Instant::now(),
            head_begun_at: None,
        };
        let carrier = Self {
            number: holder.number(),
            input_turns: entrance.input_turns.clone(),
            deadlines,
            state: Mutex::new(state),
            moved: Notify::new(),
            written: Notify::new(),
        };
        carrier.change(|_| ());
        Arc::new(carrier)
    }

    pub fn holder(&self) -> Arc<Holder> {
        self.state.lock().charge.holder().clone()
    }

    /// It has shown a key, and so leaves the strangers for `pool`.
    pub fn recognize(&self, pool: &Arc<Pool>, is_operator: bool) {
        let caller = if is_operator { Caller::Operator } else { Caller::Backend };
        self.change(|state| {
            if state.caller == Caller::Stranger {
                state.charge = pool.holder().charge(0);
                self.moved.notify_one();
            }
            if caller > state.caller {
                state.caller = caller;
            }
        });
    }

    /// Those that wait for the peer to read.
    pub fn reply_bytes(&self) -> usize {
        self.state.lock().reply_bytes
    }

    pub async fn until_replies_are_within(&self, bytes: usize) {
        loop {
            let written = self.written.notified();
            if self.reply_bytes() <= bytes {
                return;
            }
            written.await;
        }
    }

    pub(crate) fn tls_bytes(&self) -> usize {
        self.state.lock().tls_bytes
    }

    pub(super) fn deadlines(&self) -> Deadlines {
        self.deadlines
    }

    pub(super) fn has_players(&self) -> bool {
        self.state.lock().players > 0
    }

    pub(super) fn has_several_calls(&self) -> bool {
        let state = self.state.lock();
        state.requests + state.players > 1
    }

    pub(super) fn slice_bytes(&self) -> usize {
        let state = self.state.lock();
        if state.caller != Caller::Stranger || state.players > 0 {
            SLICE_BYTES
        } else if state.is_http2 == Some(false) {
            STRANGER_SLICE_BYTES
        } else {
            STRANGER_HTTP2_SLICE_BYTES
        }
    }

    pub(super) fn note_read(&self, bytes: &[u8]) {
        self.change(|state| {
            // HTTP/2 begins with `PRI`, and its own pings find a head that never ends.
            let is_http2 = *state.is_http2.get_or_insert(bytes.starts_with(b"PRI"));
            if !is_http2 && state.requests == 0 {
                state.head_begun_at.get_or_insert_with(Instant::now);
            }
            state.read_bytes += bytes.len();
        });
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        let state = self.state.lock();
        let is_past = |since: Instant, time: Duration| now.saturating_duration_since(since) >= time;
        let is_unread = state.caller != Caller::Operator
            && state.replies.iter().any(|(_, &sent_at)| is_past(sent_at, REPLY_TIME));
        let is_in_use =
            state.players > 0 || (state.requests > 0 && state.caller != Caller::Stranger);
        let idle_time = if state.has_had_request { IDLE_TIME } else { self.deadlines.first };
        is_unread
            || state.head_begun_at.is_some_and(|at| is_past(at, self.deadlines.head))
            || (!is_in_use && is_past(state.active_at, idle_time))
    }

    /// Keeps the charge true to the change.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let bytes = state.bytes();
        state.charge.holder().set_usual_bytes(state.usual_bytes());
        state.charge.resize(bytes);
        result
    }
}

impl State {
    /// A request has begun or ended.
    pub fn note_activity(&mut self) {
        self.has_had_request = true;
        self.active_at = Instant::now();
        self.head_begun_at = None;
        if self.requests == 0 {
            self.read_bytes = 0;
        }
    }

    fn bytes(&self) -> usize {
        if self.players > 0 && self.requests == 0 {
            return self.reply_bytes;
        }
        // A backend's bodies are read at once, and charged by whoever reads them.
        let windows = if self.caller == Caller::Stranger { self.windows } else { 0 };
        let unread = self.read_bytes.min(HEAD_BYTES + windows * WINDOW_BYTES);
        self.usual_bytes() + unread + self.head_bytes + self.reply_bytes
    }

    fn usual_bytes(&self) -> usize {
        HTTP_BYTES + self.tls_bytes + if self.is_http2 == Some(true) { HTTP2_BYTES } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use hyper::Response;
    use hyper_util::{rt::TokioExecutor, server::conn::auto};
    use tidings_metrics::Budget;
    use tokio::io::{AsyncWriteExt, duplex};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::port::serve_http;

    /// For how many seconds a socket is kept that sends this and reads nothing.
    async fn life_after(input: &str) -> u64 {
        let seconds = Duration::from_secs;
        let deadlines = Deadlines { first: seconds(8), head: seconds(4), grace: seconds(0) };
        let carrier = Carrier::new(&Entrance::new(Budget::Strangers, 1 << 30), false, deadlines);
        let (mut client, socket) = duplex(1000);
        client.write_all(input.as_bytes()).await.unwrap();
        let server = auto::Builder::new(TokioExecutor::new());
        let started = Instant::now();
        serve_http(&server, socket, &carrier, &CancellationToken::new(), |request, exchange| {
            let bytes = request.uri().path()[1..].parse().unwrap();
            ready(exchange.reply(Response::new(vec![0; bytes].into())))
        })
        .await;
        started.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_waiting_has_its_deadline() {
        assert_eq!(life_after("").await, 8);
        assert_eq!(life_after("GET /1 HTTP/1.1\r\n").await, 4);
        assert_eq!(life_after("GET /1 HTTP/1.1\r\n\r\n").await, IDLE_TIME.as_secs());
        assert_eq!(life_after("GET /9000 HTTP/1.1\r\n\r\n").await, REPLY_TIME.as_secs());
    }
}
