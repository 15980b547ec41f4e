//! Gathers the writes that one thread makes in a run, as it does in a fan-out.
//!
//! A lone write is never held. One that closely follows another opens a batch, which is sent when
//! the tasks that were ready then have had their turn.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tidings_link::give_way;

use super::{Shared, ring};

/// A batch of this many sockets is sent at once.
const SOCKETS: usize = 64;

/// A write that comes this soon after the last is part of a run.
const RUN_GAP: Duration = Duration::from_micros(50);

thread_local! {
    static OPEN: RefCell<Weak<Batch>> = const { RefCell::new(Weak::new()) };
    static WROTE_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// It is sent when it is dropped, so no socket is left in it.
pub(super) struct Batch(Mutex<Vec<Arc<Shared>>>);

impl Batch {
    /// `None` if a write is better made at once.
    pub fn current() -> Option<Arc<Self>> {
        OPEN.with_borrow(Weak::upgrade).or_else(|| {
            let is_run = WROTE_AT.get().is_some_and(|at| at.elapsed() < RUN_GAP);
            (is_run && ring::is_available()).then(|| {
                let batch = Self::open();
                tokio::spawn(hold_for_a_round(batch.clone()));
                batch
            })
        })
    }

    pub fn open() -> Arc<Self> {
        let batch = Arc::new(Self(Mutex::new(Vec::with_capacity(SOCKETS))));
        OPEN.set(Arc::downgrade(&batch));
        batch
    }

    pub fn note_write() {
        WROTE_AT.set(Some(Instant::now()));
    }

    pub fn add(&self, socket: Arc<Shared>) {
        let mut sockets = self.0.lock();
        sockets.push(socket);
        if sockets.len() >= SOCKETS {
            send(&mut sockets);
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        send(self.0.get_mut());
    }
}

async fn hold_for_a_round(batch: Arc<Batch>) {
    give_way().await;
    drop(batch);
}

fn send(sockets: &mut Vec<Arc<Shared>>) {
    let sends =
        sockets.drain(..).filter_map(|socket| socket.begin_sending().map(|it| (socket, it)));
    ring::send_all(sends, |socket, unsent| socket.end_sending(unsent));
    Batch::note_write();
}
