//! A session's subscriptions: those that the client asks for, and those that its player follows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tidings_proto::{
    Code, Error, Follow, Followed, Subscribe, Unsubscribed, check_name, server_frame::Body,
};

use super::{Session, declined::Declined};
use crate::topic::{Reader, Request, Slot, State, Topic};

/// A connection with fewer may open topics even while the replicas are nearly full.
pub(super) const MODEST_SUBSCRIPTIONS: usize = 64;

/// A subscription's entries in its session and its topic, and a declined topic's entry and name.
const SUBSCRIPTION_BYTES: usize = 80;
const DECLINED_BYTES: usize = 192;

#[derive(Default)]
pub(super) struct Subscriptions {
    /// In the order of their names. A tree would take more than the rest of an idle session.
    by_topic: Vec<Subscription>,
    /// Whether the automatic ones have begun.
    pub is_following: bool,
    /// If so, some automatic ones may be here before they have begun.
    pub has_resumed: bool,
    declined: Declined,
}

struct Subscription {
    topic: Arc<Topic>,
    slot: Slot,
    is_asked_for: bool,
    is_followed: bool,
}

impl Subscriptions {
    pub fn bytes(&self) -> usize {
        self.by_topic.len() * SUBSCRIPTION_BYTES + self.declined.len() * DECLINED_BYTES
    }

    fn get(&self, name: &str) -> Option<&Subscription> {
        self.position(name).ok().map(|index| &self.by_topic[index])
    }

    /// Its topic must have none.
    fn insert(&mut self, subscription: Subscription) {
        let index = self.position(&subscription.topic.name).expect_err("any other was removed");
        if self.by_topic.len() == self.by_topic.capacity() {
            self.by_topic.reserve_exact(1 + self.by_topic.len() / 8);
        }
        self.by_topic.insert(index, subscription);
    }

    fn take(&mut self, name: &str) -> Option<Subscription> {
        let index = self.position(name).ok()?;
        let subscription = self.by_topic.remove(index);
        if self.by_topic.len() <= self.by_topic.capacity() / 2 {
            self.by_topic.shrink_to_fit();
        }
        Some(subscription)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.by_topic.binary_search_by(|held| str::cmp(&held.topic.name, name))
    }
}

impl Session {
    /// Call this when the outbox asks for it.
    pub fn catch_up(&mut self, topic: &Topic) {
        let Some(Subscription { topic, slot, .. }) = self.subscriptions.get(&topic.name) else {
            return;
        };
        let topic = topic.clone();
        let result = topic.lock().catch_up(*slot);
        if let Err(error) = result {
            self.end_subscription(&topic.name, error);
        }
    }

    pub(super) fn subscribe(&mut self, id: u32, request: Subscribe) -> Result<(), Error> {
        let Subscribe { topic, version, digests } = request;
        check_name("topic", &topic, &self.proxy.limits)?;
        self.player.check_read(&topic)?;
        self.withdraw(&topic);
        self.add(&topic, Request { id: Some(id), version, digests })
    }

    pub(super) fn unsubscribe(&mut self, name: &str) {
        self.withdraw(name);
        // The client may hold an automatic copy that `resume` has left and `follow` would begin.
        let Subscriptions { is_following, has_resumed, declined, .. } = &mut self.subscriptions;
        if *has_resumed && !*is_following && declined.len() < self.proxy.limits.subscriptions {
            declined.insert(name);
        }
    }

    /// Ends a subscription at the client's wish.
    fn withdraw(&mut self, name: &str) {
        if let Some(id) = self.remove(name) {
            let replaced = Error::unavailable("a later command for this topic took its place");
            self.reply(id, Err(replaced));
        }
        if let Some(resumption) = &mut self.resumption {
            resumption.leave_out(name);
            self.answer_resume_if_loaded();
        }
    }

    pub(super) fn is_subscribed(&self, name: &str) -> bool {
        self.subscriptions.position(name).is_ok()
    }

    pub(super) fn room_for_subscriptions(&self) -> usize {
        self.proxy.limits.subscriptions.saturating_sub(self.subscriptions.by_topic.len())
    }

    /// The client holds the topic as of `seq`, and something else keeps it open meanwhile.
    pub(super) fn add_resumed(&mut self, topic: Arc<Topic>, seq: u64, is_asked_for: bool) {
        let slot = topic.lock().resume(self.outbox.clone(), seq);
        let is_followed = self.subscriptions.declined.remove(&topic.name) || !is_asked_for;
        self.subscriptions.insert(Subscription { topic, slot, is_asked_for, is_followed });
    }

