//! Keeps each topic's frames in order while its snapshot comes on another stream.

use std::{
    collections::{HashMap, VecDeque},
    io,
};

use prost::Message;
use tidings_proto::{ClientFrame, ServerFrame, client_frame::Command, server_frame::Body};

use super::fault;

#[derive(Default)]
pub(super) struct Holding {
    /// The topic of each unanswered `subscribe` and `unsubscribe`.
    asked: HashMap<u32, String>,
    /// Each begins with an `aside` whose snapshot has not come.
    held: HashMap<String, VecDeque<ServerFrame>>,
    /// By number, snapshots whose turn has not come.
    arrived: HashMap<u64, ServerFrame>,
    ready: VecDeque<ServerFrame>,
    bytes: usize,
    limit_bytes: usize,
}

impl Holding {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    pub fn note_sent(&mut self, frame: &ClientFrame) {
        let topic = match &frame.command {
            Some(Command::Subscribe(command)) => &command.topic,
            Some(Command::Unsubscribe(command)) => &command.topic,
            _ => return,
        };
        self.asked.insert(frame.id, topic.clone());
    }

    /// Takes a frame from the main stream.
    pub fn receive(&mut self, frame: ServerFrame) -> io::Result<()> {
        let (asked, is_aside) = (self.asked.remove(&frame.id), number_of(&frame).is_some());
        let topic = asked.as_deref().or(topic_of(&frame));
        match topic.filter(|&topic| is_aside || self.held.contains_key(topic)).map(str::to_owned) {
            Some(topic) => {
                self.charge(&frame)?;
                self.held.entry(topic.clone()).or_default().push_back(frame);
                self.release(&topic);
            }
            None => self.ready.push_back(frame),
        }
        Ok(())
    }

    /// Takes a frame from a stream of its own.
    pub fn arrive(&mut self, number: u64, frame: ServerFrame) -> io::Result<()> {
        let topic = topic_of(&frame).ok_or_else(|| fault("an aside names no topic"))?.to_owned();
        self.charge(&frame)?;
        self.arrived.insert(number, frame);
        self.release(&topic);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<ServerFrame> {
        self.ready.pop_front()
    }

    fn charge(&mut self, frame: &ServerFrame) -> io::Result<()> {
        if self.bytes > self.limit_bytes {
            return Err(fault("too much is waiting for a snapshot"));
        }
        self.bytes += weight(frame);
        Ok(())
    }

    fn release(&mut self, topic: &str) {
        let Some(held) = self.held.get_mut(topic) else { return };
        let has_come = |arrived: &HashMap<_, _>, frame: &ServerFrame| {
            number_of(frame).is_none_or(|number| arrived.contains_key(&number))
        };
        while let Some(frame) = held.pop_front_if(|frame| has_come(&self.arrived, frame)) {
            let snapshot = number_of(&frame).and_then(|number| self.arrived.remove(&number));
            self.bytes -= weight(&frame) + snapshot.as_ref().map_or(0, weight);
            self.ready.push_back(snapshot.unwrap_or(frame));
        }
        if held.is_empty() {
            self.held.remove(topic);
        }
    }
}

fn weight(frame: &ServerFrame) -> usize {
    size_of::<ServerFrame>() + frame.encoded_len()
}

fn number_of(frame: &ServerFrame) -> Option<u64> {
    if let Some(Body::Aside(aside)) = &frame.body { Some(aside.number) } else { None }
}

fn topic_of(frame: &ServerFrame) -> Option<&str> {
    Some(match frame.body.as_ref()? {
        Body::Snapshot(body) => &body.topic,
        Body::Update(body) => &body.topic,
        Body::Stale(body) => &body.topic,
        Body::Fresh(body) => &body.topic,
        Body::Following(body) => &body.topic,
        Body::Unsubscribed(body) => &body.topic,
        Body::Aside(body) => &body.topic,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use tidings_proto::{Aside, Snapshot, Subscribe, Subscribed, Update};

    use super::*;

    fn push(body: Body) -> ServerFrame {
        ServerFrame { id: 0, body: Some(body) }
    }

    fn aside(number: u64) -> ServerFrame {
        push(Body::Aside(Aside { topic: "big".into(), number }))
    }

    fn snapshot(seq: u64) -> ServerFrame {
        push(Body::Snapshot(Snapshot { topic: "big".into(), seq, ..Snapshot::default() }))
    }

    fn update(topic: &str) -> ServerFrame {
        push(Body::Update(Update { topic: topic.into(), ..Update::default() }))
    }

    #[test]
    fn only_its_own_topic_waits_for_an_aside_in_whatever_order_they_come() {
        let mut holding = Holding::new(1 << 20);
        let subscribe = Subscribe { topic: "big".into(), ..Subscribe::default() };
        holding.note_sent(&ClientFrame { id: 7, command: Some(Command::Subscribe(subscribe)) });
        let reply = ServerFrame { id: 7, body: Some(Body::Subscribed(Subscribed::default())) };
        holding.arrive(2, snapshot(2)).unwrap();
        for frame in [aside(1), update("big"), reply.clone(), aside(2), update("small")] {
            holding.receive(frame).unwrap();
        }
        assert_eq!((holding.pop(), holding.pop()), (Some(update("small")), None));

        holding.arrive(1, snapshot(1)).unwrap();
        let frames = Vec::from_iter(std::iter::from_fn(|| holding.pop()));
        assert_eq!(frames, [snapshot(1), update("big"), reply, snapshot(2)]);
        assert!(holding.bytes == 0 && holding.held.is_empty() && holding.asked.is_empty());
    }

    #[test]
    fn what_waits_is_bounded() {
        let mut holding = Holding::new(10_000);
        holding.receive(aside(1)).unwrap();
        assert!((0..1000).any(|_| holding.receive(update("big")).is_err()));
    }
}
