//! What a record is given to carry out one order, and where it leaves what must follow.

use prost::Message;
use tidings_proto::{Cell, Code, Error, Micros, limits::TS_LIMIT};

use super::{
    messages::{Order, Posting, Reply, Rules, order::Action},
    order,
};

/// A record whose encoding is empty is not stored.
pub(crate) trait Record: Message + Default + 'static {
    /// It must be deterministic. A refusal keeps the changes and the chores that came before it.
    fn apply(&mut self, action: Action, cx: &mut Context) -> Result<Reply, Error>;

    /// When it is of no more use, unless it changes first.
    fn expires_at(&self) -> Option<Micros> {
        None
    }
}

pub(crate) struct Context<'a> {
    /// The record's own.
    pub name: &'a str,
    /// The time. It is at least two more than any before in this shard, whatever the clocks do.
    pub now: Micros,
    /// The router's own clock, which may step.
    pub wall_clock: Micros,
    pub rules: &'a Rules,
    pub(super) shard: u64,
    pub(super) postings: Vec<Posting>,
    pub(super) orders: Vec<Order>,
    pub(super) timers: Vec<(Micros, Order)>,
}

impl Context<'_> {
    /// Sets fields of one key. An empty value deletes its field.
    pub fn put<const N: usize>(&mut self, topic: &str, key: &str, fields: [(&str, &str); N]) {
        let cell = |(field, value): (&str, &str)| match value {
            "" => Cell::delete_field(key, field, self.now),
            _ => Cell::put(key, field, value, self.now),
        };
        self.post(vec![topic.into()], fields.map(cell).into());
    }

    /// Sets the fields of a new key, which lasts for `life`, or for ever if that is zero.
    pub fn add(&mut self, topic: &str, key: &str, fields: &[(&str, &str)], life: Micros) {
        let expires_at = (life > 0).then(|| self.after(life));
        let cell = |&(field, value)| Cell { expires_at, ..Cell::put(key, field, value, self.now) };
        self.post(vec![topic.into()], fields.iter().map(cell).collect());
    }

    /// It comes before anything else that this order posts.
    pub fn delete_key(&mut self, topic: &str, key: &str) {
        self.post(vec![topic.into()], vec![Cell::delete_key(key, self.now - 1)]);
    }

    pub fn delete_topic(&mut self, topic: &str) {
        self.post(vec![topic.into()], vec![Cell::delete_topic(self.now - 1)]);
    }

    pub fn post(&mut self, topics: Vec<String>, cells: Vec<Cell>) {
        self.postings.push(Posting { topics, cells });
    }

    /// Orders may arrive more than once, and in any order.
    pub fn order(&mut self, record: &str, action: Action) {
        self.orders.push(order(record, action));
    }

    /// This one takes effect once.
    pub fn order_once(&mut self, record: &str, action: Action) {
        self.orders.push(Order { id: self.key().into(), ..order(record, action) });
    }

    /// Sends this record an order at that time, or a few seconds later.
    pub fn remind(&mut self, at: Micros, action: Action) {
        self.timers.push((at, order(self.name, action)));
    }

    pub fn after(&self, time: Micros) -> Micros {
        self.now.saturating_add(time).min(TS_LIMIT - 1)
    }

    /// Unique, and sorting by time.
    pub fn key(&self) -> String {
        format!("{:016}-{:02}", self.now, self.shard)
    }
}

/// `None` unless [`Context::key`] could have made it.
pub(crate) fn time_of_key(key: &str) -> Option<Micros> {
    let (time, shard) = key.split_once('-')?;
    let is_digits =
        |text: &str, count| text.len() == count && text.bytes().all(|byte| byte.is_ascii_digit());
    time.parse().ok().filter(|&at| at > 0 && is_digits(time, 16) && is_digits(shard, 2))
}

/// Retryable, so that a chore from a later release waits for a router that knows it.
pub(crate) fn misdirected() -> Error {
    Error::new(Code::Internal, "this router does not know that order")
}