    pub(super) fn follow(&mut self, id: u32, Follow { topics }: Follow) -> Result<(), Error> {
        if self.subscriptions.is_following {
            return Err(Error::invalid("follow comes once, on a connection made as DEFERRED"));
        }
        let followed = self.player.followed();
        let (kept, dropped): (Vec<_>, Vec<_>) =
            topics.into_iter().partition(|copy| followed.contains(&copy.topic));
        let dropped = dropped.into_iter().map(|copy| copy.topic).collect();
        for copy in &kept {
            // The client has found that it was resumed by mistake.
            if self.subscriptions.get(&copy.topic).is_some_and(|old| !old.is_asked_for) {
                self.remove(&copy.topic);
                self.subscriptions.declined.remove(&copy.topic);
            }
        }
        self.reply(id, Ok(Body::Followed(Followed { dropped })));
        self.begin_following(kept);
        Ok(())
    }

    pub(super) fn begin_following(&mut self, copies: Vec<Subscribe>) {
        self.subscriptions.is_following = true;
        self.match_rights(copies.into_iter().map(|copy| (copy.topic.clone(), copy)).collect());
    }

    /// Ends what the player may no longer read or no longer follows, and begins what is new.
    pub(super) fn match_rights(&mut self, mut copies: BTreeMap<String, Subscribe>) {
        let Subscriptions { by_topic, is_following, has_resumed, declined } =
            &mut self.subscriptions;
        let is_following = *is_following;
        let mut followed =
            if is_following || *has_resumed { self.player.followed() } else { BTreeSet::new() };
        declined.retain(|name| followed.remove(name));
        let mut ended = Vec::new();
        for subscription in by_topic {
            let name: &str = &subscription.topic.name;
            subscription.is_followed = followed.remove(name);
            if subscription.is_followed {
                continue;
            } else if let Err(error) = self.player.check_read(name) {
                ended.push((name.to_owned(), error));
            } else if !subscription.is_asked_for {
                let reason = "the topic no longer concerns the player";
                ended.push((name.to_owned(), Error::new(Code::NotFound, reason)));
            }
        }
        for (name, error) in ended {
            self.end_subscription(&name, error);
        }
        for name in followed.into_iter().filter(|_| is_following) {
            let Subscribe { version, digests, .. } = copies.remove(&name).unwrap_or_default();
            if let Err(error) = self.add(&name, Request { id: None, version, digests }) {
                self.end_subscription(&name, error);
                self.subscriptions.declined.insert(&name);
            }
        }
    }

    fn add(&mut self, name: &str, request: Request) -> Result<(), Error> {
        let limit = self.proxy.limits.subscriptions;
        if self.room_for_subscriptions() == 0 {
            return Err(Error::limit(format!("a connection may have {limit} subscriptions")));
        }
        let is_asked_for = request.id.is_some();
        let window = self.proxy.rules.window(name);
        let outbox = self.outbox.clone();
        let reader = Reader::Player(self.caller.player);
        let is_modest = self.subscriptions.by_topic.len() < MODEST_SUBSCRIPTIONS;
        let subscribe = |state: &mut State| state.subscribe(outbox, request);
        let (topic, slot) = self.proxy.topics.join(name, window, reader, is_modest, subscribe)?;
        let is_followed = self.subscriptions.declined.remove(name) || !is_asked_for;
        self.subscriptions.insert(Subscription { topic, slot, is_asked_for, is_followed });
        Ok(())
    }

    /// Ends a subscription against the client's wish.
    fn end_subscription(&mut self, name: &str, error: Error) {
        match self.remove(name) {
            Some(id) => self.reply(id, Err(error)),
            None => {
                let code = Some(error.code);
                let reason = error.message;
                let notice = Unsubscribed { topic: name.into(), code, reason };
                self.reply(0, Ok(Body::Unsubscribed(notice)));
            }
        }
    }

    /// Returns the id of its `subscribe` command if that has not been answered.
    fn remove(&mut self, name: &str) -> Option<u32> {
        let subscription = self.subscriptions.take(name)?;
        if subscription.is_followed {
            self.subscriptions.declined.insert(name);
        }
        subscription.topic.lock().unsubscribe(subscription.slot)
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for Subscription { topic, slot, .. } in &self.by_topic {
            topic.lock().unsubscribe(*slot);
        }
    }
}
