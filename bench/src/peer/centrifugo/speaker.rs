//! A Centrifugo client. It sends only the fields that the server needs, all in one message.

use anyhow::{Context, Result, bail, ensure};
use prost::{Message, bytes::Bytes};

use super::messages::{Command, Connect, Publication, Reply, Subscribe, Subscribed};
use crate::{
    load::Post,
    peer::{Heard, Listener, Speaker},
};

const LIVE_PHASE: i32 = 0;
const STATE_PHASE: i32 = 2;

/// The id of the first subscription's command.
const FIRST_ID: u32 = 2;

pub struct Client {
    token: String,
    has_maps: bool,
    channels: Vec<Channel>,
    unloaded: usize,
}

struct Channel {
    name: String,
    /// The epoch and offset, once a map has been loaded.
    position: Option<(String, u64)>,
}

impl Client {
    pub fn new(token: String, topics: Vec<String>, has_maps: bool) -> Self {
        let channels = topics.into_iter().map(|name| Channel { name, position: None }).collect();
        Self { token, has_maps, channels, unloaded: 0 }
    }

    fn subscribed(&mut self, id: u32, reply: Subscribed, heard: Listener) -> Result<()> {
        let Channel { name: topic, position } = &mut self.channels[(id - FIRST_ID) as usize];
        ensure!(reply.phase == LIVE_PHASE, "{topic} did not load in one step");
        if position.is_some() {
            ensure!(reply.recovered, "{topic} was not recovered");
        } else if self.has_maps {
            let cell = |entry| anyhow::Ok((key_of(entry)?, &entry.data[..]));
            let cells: Vec<_> = reply.state.iter().map(cell).collect::<Result<_>>()?;
            heard(Heard::Snapshot { topic, cells: &cells })?;
        }
        for missed in &reply.missed {
            heard(Heard::Value { topic, key: key_of(missed)?, payload: &missed.data })?;
        }
        *position = self.has_maps.then_some((reply.epoch, reply.offset));
        self.unloaded -= 1;
        if self.unloaded == 0 { heard(Heard::Ready) } else { Ok(()) }
    }
}

impl Speaker for Client {
    fn hello(&mut self) -> Vec<Bytes> {
        self.unloaded = self.channels.len();
        let connect = Some(Connect { token: self.token.clone() });
        let mut message =
            Command { id: 1, connect, subscribe: None }.encode_length_delimited_to_vec();
        for (channel, id) in self.channels.iter().zip(FIRST_ID..) {
            let (recover, is_map) = (channel.position.is_some(), self.has_maps);
            let (epoch, offset) = channel.position.clone().unwrap_or_default();
            let phase = if is_map && !recover { STATE_PHASE } else { LIVE_PHASE };
            let channel = channel.name.clone();
            let subscribe = Some(Subscribe { channel, recover, epoch, offset, is_map, phase });
            message
                .extend(Command { id, connect: None, subscribe }.encode_length_delimited_to_vec());
        }
        vec![message.into()]
    }

    fn decode(&mut self, mut message: Bytes, heard: Listener) -> Result<()> {
        while !message.is_empty() {
            match Reply::decode_length_delimited(&mut message)? {
                Reply { error: Some(error), .. } => bail!("Centrifugo said {:?}", error.message),
                Reply { id, subscribed: Some(reply), .. } => self.subscribed(id, reply, heard)?,
                Reply { push: Some(push), .. } => {
                    let value = push.publication.context("a subscription was ended")?;
                    let (topic, key) = (&push.channel, key_of(&value)?);
                    heard(Heard::Value { topic, key, payload: &value.data })?;
                }
                // A ping, which is answered with an empty command.
                Reply { id: 0, .. } => heard(Heard::Reply(Bytes::from_static(&[0])))?,
                Reply { .. } => {}
            }
        }
        Ok(())
    }
}

fn key_of(publication: &Publication) -> Result<&str> {
    Post::key_in(&publication.data)
}
