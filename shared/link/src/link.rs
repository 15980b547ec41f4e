//! Calls to one router, multiplexed over one pipe.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tidings_metrics::{Budget, Trouble};
use tidings_proto::{
    Error,
    link::{
        Done, Guard, Intended, Mark, Record, Takeover, ToRouter, from_router::Body, to_router::Call,
    },
};
use tokio::{sync::oneshot, time::timeout};

use crate::pipe::Sender;

/// A router answers sooner than this unless its disk has hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// How often a router may send guarded commands back, each time because another wrote first.
const ATTEMPTS: usize = 16;

static NOT_REGISTERED: Trouble = Trouble::new("a router refuses to deliver more topics");
static CONTESTED: Trouble = Trouble::new("two routers contend for a shard");
static UNANSWERED: Trouble = Trouble::new("calls to a router time out");

/// Never reused by one process, so a new id means that deliveries may have been missed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub(crate) u64);

pub struct Link {
    id: LinkId,
    router: String,
    epoch: u64,
    sender: Sender<ToRouter>,
    calls: Mutex<Calls>,
    /// The greatest that the router has told of.
    turn: AtomicU64,
    /// The router will write nothing more, and all that it wrote has come.
    has_finished: AtomicBool,
    /// The router's writes of all periods before this one have come.
    mark: AtomicU64,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Body>>,
}

pub(crate) enum Failure {
    /// The router is gone or will not take the call. The cluster may be about to change.
    Absent(String),
    /// The router tried.
    Error(Error),
}

