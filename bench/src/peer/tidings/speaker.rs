//! A Tidings client, on protobuf. It connects and resumes as the SDKs do.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use prost::{Message, bytes::Bytes};
use tidings_proto::{
    Cell, ClientFrame, Connect, Follow, Following, Resume, Resumed, ServerFrame, Snapshot,
    Subscribe, Update, client_frame::Command, connect::Mode, resume::FEWEST_COPIES,
    server_frame::Body,
};

use crate::{
    load::topic_number,
    peer::{Heard, Listener, Speaker},
};

/// What the server subscribes a player to who has no friends, team or room.
const AUTOMATIC_TOPICS: usize = 7;

pub struct Client {
    connect: Connect,
    /// By topic. Empty until it is loaded.
    versions: BTreeMap<String, String>,
    automatic: BTreeMap<String, Followed>,
    /// The replies, snapshots and updates still to come before `versions` is up to date.
    awaited: usize,
    is_ready: bool,
    last_id: u32,
}

#[derive(Default)]
struct Followed {
    version: String,
    /// The frames that must still come to bring it up to date, once the server has said.
    owed: Option<u32>,
}

impl Client {
    pub fn new(token: String, is_bare: bool, topics: Vec<String>) -> Self {
        let versions = topics.into_iter().map(|topic| (topic, String::new())).collect();
        let mode = if is_bare { Mode::Bare } else { Mode::Automatic };
        let connect = Connect { token, mode: mode.into(), ..Connect::default() };
        let automatic = BTreeMap::new();
        Self { connect, versions, automatic, awaited: 0, is_ready: false, last_id: 0 }
    }

    fn frame(&mut self, command: Command) -> Bytes {
        (self.last_id, self.awaited) = (self.last_id + 1, self.awaited + 1);
        ClientFrame { id: self.last_id, command: Some(command) }.encode_to_vec().into()
    }

    fn copies(&self) -> Vec<(String, String)> {
        let automatic =
            self.automatic.iter().map(|(topic, copy)| (topic.clone(), copy.version.clone()));
        self.versions.clone().into_iter().chain(automatic).collect()
    }

    /// The frames that ask for these copies the long way.
    fn ask_for(&mut self, copies: Vec<(String, String)>) -> Vec<Bytes> {
        let (mut frames, mut topics) = (Vec::new(), Vec::new());
        for (topic, version) in copies {
            let held = Subscribe { topic, version, digests: Vec::new() };
            if let Some(copy) = self.automatic.get_mut(&held.topic) {
                copy.owed = None;
                topics.push(held);
            } else {
                self.awaited += usize::from(held.version.is_empty());
                frames.push(self.frame(Command::Subscribe(held)));
            }
        }
        if self.connect.mode() == Mode::Deferred {
            frames.push(self.frame(Command::Follow(Follow { topics })));
        }
        frames
    }

    fn resumed(&mut self, reply: &Resumed, heard: Listener) -> Result<()> {
        let copies = self.copies();
        let outcomes = reply.outcomes(&copies);
        let left = copies.into_iter().zip(outcomes).filter(|(_, is_resumed)| !is_resumed);
        let frames = self.ask_for(left.map(|(copy, _)| copy).collect());
        frames.into_iter().try_for_each(|frame| heard(Heard::Reply(frame)))
    }

    fn is_automatic(&self, topic: &str) -> bool {
        self.connect.mode() != Mode::Bare && topic_number(topic).is_none()
    }

    fn note(&mut self, topic: &str, version: String) -> Result<()> {
        *self.versions.get_mut(topic).context("a topic that was not asked for")? = version;
        Ok(())
    }

    fn tell_if_ready(&mut self, heard: Listener) -> Result<()> {
        if self.is_ready || self.awaited > 0 {
            return Ok(());
        }
        let loaded = self.automatic.values().filter(|copy| copy.owed == Some(0)).count();
        self.is_ready = self.connect.mode() == Mode::Bare || loaded >= AUTOMATIC_TOPICS;
        if self.is_ready { heard(Heard::Ready) } else { Ok(()) }
    }
}

impl Speaker for Client {
    fn hello(&mut self) -> Vec<Bytes> {
        (self.awaited, self.is_ready, self.last_id) = (0, false, 0);
        if !self.automatic.is_empty() {
            self.connect.set_mode(Mode::Deferred);
        }
        let mut messages = vec![self.frame(Command::Connect(self.connect.clone()))];
        let copies = self.copies();
        if copies.len() >= FEWEST_COPIES && copies.iter().all(|(_, version)| !version.is_empty()) {
            messages.push(self.frame(Command::Resume(Resume::pack(&copies, self.automatic.len()))));
        } else {
            messages.extend(self.ask_for(copies));
        }
        messages
    }

    fn decode(&mut self, message: Bytes, heard: Listener) -> Result<()> {
        match ServerFrame::decode(message)?.body {
            Some(Body::Connected(_) | Body::Followed(_)) => {}
            Some(Body::Subscribed(reply)) => self.awaited += reply.catch_up as usize,
            Some(Body::Resumed(reply)) => self.resumed(&reply, heard)?,
            Some(Body::Following(Following { topic, catch_up })) => {
                let copy = self.automatic.entry(topic).or_default();
                copy.owed = Some(if copy.version.is_empty() { 1 } else { catch_up });
                return self.tell_if_ready(heard);
            }
            Some(
                Body::Snapshot(Snapshot { topic, version, .. })
                | Body::Update(Update { topic, version, .. }),
            ) if self.is_automatic(&topic) => {
                let copy =
                    self.automatic.get_mut(&topic).context("a topic that is not followed")?;
                *copy = Followed { version, owed: copy.owed.map(|owed| owed.saturating_sub(1)) };
                return self.tell_if_ready(heard);
            }
            Some(Body::Snapshot(snapshot)) => {
                let cells = Vec::from_iter(snapshot.cells.iter().map(parts));
                heard(Heard::Snapshot { topic: &snapshot.topic, cells: &cells })?;
                self.note(&snapshot.topic, snapshot.version)?;
            }
            Some(Body::Update(update)) => {
                for (key, payload) in update.cells.iter().map(parts) {
                    heard(Heard::Value { topic: &update.topic, key, payload })?;
                }
                self.note(&update.topic, update.version)?;
            }
            Some(Body::Error(error)) => bail!(error),
            Some(Body::Unsubscribed(end)) => bail!("{} was ended: {}", end.topic, end.reason),
            _ => return Ok(()),
        }
        self.awaited = self.awaited.saturating_sub(1);
        self.tell_if_ready(heard)
    }
}

fn parts(cell: &Cell) -> (&str, &[u8]) {
    (&cell.key, cell.value().as_bytes())
}
