//! Sends posts that this server stamped, so that none loses to an earlier stamp from a later clock.
//!
//! A router that knows of a stamp from this server's future sends the call back. Each topic's cells
//! are then read, and a post that would lose is lifted above them. The stamper itself is not moved,
//! so a clock that was once ahead affects only the cells that were written at the time.

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use futures_util::future::{try_join, try_join_all};
use tidings_metrics::Trouble;
use tidings_proto::{
    Cell, Depth, Error, Event, Lookup, Micros, Rivals,
    link::{Post, Quota, Stamp, Terms},
};
use tokio::sync::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Api, transactions::Draft};

/// The topics that may be checked at once.
const LANES: usize = 256;

static LIFTING: Trouble = Trouble::new("posts are stamped ahead of the clock, so that they win");

/// Which of a request's cells have their `ts` from this server.
#[derive(Default)]
pub struct Stamps {
    /// `None` if all came with their own.
    pub(super) range: Option<RangeInclusive<Micros>>,
    /// Digests of those that came with their own, which may be in the range by chance.
    given: HashSet<u64>,
}

impl Stamps {
    pub fn at(ts: Micros) -> Self {
        Self { range: Some(ts..=ts), given: HashSet::new() }
    }

    /// For events of which some are about to be stamped.
    pub(super) fn beside(events: &[Event]) -> Self {
        let given = |event: &Event| Some(digest(&event.topic, &event.key, &event.field, event.ts?));
        Self { range: None, given: events.iter().filter_map(given).collect() }
    }

    pub(super) fn add(&mut self, ts: Micros) {
        let (start, end) = self.range.take().map_or((ts, ts), RangeInclusive::into_inner);
        self.range = Some(ts.min(start)..=ts.max(end));
    }

    fn include(&self, topic: &str, cell: &Cell) -> bool {
        self.range.as_ref().is_some_and(|range| range.contains(&cell.ts))
            && !self.given.contains(&digest(topic, &cell.key, &cell.field, cell.ts))
    }
}

fn digest(topic: &str, key: &str, field: &str, ts: Micros) -> u64 {
    [topic, key, field].iter().fold(ts, |seed, name| xxh3_64_with_seed(name.as_bytes(), seed))
}

/// A topic's posts are lifted one at a time, so that they keep their order and do not tie.
pub(crate) struct Lanes(Vec<Mutex<()>>);

impl Default for Lanes {
    fn default() -> Self {
        Self((0..LANES).map(|_| Mutex::new(())).collect())
    }
}

impl Api {
    /// Sends posts whose cells have a `ts` from [`Api::stamp`], unchecked. With a quota, there is one post.
    pub async fn deliver(
        &self,
        posts: Vec<Post>,
        stamps: &Stamps,
        quota: Option<Quota>,
    ) -> Result<(), Error> {
        let is_guarded = |post: &Post| self.namespaces.is_guarded(&post.topic);
        if !posts.iter().any(is_guarded) {
            return self.deliver_plain(posts, stamps, quota).await;
        }
        let (guarded, plain): (Vec<_>, Vec<_>) = posts.into_iter().partition(is_guarded);
        let drafts = guarded.iter().map(|post| Draft::of_post(post, quota.is_some())).collect();
        // With no requirement, and its content for its id, each can only be applied.
        let both = try_join(self.transact(drafts), self.deliver_plain(plain, stamps, quota));
        Box::pin(both).await.map(drop)
    }

    async fn deliver_plain(
        &self,
        posts: Vec<Post>,
        stamps: &Stamps,
        quota: Option<Quota>,
    ) -> Result<(), Error> {
        let stamp = stamps.range.as_ref().map(|range| self.stamp_terms(*range.end(), false));
        let posts = Vec::from_iter(posts.into_iter().map(Arc::new));
        let terms = Terms { stamp, quota, are_recorded: false };
        let behind = self.routers.post_on(terms, posts.clone()).await?;
        let (Some(greatest), Some(range)) = (behind, &stamps.range) else { return Ok(()) };
        let deliver = |post| self.deliver_checked(post, stamps, range, greatest, quota);
        // Seldom taken, so it is kept out of the size of every post's future.
        Box::pin(try_join_all(posts.iter().map(Arc::as_ref).map(deliver))).await.map(drop)
    }