impl Link {
    pub(crate) fn new(
        id: LinkId,
        router: String,
        epoch: u64,
        sender: Sender<ToRouter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            router,
            epoch,
            sender,
            calls: Mutex::default(),
            turn: AtomicU64::new(0),
            has_finished: AtomicBool::new(false),
            mark: AtomicU64::new(0),
        })
    }

    pub fn id(&self) -> LinkId {
        self.id
    }

    pub fn router(&self) -> &str {
        &self.router
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub async fn closed(&self) {
        self.sender.closed().await;
    }

    /// Whether it has closed with deliveries that may never have come.
    pub fn is_lost(&self) -> bool {
        self.is_closed() && !self.has_finished.load(Relaxed)
    }

    /// Whether its router is a later process in the place of the other's.
    pub fn succeeds(&self, other: &Self) -> bool {
        self.router == other.router && self.epoch != other.epoch
    }

    /// Asks for the topic's deliveries. The request is queued before this returns; the future says
    /// whether it took effect.
    pub fn register(&self, topic: &str) -> impl Future<Output = bool> + use<> {
        let (_, reply) = self.start(Call::Register(topic.to_owned()));
        async {
            match reply.await {
                Ok(Body::Error(error)) => {
                    NOT_REGISTERED.report(error);
                    false
                }
                reply => reply.is_ok(),
            }
        }
    }

    /// The same, at a router that got the topic after that version of the list. The router asks for
    /// a read if a delivery may have been missed. Follow it with [`Link::confirm`].
    pub fn take_over(&self, topic: &str, since: u64) {
        self.send(Call::TakeOver(Takeover { topic: topic.to_owned(), since, lost: None }));
    }

    /// The same, in place of a link that this one [succeeds](Link::succeeds).
    pub fn take_over_from(&self, topic: &str, old: &Self) {
        let lost = Some(Mark { epoch: old.epoch, period: old.mark.load(Relaxed) });
        let lost = lost.filter(|_| !old.has_finished.load(Relaxed));
        self.send(Call::TakeOver(Takeover { topic: topic.to_owned(), since: 0, lost }));
    }

    /// Unregisters from a router that has lost the topic. The rest is as for [`Link::take_over`].
    pub fn release(&self, topic: &str) {
        if !self.is_closed() {
            self.send(Call::Release(topic.to_owned()));
        }
    }

    /// Succeeds once the takeovers and releases since the last have taken effect, and all that they
    /// led to has been delivered. The request is queued before this returns.
    pub fn confirm(self: &Arc<Self>) -> impl Future<Output = Result<(), ()>> + use<> {
        let (_, reply) = self.start(Call::Confirm(Done {}));
        let link = self.clone();
        async move {
            match reply.await {
                Ok(Body::Done(_)) => Ok(()),
                _ if link.has_finished.load(Relaxed) => Ok(()),
                Ok(Body::Error(error)) => {
                    NOT_REGISTERED.report(error);
                    Err(())
                }
                _ => Err(()),
            }
        }
    }

    pub fn unregister(&self, topic: &str) {
        self.send(Call::Unregister(topic.to_owned()));
    }

    /// Says whether the router, as a witness, has heard.
    pub async fn tell(&self, intended: Intended) -> bool {
        matches!(self.start(Call::Intend(intended)).1.await, Ok(Body::Done(_)))
    }

    /// What the router, as a witness, has heard from the one with that epoch.
    pub async fn recall(&self, epoch: u64) -> Option<Record> {
        let reply = self.start(Call::Recall(epoch)).1.await;
        if let Ok(Body::Record(record)) = reply { Some(record) } else { None }
    }

    pub(crate) fn report_following(&self, list: u64) {
        self.send(Call::FollowsList(list));
    }

    /// If guarded commands get no reply, `call` is marked for whichever router is tried next.
    pub(crate) async fn call(&self, call: &mut Call) -> Result<Body, Failure> {
        let router = &self.router;
        for _ in 0..ATTEMPTS {
            if !self.sender.has_room() {
                let error = Budget::Links.shed(format!("router {router} is overloaded"));
                return Err(Failure::Error(error));
            }
            if let Some(guard) = guard_of(call) {
                guard.turn = self.turn.load(Relaxed);
            }
            let reply = self.exchange(call.clone()).await;
            if let Some(guard) = guard_of(call) {
                guard.is_resent |= reply.is_err();
            }
            match reply? {
                Body::Again(turn) => _ = self.turn.fetch_max(turn, Relaxed),
                Body::Error(error) => return Err(Failure::Error(error)),
                Body::Refused(refused) => {
                    return Err(Failure::Absent(format!("router {router} {}", refused.reason)));
                }
                body => return Ok(body),
            }
        }
        let cause = format!("another router than {router} keeps appending to this shard");
        CONTESTED.report(&cause);
        Err(Failure::Error(Error::unavailable(cause)))
    }

    /// It fails only if no reply comes.
    async fn exchange(&self, call: Call) -> Result<Body, Failure> {
        let router = &self.router;
        let (id, reply) = self.start(call);
        match timeout(CALL_TIMEOUT, reply).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(_)) => Err(Failure::Absent(format!("the link to router {router} was lost"))),
            Err(_) => {
                self.calls.lock().waiting.remove(&id);
                let cause = format!("router {router} did not answer");
                UNANSWERED.report(&cause);
                Err(Failure::Error(Error::unavailable(cause)))
            }
        }
    }

    pub(crate) fn answer(&self, id: u64, body: Body) {
        let caller = self.calls.lock().waiting.remove(&id);
        if let Some(caller) = caller {
            // The caller may have left.
            let _ = caller.send(body);
        }
    }

    pub(crate) fn note_mark(&self, period: u64) {
        self.mark.store(period, Relaxed);
    }

    pub(crate) fn finish(&self) {
        self.has_finished.store(true, Relaxed);
    }

    /// Fails every call under way, and all later ones.
    pub(crate) fn close(&self) {
        self.sender.close();
        self.calls.lock().waiting.clear();
    }

    fn send(&self, call: Call) {
        self.sender.send(ToRouter { id: 0, call: Some(call) });
    }

    fn start(&self, call: Call) -> (u64, oneshot::Receiver<Body>) {
        let (caller, reply) = oneshot::channel();
        let mut calls = self.calls.lock();
        calls.last_id += 1;
        let id = calls.last_id;
        if !self.is_closed() {
            calls.waiting.insert(id, caller);
            self.sender.send(ToRouter { id, call: Some(call) });
        }
        (id, reply)
    }
}

fn guard_of(call: &mut Call) -> Option<&mut Guard> {
    if let Call::Commands(commands) = call { commands.guard.as_mut() } else { None }
}
