//! Commands go to the routers of their entities' shards.

use std::{collections::BTreeMap, mem, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::join_all};
use tidings_proto::{
    Error,
    link::{
        Answer, Command, Commands, EntityQuery, Guard, LogPage, LogQuery, from_router::Body,
        to_router::Call,
    },
};
use tokio::time::sleep;

use super::{Routers, wrong_reply};
use crate::{Ring, shard_name, shard_of};

/// The pauses before a command is sent again to a busy entity double up to the longest. They add up
/// to about 5 s, after which the caller is given the error.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSES: u32 = 56;

#[derive(Clone, Copy)]
enum Sender {
    Caller { is_resent: bool, pauses: u32 },
    Outbox,
}

impl Routers {
    /// One answer for each, in order. A command whose error is retryable may have been applied.
    pub async fn command(&self, commands: Vec<Command>) -> Vec<Answer> {
        self.send(commands, Sender::Caller { is_resent: false, pauses: 0 }).await
    }

    /// The same for effects, which may arrive in any order and so need no guard.
    pub async fn send_effects(&self, commands: Vec<Command>) -> Vec<Answer> {
        self.send(commands, Sender::Outbox).await
    }

    /// Has a router load the shard, split it if it is due to, and look after its timers and effects.
    pub async fn tend(&self, shard: u32, shards: u32) -> Result<(), Error> {
        let mut call = Call::Commands(Commands { shard, shards, ..Commands::default() });
        self.call_owner(&shard_name(shard), &mut call).await.map(drop)
    }

    /// Adds stored posts to the log of the shard that `topic` hashes to.
    pub async fn record(&self, topic: &str, changes: Vec<Bytes>) -> Result<(), Error> {
        let shards = self.view.borrow().ring.shards();
        let shard = shard_of(topic, shards);
        let mut call = Call::Commands(Commands { shard, shards, changes, ..Commands::default() });
        self.call_owner(&shard_name(shard), &mut call).await.map(drop)
    }

    pub async fn read_log(&self, query: LogQuery) -> Result<LogPage, Error> {
        match self.call_owner(&shard_name(query.shard), &mut Call::ReadLog(query)).await? {
            Body::Log(page) => Ok(page),
            _ => Err(wrong_reply()),
        }
    }

    pub fn can_reach(&self, shard: u32) -> bool {
        self.view().owners(&shard_name(shard)).next().is_some()
    }

    async fn send(&self, commands: Vec<Command>, sender: Sender) -> Vec<Answer> {
        let shards = self.view.borrow().ring.shards();
        if let [first, rest @ ..] = &commands[..]
            && rest.iter().all(|it| it.entity == first.entity)
        {
            let shard = shard_of(&first.entity, shards);
            // Boxed, or each caller's future would hold it and be copied at that size.
            return Box::pin(self.send_to_shard(shard, shards, commands, sender)).await;
        }
        let mut answers = vec![Answer::default(); commands.len()];
        let mut by_shard = BTreeMap::<u32, (Vec<usize>, Vec<Command>)>::new();
        for (place, command) in commands.into_iter().enumerate() {
            let (places, commands) = by_shard.entry(shard_of(&command.entity, shards)).or_default();
            places.push(place);
            commands.push(command);
        }
        let calls = by_shard.into_iter().map(|(shard, (places, commands))| async move {
            places.into_iter().zip(self.send_to_shard(shard, shards, commands, sender).await)
        });
        for (place, answer) in join_all(calls).await.into_iter().flatten() {
            answers[place] = answer;
        }
        answers
    }

    async fn send_to_shard(
        &self,
        shard: u32,
        shards: u32,
        commands: Vec<Command>,
        sender: Sender,
    ) -> Vec<Answer> {
        let count = commands.len();
        let guard = match sender {
            Sender::Caller { is_resent, .. } if commands.iter().any(needs_guard) => {
                Some(Guard { turn: 0, is_resent })
            }
            _ => None,
        };
        let are_effects = matches!(sender, Sender::Outbox);
        let call = Commands { shard, shards, commands, guard, are_effects, changes: Vec::new() };
        let mut call = Call::Commands(call);
        let reply = self.call_owner(&shard_name(shard), &mut call).await;
        let Call::Commands(call) = call else { unreachable!("it is still the same call") };
        let error = match reply {
            Ok(Body::Answers(reply)) if reply.answers.len() == count => {
                if !reply.answers.iter().any(|answer| answer.is_busy) {
                    return reply.answers;
                }
                return Box::pin(self.repeat_busy(call.commands, reply.answers, sender)).await;
            }
            Ok(_) => wrong_reply(),
            Err(error) => error,
        };
        if self.view.borrow().ring.shards() <= shards {
            return vec![Answer { error: Some(error), ..Answer::default() }; count];
        }
        let sender = match (sender, call.guard) {
            (Sender::Caller { pauses, .. }, Some(Guard { is_resent, .. })) => {
                Sender::Caller { is_resent, pauses }
            }
            _ => sender,
        };
        self.send_again(call.commands, sender).await
    }

    /// An outbox repeats its effects by itself.
    async fn repeat_busy(
        &self,
        mut commands: Vec<Command>,
        mut answers: Vec<Answer>,
        sender: Sender,
    ) -> Vec<Answer> {
        let Sender::Caller { pauses: pauses @ ..PAUSES, .. } = sender else { return answers };
        let mut first_answers = answers.iter();
        commands.retain(|_| first_answers.next().is_some_and(|answer| answer.is_busy));
        sleep(LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.saturating_pow(pauses))).await;
        let sender = Sender::Caller { is_resent: false, pauses: pauses + 1 };
        let again = self.send_again(commands, sender).await;
        let busy = answers.iter_mut().filter(|answer| answer.is_busy);
        busy.zip(again).for_each(|(answer, new)| *answer = new);
        answers
    }

    /// Boxed, since it is part of a cycle.
    fn send_again(
        &self,
        commands: Vec<Command>,
        sender: Sender,
    ) -> futures_util::future::BoxFuture<'_, Vec<Answer>> {
        self.send(commands, sender).boxed()
    }
}

/// Fits a call to the list that is about to choose its router. Commands fail once their shard has
/// split, so that they are divided again.
pub(super) fn address(call: &mut Call, ring: &Ring) -> Result<(), Error> {
    let shards = ring.shards();
    match call {
        Call::Read(query) if ring.shows_entity(&query.topic) => {
            *call = Call::View(EntityQuery { query: Some(mem::take(query)), shards });
        }
        Call::View(view) => view.shards = shards,
        Call::Commands(commands) if commands.shards < shards => {
            return Err(Error::unavailable("the shard has split"));
        }
        _ => {}
    }
    Ok(())
}

/// A late copy of a command with an id finds its receipt, and write-behind promises no order.
fn needs_guard(command: &Command) -> bool {
    command.id.is_empty() && command.write_within_ms == 0
}
