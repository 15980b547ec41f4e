//! Renewing many subscriptions in one command, after a reconnection.

use std::mem;

use tidings_proto::{Resume, Resumed, client_frame::Command, resume::FEWEST_COPIES};

use super::{EventQueue, Step, Topic, Topics};

#[derive(Default)]
pub(super) enum Resuming {
    #[default]
    No,
    Due,
    /// With the topics and versions that were sent.
    Sent(u32, Vec<(String, String)>),
}

impl Topics {
    pub(super) fn resume_if_due(&mut self, id: u32) -> Option<Command> {
        let Resuming::Due = self.resuming else { return None };
        self.resuming = Resuming::No;
        let held = self.topics.iter_mut().filter(|(_, topic)| topic.copy.is_some());
        let mut held: Vec<_> = held.collect();
        if held.len() < FEWEST_COPIES {
            return None;
        }
        held.sort_by_key(|(_, topic)| !topic.is_asked_for);
        let automatic = held.iter().filter(|(_, topic)| !topic.is_asked_for).count();
        let offer = |(name, topic): (&String, &mut Topic)| {
            (topic.step, topic.known_to_server) = (Step::Resuming, true);
            self.to_subscribe.remove(name);
            (name.clone(), topic.version().to_owned())
        };
        let copies: Vec<_> = held.into_iter().map(offer).collect();
        let command = Command::Resume(Resume::pack(&copies, automatic));
        self.resuming = Resuming::Sent(id, copies);
        Some(command)
    }

    /// Without a reply, as after an error, every topic goes the long way.
    pub fn resumed(&mut self, id: u32, reply: Option<Resumed>, events: &mut EventQueue) {
        let copies = match mem::take(&mut self.resuming) {
            Resuming::Sent(sent, copies) if sent == id => copies,
            other => return self.resuming = other,
        };
        let mut outcomes = reply.map(|reply| reply.outcomes(&copies)).into_iter().flatten();
        for (name, _) in copies {
            let is_resumed = outcomes.next().unwrap_or(false);
            match self.topics.get_mut(&name).filter(|topic| matches!(topic.step, Step::Resuming)) {
                Some(topic) if is_resumed => topic.begin(&name, 0, events),
                Some(topic) if topic.is_asked_for => {
                    topic.step = Step::Unsent;
                    self.to_subscribe.insert(name);
                }
                Some(topic) => topic.step = Step::Offered,
                None => {}
            }
        }
    }
}
