//! The links on which a topic is registered.

use std::sync::Arc;

use futures_util::future::{Either, join_all};
use tidings_link::{Link, Route, View};

use super::{Queued, State};

#[derive(Default)]
pub(super) struct Registration {
    links: Box<[Arc<Link>]>,
    /// The routers at which it should be registered but is not.
    unreached: Box<[String]>,
    /// The version of the router list that it follows.
    list: u64,
    /// Nobody has seen one of the registrations take effect.
    is_unconfirmed: bool,
}

impl State {
    /// The router list or a link has changed. If the topic's routers hand it over, the future says
    /// whether they vouch that no delivery was missed. If they do not, call [`State::fail_handover`].
    pub fn reroute(&mut self, view: &View) -> Option<impl Future<Output = bool> + use<>> {
        // Nothing would ever undo its registrations.
        if self.is_evicted {
            return None;
        }
        let topic = self.feed.topic.clone();
        let route = view.route(&topic);
        let Registration { links, unreached, list, .. } = &self.registration;
        let since = *list;
        let is_unmoved = **unreached == route.unreached
            && links.len() == route.links.len()
            && links.iter().all(|link| !link.is_closed() && has(&route.links, link));
        let was_complete = unreached.is_empty() && !links.is_empty();
        if is_unmoved && view.had_no_other_routers(&topic, since) {
            self.registration.list = route.list;
            return None;
        } else if !(was_complete && route.is_complete() && view.may_hand_over(&topic, since)) {
            self.disturb();
            // The refresh may wait long for its turn, and deliveries should not wait with it.
            self.registration.is_unconfirmed |= !self.register_at(&route, false).is_empty();
            return None;
        }
        let old = self.replace_registration(&route);
        let leaving = old.iter().filter(|link| !has(&route.links, link));
        let arriving = route.links.iter().filter(|link| !has(&old, link));
        let leaving = leaving.map(|link| Either::Left(link.release(&topic)));
        let arriving = arriving.map(|link| Either::Right(link.take_over(&topic, since)));
        let answers = join_all(Vec::from_iter(leaving.chain(arriving)));
        Some(async { !answers.await.contains(&false) })
    }

    pub fn fail_handover(&mut self) {
        self.registration.is_unconfirmed = true;
        self.disturb();
    }

    /// Returns whether each registration that is not known to be in place took effect.
    pub fn register(&mut self, route: &Route) -> Vec<impl Future<Output = bool> + use<>> {
        self.disturbed = false;
        self.queued = Queued::No;
        // The last refresh may have failed because a router refused one.
        let again = std::mem::take(&mut self.registration.is_unconfirmed) || self.is_cut_off;
        self.register_at(route, again)
    }

    pub(super) fn unregister(&mut self) {
        self.register_at(&Route::default(), false);
    }

    /// Registrations are queued here, under the lock, to keep their order with unregistrations.
    fn register_at(
        &mut self,
        route: &Route,
        again: bool,
    ) -> Vec<impl Future<Output = bool> + use<>> {
        let old = self.replace_registration(route);
        let topic = &self.feed.topic;
        old.iter().filter(|link| !has(&route.links, link)).for_each(|link| link.unregister(topic));
        let new = route.links.iter().filter(|link| again || !has(&old, link));
        new.map(|link| link.register(topic)).collect()
    }

    /// Returns the links that it had.
    fn replace_registration(&mut self, route: &Route) -> Box<[Arc<Link>]> {
        self.last_delivery.take_if(|(from, _)| route.links.iter().all(|link| link.id() != *from));
        self.registration.unreached = route.unreached[..].into();
        self.registration.list = route.list;
        std::mem::replace(&mut self.registration.links, route.links[..].into())
    }
}

fn has(links: &[Arc<Link>], link: &Link) -> bool {
    links.iter().any(|other| other.id() == link.id())
}
