//! What one process knows of the routers at a moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tidings_proto::link::Topology;
use tokio::time::Instant;

use crate::{Link, Ring};

/// The earlier lists that are kept. A topic that is further behind is read again.
const EARLIER_LISTS: usize = 8;

/// How long a router that has just been listed may take to link before it counts as unreached.
const LINKING_TIME: Duration = Duration::from_millis(500);

/// Routers that start within this of each other count as equally new, so that callers agree.
const SAME_AGE: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct View {
    pub(crate) ring: Arc<Ring>,
    /// The lists that led up to it, oldest first, with no version missing.
    earlier: Vec<Arc<Ring>>,
    listed_at: Option<Instant>,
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
    /// The version of the router list.
    pub list: u64,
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

    pub fn shards(&self) -> u32 {
        self.ring.shards()
    }

    pub fn route(&self, topic: &str) -> Route {
        let mut route = Route { list: self.version(), ..Route::default() };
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

    /// Until when to wait for the first link to a router that has just been listed, if there is one.
    pub fn awaits_link_until(&self) -> Option<Instant> {
        let lacks_one = self.contacts.len() < self.ring.topology().members.len();
        Some(self.listed_at.filter(|_| lacks_one)? + LINKING_TIME).filter(|&at| at > Instant::now())
    }

    /// Whether every list after that version is known, and gave the topic only to routers that
    /// had it then or have it now.
    pub fn had_no_other_routers(&self, topic: &str, since: u64) -> bool {
        let Some([first, between @ ..]) = self.lists_from(since) else {
            return since == self.version();
        };
        if between.is_empty() {
            return true;
        }
        let ends =
            Vec::from_iter(first.writing_members(topic).chain(self.ring.writing_members(topic)));
        let mut passing = between.iter().flat_map(|ring| ring.writing_members(topic));
        passing.all(|it| ends.iter().any(|end| (&end.name, end.epoch) == (&it.name, it.epoch)))
    }

    /// Whether the topic's routers as of that version, and its present ones, know of all its
    /// writes. After a split they do not, since only a read makes the old shard let go.
    pub fn may_hand_over(&self, topic: &str, since: u64) -> bool {
        let Some([first, ..]) = self.lists_from(since) else { return since == self.version() };
        let shards = |ring: &Ring| ring.shows_entity(topic).then(|| ring.shards());
        shards(first) == shards(&self.ring) && self.had_no_other_routers(topic, since)
    }

    /// Tells the routers that every registration follows that version, so that one may leave.
    pub fn report_following(&self, list: u64) {
        self.links().for_each(|link| link.report_following(list));
    }

    pub(crate) fn adopt(&mut self, topology: Topology) {
        let members = &topology.members;
        self.contacts.retain(|name, _| members.iter().any(|member| member.name == *name));
        self.troubles.retain(|address, _| members.iter().any(|member| member.address == *address));
        let is_next = topology.version.checked_sub(1) == Some(self.version());
        self.earlier.push(std::mem::replace(&mut self.ring, Arc::new(Ring::new(topology))));
        let kept = if is_next { EARLIER_LISTS } else { 0 };
        self.earlier.drain(..self.earlier.len().saturating_sub(kept));
        self.listed_at = Some(Instant::now());
    }

    /// The links to the topic's owners, in the order to try them. A primary that has just started
    /// goes after an older backup, since proxies may not have registered with it yet.
    pub(crate) fn owners(&self, topic: &str) -> impl Iterator<Item = &Arc<Link>> {
        let mut owners = self.ring.owners(topic);
        let mut next = || self.contacts.get(&self.ring.member(owners.next()?).name);
        let mut contacts = [next(), next()];
        if let [Some(primary), Some(backup)] = contacts
            && primary.settles_at > Instant::now().max(backup.settles_at + SAME_AGE)
        {
            contacts.reverse();
        }
        contacts.into_iter().filter_map(|contact| contact?.link.as_ref())
    }

    pub(crate) fn is_primary(&self, topic: &str, link: &Link) -> bool {
        let primary = || self.link(self.ring.owners(topic).next()?);
        self.ring.topology().members.len() == 1
            || primary().is_some_and(|primary| primary.id() == link.id())
    }

    pub fn link_to(&self, router: &str) -> Option<&Arc<Link>> {
        self.contacts.get(router)?.link.as_ref()
    }

    /// In the order of their routers' names.
    pub fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.contacts.values().filter_map(|contact| contact.link.as_ref())
    }

    fn lists_from(&self, version: u64) -> Option<&[Arc<Ring>]> {
        let first = self.earlier.iter().position(|ring| ring.topology().version == version)?;
        Some(&self.earlier[first..])
    }

    fn link(&self, member: usize) -> Option<&Arc<Link>> {
        self.link_to(&self.ring.member(member).name)
    }
}

impl Route {
    /// Whether every post of the topic comes by one of these links.
    pub fn is_complete(&self) -> bool {
        self.unreached.is_empty() && !self.links.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use tidings_proto::link::{FromRouter, Member};

    use super::*;
    use crate::{LinkId, pipe};

    fn after(lists: &[(u64, &[&str])]) -> View {
        let mut view = View::default();
        for &(version, names) in lists {
            let member = |name: &&str| Member { name: (*name).into(), ..Member::default() };
            let members = names.iter().map(member).collect();
            view.adopt(Topology { version, members, ..Topology::default() });
        }
        view
    }

    #[test]
    fn a_topic_is_handed_over_only_if_nobody_else_had_it_meanwhile() {
        let direct = after(&[(1, &["a", "b"]), (2, &["b"]), (3, &["b", "c"])]);
        assert!(direct.may_hand_over("t", 1) && direct.may_hand_over("t", 2));

        let by_another = after(&[(1, &["a"]), (2, &["a", "x"]), (3, &["a"])]);
        assert!(!by_another.had_no_other_routers("t", 1) && !by_another.may_hand_over("t", 1));

        let with_a_hole = after(&[(1, &["a"]), (3, &["a"])]);
        assert!(!with_a_hole.had_no_other_routers("t", 1));
        assert!(with_a_hole.had_no_other_routers("t", 3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_primary_that_has_just_started_goes_second() {
        let members = ["a", "b"].map(|name| Member { name: name.into(), ..Member::default() });
        let ring = Arc::new(Ring::new(Topology { members: members.into(), ..Topology::default() }));
        let mut view = View { ring: ring.clone(), ..View::default() };
        for (owner, (id, unsettled)) in ring.owners("t").zip([(1, 5), (2, 3)]) {
            let (name, (pipe, _)) =
                (ring.member(owner).name.clone(), pipe::pair::<_, FromRouter>(1));
            let link = Some(Link::new(LinkId(id), name.clone(), id, pipe.sender));
            let settles_at = Instant::now() + Duration::from_secs(unsettled);
            view.contacts.insert(name, Contact { link, settles_at });
        }
        let order = || Vec::from_iter(view.owners("t").map(|link| link.id().0));
        assert_eq!(order(), [2, 1]);
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(order(), [1, 2]);
    }
}
