//! The task that does a session's I/O and keeps its time.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tidings_proto::{Code, Error, ServerFrame};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use super::{
    ClientOptions, Tokens, Transport,
    session::{Action, Session},
    socket::Socket,
};
use crate::address::Address;

/// How long a closing client tries to say goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Shared {
    pub session: Mutex<Session>,
    /// Wakes the driver after a command.
    pub work: Notify,
    /// Wakes the reader of events.
    pub news: Notify,
    pub transport: Mutex<Option<Transport>>,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    address: Address,
    tokens: Tokens,
    options: ClientOptions,
    fetch: Job<String>,
    dial: Job<Socket>,
    socket: Option<Socket>,
}

type Job<T> = Option<BoxFuture<'static, Result<T, Error>>>;

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        address: Address,
        tokens: Tokens,
        options: ClientOptions,
    ) -> Self {
        Self { shared, address, tokens, options, fetch: None, dial: None, socket: None }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let session = || shared.session.lock();
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            self.settle();
            if session().is_over() {
                break;
            }
            let deadline = session().deadline();
            deadline.inspect(|&deadline| timer.as_mut().reset(deadline));
            tokio::select! {
                () = shared.work.notified() => {}
                () = &mut timer, if deadline.is_some() => {}
                token = finish(&mut self.fetch) => session().token_fetched(token, Instant::now()),
                dialled = finish(&mut self.dial) => match dialled {
                    Ok(socket) => {
                        *shared.transport.lock() = Some(socket.transport);
                        self.socket = Some(socket);
                        session().opened();
                    }
                    Err(error) => session().lost(error, Instant::now()),
                },
                frame = exchange(&mut self.socket, &shared) => match frame {
                    Ok(frame) => session().receive(frame, Instant::now()),
                    Err(error) => session().lost(error, Instant::now()),
                },
            }
        }
        if let Some(socket) = self.socket.take() {
            _ = timeout(CLOSE_TIMEOUT, socket.close()).await;
        }
    }

    fn settle(&mut self) {
        let actions: Vec<Action> = {
            let (mut session, now) = (self.shared.session.lock(), Instant::now());
            if self.socket.as_ref().is_some_and(Socket::take_heard) {
                session.heard(now);
            }
            session.tick(now);
            if session.has_events() {
                self.shared.news.notify_one();
            }
            std::iter::from_fn(|| session.poll_action()).collect()
        };
        // The lock is released by now, since a token source may call the client.
        actions.into_iter().for_each(|action| self.carry_out(action));
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::FetchToken => {
                let late = |_| Err(Error::unavailable("the token source did not answer in time"));
                let token = timeout(self.options.connect_timeout, self.tokens.fetch());
                self.fetch = Some(token.map(move |token| token.unwrap_or_else(late)).boxed());
            }
            Action::Dial => {
                let ClientOptions { transport, frame_bytes, .. } = self.options;
                self.dial =
                    Some(Socket::dial(self.address.clone(), transport, frame_bytes).boxed());
            }
            Action::HangUp => {
                (self.dial, self.socket) = (None, None);
                *self.shared.transport.lock() = None;
            }
        }
    }
}

/// Even a panic in a token source, or the runtime's end, leaves no caller waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        *self.shared.transport.lock() = None;
        self.shared.session.lock().fail(Error::new(Code::Internal, "the client's task stopped"));
        self.shared.news.notify_one();
    }
}

async fn finish<T>(job: &mut Job<T>) -> Result<T, Error> {
    let Some(future) = job else { return pending().await };
    let result = future.await;
    *job = None;
    result
}

async fn exchange(socket: &mut Option<Socket>, shared: &Shared) -> Result<ServerFrame, Error> {
    let Some(socket) = socket else { return pending().await };
    socket.exchange(|| shared.session.lock().poll_transmit()).await
}
