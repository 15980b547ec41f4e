//! A Tidings client, on protobuf.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use prost::{Message, bytes::Bytes};
use tidings_proto::{
    Cell, ClientFrame, Connect, Resume, Resumed, ServerFrame, Snapshot, Subscribe, Update,
    client_frame::Command, connect::Mode, resume::FEWEST_COPIES, server_frame::Body,
};

use crate::{
    load::topic_number,
    peer::{Heard, Listener, Speaker},
};

pub struct Client {
    connect: Connect,
    /// By topic. Empty until it is loaded.
    versions: BTreeMap<String, String>,
    /// The replies, snapshots and updates still to come before every copy is up to date.
    awaited: usize,
    last_id: u32,
}

impl Client {
    pub fn new(token: String, mode: Mode, topics: Vec<String>) -> Self {
        let versions = topics.into_iter().map(|topic| (topic, String::new())).collect();
        let connect = Connect { token, mode: mode.into(), ..Connect::default() };
        Self { connect, versions, awaited: 0, last_id: 0 }
    }

    fn frame(&mut self, command: Command) -> Bytes {
        (self.last_id, self.awaited) = (self.last_id + 1, self.awaited + 1);
        ClientFrame { id: self.last_id, command: Some(command) }.encode_to_vec().into()
    }

    fn subscribe(&mut self, topic: String) -> Bytes {
        let version = self.versions[&topic].clone();
        self.awaited += usize::from(version.is_empty());
        self.frame(Command::Subscribe(Subscribe { topic, version, digests: Vec::new() }))
    }

    fn copies(&self) -> Vec<(String, String)> {
        self.versions.clone().into_iter().collect()
    }

    fn resumed(&mut self, reply: &Resumed, heard: Listener) -> Result<()> {
        let copies = self.copies();
        let outcomes = reply.outcomes(&copies);
        let mut left = copies.into_iter().zip(outcomes).filter(|(_, is_resumed)| !is_resumed);
        left.try_for_each(|((topic, _), _)| heard(Heard::Reply(self.subscribe(topic))))
    }

    fn is_automatic(&self, topic: &str) -> bool {
        self.connect.mode() != Mode::Bare && topic_number(topic).is_none()
    }

    fn note(&mut self, topic: &str, version: String) -> Result<()> {
        *self.versions.get_mut(topic).context("a topic that was not asked for")? = version;
        Ok(())
    }
}

impl Speaker for Client {
    fn hello(&mut self) -> Vec<Bytes> {
        (self.awaited, self.last_id) = (0, 0);
        let mut messages = vec![self.frame(Command::Connect(self.connect.clone()))];
        let copies = self.copies();
        if copies.len() >= FEWEST_COPIES && copies.iter().all(|(_, version)| !version.is_empty()) {
            messages.push(self.frame(Command::Resume(Resume::pack(&copies, 0))));
        } else {
            messages.extend(copies.into_iter().map(|(topic, _)| self.subscribe(topic)));
        }
        messages
    }

    fn decode(&mut self, message: Bytes, heard: Listener) -> Result<()> {
        match ServerFrame::decode(message)?.body {
            Some(Body::Connected(_)) => {}
            Some(Body::Subscribed(reply)) => self.awaited += reply.catch_up as usize,
            Some(Body::Resumed(reply)) => self.resumed(&reply, heard)?,
            Some(Body::Snapshot(Snapshot { topic, .. }) | Body::Update(Update { topic, .. }))
                if self.is_automatic(&topic) =>
            {
                return Ok(());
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
        let was_last = self.awaited == 1;
        self.awaited = self.awaited.saturating_sub(1);
        if was_last { heard(Heard::Ready) } else { Ok(()) }
    }
}

fn parts(cell: &Cell) -> (&str, &[u8]) {
    (&cell.key, cell.value().as_bytes())
}
