//! Bugs planted in the commands on a link.

use std::io;

use async_trait::async_trait;
use futures_util::FutureExt;
use tidings_link::{Connection, Dialer, pipe};
use tidings_proto::link::{
    Answer, Answers, FromRouter, Post, Posts, SentPost, ToRouter, from_router::Body,
    to_router::Call,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Bug, Link, steps};

/// For a backend or a router.
pub(crate) fn commands(bug: Option<Bug>, dialer: impl Dialer) -> impl Dialer {
    Tampering { bug, dialer }
}

struct Tampering<D> {
    bug: Option<Bug>,
    dialer: D,
}

#[async_trait]
impl<D: Dialer> Dialer for Tampering<D> {
    async fn dial(&self, address: &str) -> io::Result<Link> {
        let link = self.dialer.dial(address).await?;
        let Some(
            bug @ (Bug::ForgetfulWitness
            | Bug::LateReplay
            | Bug::DroppedEffect
            | Bug::LostCommit
            | Bug::DroppedRequirement
            | Bug::PostedWhenHeld
            | Bug::UnrecordedPost),
        ) = self.bug
        else {
            return Ok(link);
        };
        let Connection { pipe: mut router, driver } = link;
        let (pipe, mut caller) = pipe::pair::<ToRouter, FromRouter>(usize::MAX);
        let relay = async move {
            let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
            let mut calls = Vec::new();
            let mut replies = Vec::new();
            let mut effects = 0;
            let mut is_fifth = [false, false, false, false, true].into_iter().cycle();
            while tokio::select! {
                biased;
                open = router.receiver.receive(&mut replies) => open,
                open = caller.receiver.receive(&mut calls) => open,
            } {
                replies.drain(..).for_each(|reply| caller.sender.send(reply));
                for mut message in calls.drain(..) {
                    match (&mut message.call, bug) {
                        (Some(Call::Intend(call)), Bug::ForgetfulWitness) => call.topics.clear(),
                        (Some(Call::Commands(call)), Bug::LateReplay) => call.guard = None,
                        (Some(Call::Commands(call)), Bug::LostCommit) => {
                            let all = call.commands.iter_mut().filter(|it| steps::is_commit(it));
                            all.filter(|_| is_fifth.next() == Some(true)).for_each(steps::lose);
                        }
                        (Some(Call::Commands(call)), Bug::DroppedRequirement) => {
                            call.commands.iter_mut().for_each(steps::drop_requirements);
                        }
                        (Some(Call::Commands(call)), Bug::PostedWhenHeld) => {
                            let posts = call.commands.iter().filter_map(steps::held_post);
                            posts.for_each(|post| router.sender.send(write(&post)));
                        }
                        (Some(Call::Commands(call)), Bug::UnrecordedPost) => {
                            call.changes.retain(|_| is_fifth.next() == Some(false));
                        }
                        (Some(Call::Commands(call)), Bug::DroppedEffect) if call.are_effects => {
                            effects += 1;
                            if effects % 20 == 0 {
                                let answers = vec![Answer::default(); call.commands.len()];
                                let body = Some(Body::Answers(Answers { answers }));
                                caller.sender.send(FromRouter { id: message.id, body });
                                continue;
                            }
                        }
                        _ => {}
                    }
                    router.sender.send(message);
                }
            }
            Ok(())
        };
        Ok(Connection { pipe, driver: relay.boxed() })
    }
}

/// It asks for no reply.
fn write(post: &Post) -> ToRouter {
    let posts = Posts { posts: vec![SentPost::Decoded(post.clone().into())], ..Posts::default() };
    ToRouter { id: 0, call: Some(Call::Write(posts)) }
}