    /// Shows `take` each stored cell and marker that any of `cells` would be merged with. The result
    /// is the greatest `ts` that a marker which was not shown may have.
    pub async fn look_up(
        &self,
        topic: &str,
        cells: &[Cell],
        mut take: impl FnMut(&Cell),
    ) -> Result<u64, Error> {
        let rivals = Rivals::of(cells);
        let mut lookup = Lookup::new(topic, cells, Depth::Everything);
        let mut floor = 0;
        while let Some(query) = lookup.query() {
            let slice = self.routers.read(query).await?;
            let stored = slice.cells.iter().chain(&slice.markers);
            stored.filter(|cell| rivals.contains(cell)).for_each(&mut take);
            floor = floor.max(slice.floor);
            lookup.advance(slice.next);
        }
        Ok(floor)
    }

    async fn deliver_checked(
        &self,
        post: &Post,
        stamps: &Stamps,
        range: &RangeInclusive<Micros>,
        greatest: Micros,
        quota: Option<Quota>,
    ) -> Result<(), Error> {
        let (mut stamped, given): (Vec<_>, Vec<_>) =
            post.cells.iter().cloned().partition(|cell| stamps.include(&post.topic, cell));
        let mut lane = None;
        let mut lift = 0;
        // Otherwise the post was only slow on its way.
        if !stamped.is_empty() && greatest > self.stamper.peek() {
            let index = xxh3_64(post.topic.as_bytes()) as usize % LANES;
            let turn = self.lanes.0[index].lock().await;
            if let Some(rival) = self.rival_from_the_future(&post.topic, &stamped, greatest).await?
            {
                lift = (rival + 1).saturating_sub(*range.start());
                lane = Some(turn);
                LIFTING.report(format_args!(
                    "a stored cell was stamped {} ms ahead of this clock, which has stepped back \
                     or differs from another server's",
                    lift / 1000
                ));
            }
        }
        stamped.iter_mut().for_each(|cell| cell.ts += lift);
        let post = Post { topic: post.topic.clone(), cells: [given, stamped].concat() };
        let stamp = Some(self.stamp_terms(range.end() + lift, true));
        let result =
            self.routers.post_on(Terms { stamp, quota, are_recorded: false }, [post]).await;
        drop(lane);
        result.map(drop)
    }

    /// A `ts` that is not ahead of the stamper may be of a later post, which must win. One that is
    /// far above every server's stamps is a backend's own choice.
    async fn rival_from_the_future(
        &self,
        topic: &str,
        cells: &[Cell],
        greatest: Micros,
    ) -> Result<Option<u64>, Error> {
        // Posts that were lifted since the router answered are a little above its greatest.
        const LIFTED_SINCE: Micros = 1_000_000;
        let limit = greatest.saturating_add(LIFTED_SINCE);
        let own = HashSet::<_>::from_iter(
            cells.iter().map(|it| (&*it.key, &*it.field, it.ts, &it.value)),
        );
        let mut rival = 0;
        let take = |cell: &Cell| {
            // The post itself may be stored already, by a router whose answer was lost.
            if cell.ts <= limit && !own.contains(&(&*cell.key, &*cell.field, cell.ts, &cell.value))
            {
                rival = rival.max(cell.ts);
            }
        };
        let floor = self.look_up(topic, cells, take).await?;
        Ok(Some(rival.max(floor.min(limit))).filter(|&ts| ts > self.stamper.peek()))
    }

    /// For [`Routers::post_on`](tidings_link::Routers::post_on).
    pub fn stamp_terms(&self, greatest: Micros, is_checked: bool) -> Stamp {
        Stamp { greatest, clock: self.stamper.now(), is_checked }
    }
}
