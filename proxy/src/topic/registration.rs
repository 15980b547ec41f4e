//! The links on which a topic is registered.

use std::sync::Arc;

use tidings_link::{Link, Route, View};

use super::{Queued, State};

#[derive(Default)]
pub(super) struct Registration {
    /// A lost one stays until its router is back, since it knows how far its deliveries had come.
    links: Box<[Arc<Link>]>,
    /// The other routers at which it should be registered but is not.
    unreached: Box<[String]>,
    /// The version of the router list that it follows.
    list: u64,
    /// Nobody has seen one of the registrations take effect.
    is_unconfirmed: bool,
}

impl State {
    /// The router list or a link has changed. Says whether the topic is being handed over, which
    /// needs no read unless a router asks for one. The links that must confirm that are added to
    /// `asked`. Then call [`State::finish_handover`] or [`State::fail_handover`].
    pub fn reroute(&mut self, view: &View, asked: &mut Vec<Arc<Link>>) -> bool {
        // Nothing would ever undo its registrations.
        if self.is_evicted {
            return false;
        }
        let topic = &self.feed.topic;
        let route = view.route(topic);
        let old = &self.registration;
        if old.is_at(&route) && view.had_no_other_routers(topic, old.list) {
            self.registration.list = route.list;
        } else if old.has_only_lost_links(&route) && self.is_loaded_and_at_rest() {
            self.set_stale(true);
        } else if old.can_move_to(&route) && view.may_hand_over(topic, old.list) {
            self.hand_over(&route, asked);
            return true;
        } else {
            self.disturb();
            // The refresh may wait long for its turn, and deliveries should not wait with it.
            self.registration.is_unconfirmed |= !self.register_at(&route, false).is_empty();
        }
        false
    }

    /// Says whether that ends the staleness of a lost link.
    pub fn finish_handover(&mut self, confirmed: &[Arc<Link>]) -> bool {
        let is_confirmed = |link: &Arc<Link>| !link.is_closed() && has(confirmed, link);
        let is_repaired = self.feed.is_stale()
            && self.is_loaded_and_at_rest()
            && self.registration.is_complete()
            && self.registration.links.iter().all(is_confirmed);
        if is_repaired {
            self.set_stale(false);
        }
        is_repaired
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

    /// Otherwise a read is under way or to come, and decides whether the topic is fresh.
    fn is_loaded_and_at_rest(&self) -> bool {
        !self.is_refreshing && !self.disturbed && !self.feed.replica.needs_read()
    }

    fn hand_over(&mut self, route: &Route, asked: &mut Vec<Arc<Link>>) {
        let since = self.registration.list;
        let old = self.replace_registration(route);
        let topic = &self.feed.topic;
        old.iter().filter(|link| !has(&route.links, link)).for_each(|link| link.release(topic));
        for link in route.links.iter().filter(|link| !has(&old, link)) {
            match old.iter().find(|old| link.succeeds(old)) {
                Some(old) => link.take_over_from(topic, old),
                None => link.take_over(topic, since),
            }
        }
        for link in old.iter().filter(|old| !has_successor(&route.links, old)).chain(&route.links) {
            if !has(asked, link) {
                asked.push(link.clone());
            }
        }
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

impl Registration {
    fn is_complete(&self) -> bool {
        self.unreached.is_empty() && !self.links.is_empty()
    }

    fn is_at(&self, route: &Route) -> bool {
        *self.unreached == route.unreached
            && self.links.len() == route.links.len()
            && self.links.iter().all(|link| has(&route.links, link))
    }

    /// Whether the route has the same routers, of which some can no longer be reached.
    fn has_only_lost_links(&self, route: &Route) -> bool {
        let is_unreached = |link: &Link| route.unreached.iter().any(|name| name == link.router());
        self.is_complete()
            && !route.unreached.is_empty()
            && self.links.len() == route.links.len() + route.unreached.len()
            && self.links.iter().all(|link| has(&route.links, link) || is_unreached(link))
    }

    /// Whether somebody can answer for each of its links.
    fn can_move_to(&self, route: &Route) -> bool {
        self.is_complete()
            && route.is_complete()
            && self.links.iter().all(|link| !link.is_lost() || has_successor(&route.links, link))
    }
}

fn has(links: &[Arc<Link>], link: &Link) -> bool {
    links.iter().any(|other| other.id() == link.id())
}

fn has_successor(links: &[Arc<Link>], old: &Link) -> bool {
    links.iter().any(|link| link.succeeds(old))
}
