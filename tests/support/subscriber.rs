//! A client that keeps copies of its topics and checks every frame against the promises.
//!
//! It reads only while one of its futures is polled, so leaving it alone stalls it.

use std::{collections::BTreeMap, time::Duration};

use tidings_proto::{
    Connect, Error, Ping, ServerFrame, Subscribe, client_frame::Command, server_frame::Body,
};
use tokio::time::{sleep, timeout};

use super::{DEADLINE, wire::Wire, within};
pub use super::{
    copy::{Counts, TopicCopy, Values, values},
    socket::{Closed, FORMATS, Format, Socket},
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

pub struct Subscriber {
    /// Used by the next connection. Change them to move to another proxy or to a new token.
    pub url: String,
    pub token: String,
    pub copies: BTreeMap<String, TopicCopy>,
    /// How many times the server has answered `connect`.
    pub connections: u32,
    format: Format,
    socket: Option<Wire>,
    last_id: u32,
    /// The topic of each unanswered `subscribe`.
    subscribing: BTreeMap<u32, String>,
}

impl Subscriber {
    /// Returns once it holds every topic, or has been refused it.
    pub async fn join(url: &str, format: Format, token: &str, topics: &[impl AsRef<str>]) -> Self {
        let mut subscriber = Self {
            url: url.into(),
            token: token.into(),
            copies: topics
                .iter()
                .map(|topic| (topic.as_ref().into(), TopicCopy::default()))
                .collect(),
            connections: 0,
            format,
            socket: None,
            last_id: 0,
            subscribing: BTreeMap::new(),
        };
        subscriber.resume().await;
        subscriber
    }

    /// Drops the connection without a word, as a phone does. The copies stay.
    pub fn disconnect(&mut self) {
        self.socket = None;
        self.subscribing.clear();
        for copy in self.copies.values_mut() {
            (copy.owed, copy.seq) = (None, None);
        }
    }

    /// Connects afresh, offers its versions and returns once it has caught up.
    pub async fn resume(&mut self) {
        self.disconnect();
        let before = self.connections;
        self.follow_until("the subscriber has caught up", |subscriber| {
            let is_answered = |copy: &TopicCopy| copy.owed == Some(0) || copy.ended.is_some();
            subscriber.connections > before && subscriber.copies.values().all(is_answered)
        })
        .await;
    }

    /// Reads for ever, and resumes whenever the connection ends. Cancelling it loses nothing.
    pub async fn follow(&mut self) -> ! {
        loop {
            self.step().await;
        }
    }

    pub async fn follow_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            output = work => output,
            _ = self.follow() => unreachable!(),
        }
    }

    pub async fn follow_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) {
        let follow = async {
            while !is_done(self) {
                self.step().await;
            }
        };
        within(what, follow).await;
    }

    /// Follows until each of these topics is current and holds exactly these values.
    pub async fn converge(&mut self, expected: &BTreeMap<String, Values>) {
        let differs = |subscriber: &Self, topic: &str, values: &Values| {
            let copy = &subscriber.copies[topic];
            let held = copy.cells.values().map(|cell| (&cell.key, &cell.field, cell.value()));
            let wanted = values.iter().flat_map(|(key, fields)| {
                fields.iter().map(move |(field, value)| (key, field, value.as_str()))
            });
            !copy.is_current() || held.ne(wanted)
        };
        let follow = async {
            while expected.iter().any(|(topic, values)| differs(self, topic, values)) {
                self.step().await;
            }
        };
        let _ = timeout(DEADLINE, follow).await;
        for (topic, values) in expected {
            let copy = &self.copies[topic];
            assert_eq!(&copy.values(), values, "{topic} did not converge");
            assert!(copy.is_current(), "{topic} is not current: {:?}", copy.ended);
        }
    }

    /// The next frame, once it has been applied. Unlike `follow`, this never reconnects.
    pub async fn next(&mut self) -> Result<ServerFrame, Closed> {
        within("a frame comes", self.receive()).await
    }

    /// Sends a command and reads up to its reply.
    pub async fn call(&mut self, command: Command) -> Result<Body, Error> {
        let id = self.send(command).await;
        loop {
            match self.next().await.expect("the connection ended before the reply") {
                ServerFrame { id: other, .. } if other != id => {}
                ServerFrame { body: Some(Body::Error(error)), .. } => return Err(error),
                ServerFrame { body, .. } => return Ok(body.unwrap()),
            }
        }
    }

    /// Returns the command's id without reading anything.
    pub async fn send(&mut self, command: Command) -> u32 {
        self.last_id += 1;
        if let Command::Subscribe(subscribe) = &command {
            let copy = self.copies.entry(subscribe.topic.clone()).or_default();
            (copy.owed, copy.seq, copy.ended) = (None, None, None);
            self.subscribing.insert(self.last_id, subscribe.topic.clone());
        }
        let socket = self.socket.as_mut().expect("it is not connected");
        socket.send(self.last_id, command).await.unwrap();
        self.last_id
    }

    pub fn wire(&mut self) -> &mut Wire {
        self.socket.as_mut().expect("it is not connected")
    }

    /// Adds a topic and reads up to its snapshot.
    pub async fn subscribe(&mut self, topic: &str) -> Result<(), Error> {
        let version = self.copies.get(topic).map(|copy| copy.version.clone()).unwrap_or_default();
        self.call(Command::Subscribe(Subscribe {
            topic: topic.into(),
            version,
            digests: Vec::new(),
        }))
        .await?;
        while self.copies[topic].owed != Some(0) {
            self.next().await.expect("the connection ended before the snapshot");
        }
        Ok(())
    }

    /// Reads everything that the server had queued for it by now.
    pub async fn ping(&mut self) {
        self.call(Command::Ping(Ping {})).await.unwrap();
    }

    /// A count, summed over its topics.
    pub fn total(&self, count: impl Fn(Counts) -> u64) -> u64 {
        self.copies.values().map(|copy| count(copy.counts)).sum()
    }

    async fn step(&mut self) {
        if self.socket.is_none() && self.connect().await.is_none() {
            return sleep(RECONNECT_PAUSE).await;
        }
        match self.receive().await.map(|frame| frame.body) {
            Ok(Some(Body::Reconnect(_))) => self.disconnect(),
            Ok(_) => {}
            Err(_) => sleep(RECONNECT_PAUSE).await,
        }
    }

    async fn connect(&mut self) -> Option<()> {
        let mut socket = Wire::open(&self.url, self.format).await.ok()?;
        self.last_id += 1;
        let connect = Command::Connect(Connect::bare(self.token.clone()));
        socket.send(self.last_id, connect).await.ok()?;
        for (topic, copy) in &mut self.copies {
            (self.last_id, copy.ended) = (self.last_id + 1, None);
            self.subscribing.insert(self.last_id, topic.clone());
            let digests = tidings_proto::patch::digests(copy.cells.values());
            let subscribe =
                Subscribe { topic: topic.clone(), version: copy.version.clone(), digests };
            socket.send(self.last_id, Command::Subscribe(subscribe)).await.ok()?;
        }
        self.socket = Some(socket);
        Some(())
    }

    async fn receive(&mut self) -> Result<ServerFrame, Closed> {
        let received = self.socket.as_mut().expect("it is not connected").receive().await;
        match &received {
            Ok(frame) => self.take(frame.clone()),
            Err(_) => self.disconnect(),
        }
        received
    }

    fn take(&mut self, ServerFrame { id, body }: ServerFrame) {
        let asked_for = self.subscribing.remove(&id);
        match body.expect("a frame has no body") {
            Body::Connected(_) => self.connections += 1,
            Body::Subscribed(subscribed) => {
                let copy = self.copy(&asked_for.expect("`subscribed` answers no command"));
                let owed = if copy.version.is_empty() { 1 } else { subscribed.catch_up };
                (copy.owed, copy.is_stale) = (Some(owed), false);
            }
            Body::Snapshot(snapshot) => self.copy(&snapshot.topic).replace(snapshot),
            Body::Update(update) => self.copy(&update.topic).apply(update),
            Body::Stale(stale) => {
                let copy = self.copy(&stale.topic);
                (copy.is_stale, copy.counts.stale) = (true, copy.counts.stale + 1);
            }
            Body::Fresh(fresh) => {
                let copy = self.copy(&fresh.topic);
                (copy.is_stale, copy.counts.fresh) = (false, copy.counts.fresh + 1);
            }
            Body::Unsubscribed(ended) => match ended.code {
                Some(code) => {
                    let copy = self.copy(&ended.topic);
                    (copy.owed, copy.ended) =
                        (None, Some(Error { code, message: ended.reason, retry_after_ms: None }));
                }
                None => drop(self.copies.remove(&ended.topic)),
            },
            Body::Error(error) if let Some(topic) = asked_for => {
                self.copy(&topic).ended = Some(error);
            }
            _ => {}
        }
    }

    fn copy(&mut self, topic: &str) -> &mut TopicCopy {
        self.copies.get_mut(topic).unwrap_or_else(|| panic!("it did not subscribe to {topic}"))
    }
}
