//! What one process knows of the routers at a moment.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use crate::{Link, Ring};

#[derive(Clone, Default)]
pub struct View {
    pub(crate) ring: Arc<Ring>,
    pub(crate) contacts: BTreeMap<String, Contact>,
    /// By address, why the last attempt to link failed.
    pub(crate) troubles: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Contact {
    pub link: Option<Arc<Link>>,
    pub settles_at: Instant,
}

/// Where a subscriber to one topic must be registered.
#[derive(Default)]
pub struct Route {
    pub links: Vec<Arc<Link>>,
    /// The routers that may take the topic's posts but cannot be reached.
    pub unreached: Vec<String>,
    /// Until then, a write by one of its routers that died may land with no delivery.
    pub settles_at: Option<Instant>,
}

impl View {
    pub fn version(&self) -> u64 {
        self.ring.topology().version
    }

    pub fn route(&self, topic: &str) -> Route {
        let mut route = Route::default();
        for index in self.ring.writers(topic) {
            let name = &self.ring.member(index).name;
            match self.link(index) {
                Some(link) => route.links.push(link.clone()),
                None => route.unreached.push(name.clone()),
            }
            let settles_at = self.contacts.get(name).map(|contact| contact.settles_at);
            route.settles_at = route.settles_at.max(settles_at);
        }
        route
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.contacts.values().filter_map(|contact| contact.link.as_ref())
    }

    pub(crate) fn link(&self, member: usize) -> Option<&Arc<Link>> {
        self.contacts.get(&self.ring.member(member).name)?.link.as_ref()
    }
}

impl Route {
    /// Whether every post of the topic comes by one of these links.
    pub fn is_complete(&self) -> bool {
        self.unreached.is_empty() && !self.links.is_empty()
    }
}
