//! A proxy's copy of one topic, and the differences that it owes its subscribers.
//!
//! Drive it with four inputs, each of which may return a [`Diff`] to send on:
//!
//! - [`Replica::apply`] for each stored post;
//! - [`Replica::expire`] once [`Replica::next_expiry`] has come;
//! - [`Replica::begin_read`] just before asking the store, and [`Replica::finish_read`] with the
//!   answer. Do this to load it, after any loss, and whenever [`Replica::needs_read`].
//!
//! A replica holds only some of the store's markers and, with a window, only some of its keys.
//! Where that leaves it unable to tell whether a post wins, it holds the post back and asks for a
//! read instead of guessing.

mod deletions;
mod entries;
mod entry;
mod state;
mod version;

use std::{iter, mem};

pub use self::version::Version;
use self::{
    deletions::Deletions,
    state::{Before, State},
};
use crate::{
    CLOCK_TOLERANCE, Cell, Micros,
    link::{Query, Slice},
    memory, micros,
    rare::{Blank, Rare},
};

/// Keys held below a window, so that most deletions are refilled without a read.
const SPARE_KEYS: usize = 8;

pub struct Replica {
    window: Option<u32>,
    max_bytes: u32,
    state: State,
    /// Of what subscribers hold. `None` until the first read has finished.
    version: Option<Version>,
    extras: Rare<Extras>,
    in_doubt: bool,
    /// A read's answer could not be used. Holding every post back makes sure that the next can.
    holds_all: bool,
    /// The latest time seen, so that a small step back revives nothing.
    now: Micros,
}

/// What subscribers must apply to keep up. Keys before the new window start leave silently.
///
/// Deletions below the window come as they were posted, so they may be repeats or too old: each
/// removes only cells whose `ts` is not greater than its own.
#[derive(Debug)]
pub struct Diff {
    /// The version that it applies to.
    pub from: Version,
    pub cells: Vec<Cell>,
}

/// The topic's live cells, or its window's, weigh more than a replica may.
#[derive(Debug, PartialEq)]
pub struct TooLarge;

/// What only a window or a read needs.
#[derive(Default)]
struct Extras {
    /// As subscribers know it.
    window_start: Option<String>,
    /// Posts since the read under way began. Its answer may or may not include them.
    reading: Option<Box<Backlog>>,
    /// From posts that were held back. A read would not show those that fall below the window.
    held: Deletions,
}

impl Blank for Extras {
    const BLANK: &'static Self = &Self { window_start: None, reading: None, held: Deletions::NONE };

    fn is_blank(&self) -> bool {
        self.window_start.is_none() && self.reading.is_none() && self.held.len() == 0
    }
}

struct Backlog {
    /// Each with whether subscribers were given it.
    posts: Vec<(Vec<Cell>, bool)>,
    bytes: usize,
    /// What the posts point to.
    memory: usize,
    /// How many deletions were held when the read began.
    held_before: usize,
}

impl Replica {
    pub fn new(window: Option<usize>, max_bytes: u32) -> Self {
        Self {
            window: window.map(|keys| keys.try_into().unwrap_or(u32::MAX)),
            max_bytes,
            state: State::default(),
            version: None,
            extras: Rare::default(),
            in_doubt: false,
            holds_all: false,
            now: 0,
        }
    }

    pub fn apply(&mut self, post: Vec<Cell>, now: Micros) -> Result<Option<Diff>, TooLarge> {
        self.follow_clock(now);
        let sure =
            self.version.is_some() && !self.holds_all && self.state.is_sure_of(&post, self.now);
        self.remember(&post, sure);
        if !sure {
            self.in_doubt |= !self.is_reading();
            self.hold(&post);
            return Ok(None);
        }
        let mut deletions = Deletions::default();
        if self.window.is_some() {
            deletions.add(&post);
        }
        let mut before = Before::new();
        self.state.merge_post(post, self.now, &mut before);
        self.publish(before, deletions)
    }

    pub fn expire(&mut self, now: Micros) -> Result<Option<Diff>, TooLarge> {
        self.follow_clock(now);
        if self.version.is_none() {
            return Ok(None);
        }
        self.publish(Before::new(), Deletions::default())
    }

    pub fn begin_read(&mut self, topic: &str) -> Query {
        let held_before = self.extras.held.len();
        self.extras.fill().reading =
            Some(Box::new(Backlog { posts: Vec::new(), bytes: 0, memory: 0, held_before }));
        self.in_doubt = false;
        Query {
            topic: topic.to_owned(),
            descending: self.window.is_some(),
            after: None,
            max_keys: self.kept_keys().map_or(0, |keys| keys.try_into().unwrap_or(u32::MAX)),
            // One more, so that a topic of exactly the limit is read to its end.
            max_bytes: self.max_bytes.saturating_add(1),
            markers: true,
            ..Query::default()
        }
    }

    /// The read failed. Another is needed.
    pub fn abandon_read(&mut self) {
        self.take_backlog();
        self.in_doubt = true;
    }

    /// Takes the store's word for everything before the read began. The first read gives no diff.
    /// Nothing changes if the read was abandoned, which [`Replica::is_reading`] tells beforehand.
    /// Nor does it if the answer cannot be squared with a post that subscribers were given
    /// meanwhile; the replica then needs one more read, as [`Replica::dropped_last_read`] tells.
    pub fn finish_read(&mut self, slice: Slice, now: Micros) -> Result<Option<Diff>, TooLarge> {
        self.follow_clock(now);
        let Some(backlog) = self.take_backlog() else { return Ok(None) };
        if slice.next.as_ref().is_some_and(|next| next.field.is_some()) {
            return Err(TooLarge);
        }
        let Some((state, deletions)) = self.replay(State::from_slice(slice, self.now), *backlog)
        else {
            (self.in_doubt, self.holds_all) = (true, true);
            return self.expire(now);
        };
        self.holds_all = false;
        let old = mem::replace(&mut self.state, state);
        if self.version.is_none() {
            self.show(self.window_start_now());
            return self.publish(Before::new(), Deletions::default()).map(|_| None);
        }
        let before = self.state.before_from(old);
        self.publish(before, deletions)
    }

    pub fn is_reading(&self) -> bool {
        self.extras.reading.is_some()
    }

    pub fn dropped_last_read(&self) -> bool {
        self.holds_all
    }

    pub fn needs_read(&self) -> bool {
        let short =
            |window| self.state.edge().is_some() && self.state.live_keys() <= window as usize;
        self.version.is_none() || self.in_doubt || self.window.is_some_and(short)
    }

    pub fn next_expiry(&self) -> Option<Micros> {
        self.state.next_expiry()
    }

    /// `None` until the first read has finished.
    pub fn version(&self) -> Option<Version> {
        self.version
    }

    /// As frames carry it. Empty until the first read has finished.
    pub fn version_text(&self) -> String {
        self.version.map(|version| version.to_string()).unwrap_or_default()
    }

    /// What a subscriber holds, in (key, field) order.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.chosen_cells(iter::repeat(true))
    }

    /// Those of [`Replica::cells`] for which the choice in the same place is `true`.
    pub fn chosen_cells(&self, choices: impl Iterator<Item = bool>) -> impl Iterator<Item = Cell> {
        let entries = self.state.entries(self.window_start().unwrap_or_default(), None);
        entries.zip(choices).filter(|&(_, is_chosen)| is_chosen).map(|(live, _)| live.to_cell())
    }

    pub fn max_bytes(&self) -> u32 {
        self.max_bytes
    }

    /// Whether there are keys below the window. `None` without a window.
    pub fn more(&self) -> Option<bool> {
        self.window.map(|_| self.window_start().is_some())
    }

    /// Set when there are keys below the window: those that sort before this.
    pub fn window_start(&self) -> Option<&str> {
        self.extras.window_start.as_deref()
    }

    /// The weight of its cells and markers.
    pub fn bytes(&self) -> usize {
        self.state.live_bytes() + self.state.marker_bytes()
    }

    /// All the memory that it takes, its own size included. It is kept up, and costs nothing to ask.
    pub fn memory(&self) -> usize {
        let Extras { window_start, reading, held } = &*self.extras;
        let backlog =
            |read: &Backlog| size_of::<Backlog>() + memory::list(&read.posts) + read.memory;
        size_of::<Self>()
            + self.state.memory()
            + self.extras.box_memory()
            + held.memory()
            + window_start.as_ref().map_or(0, memory::text)
            + reading.as_deref().map_or(0, backlog)
    }

    /// A clock that goes far back was wrong, and the store still has what seemed to have expired.
    fn follow_clock(&mut self, now: Micros) {
        let was_ahead = self.now > now.saturating_add(micros(CLOCK_TOLERANCE));
        self.in_doubt |= was_ahead;
        self.now = if was_ahead { now } else { self.now.max(now) };
    }

    fn remember(&mut self, post: &[Cell], was_given: bool) {
        let Some(Extras { reading: Some(backlog), .. }) = self.extras.filled() else { return };
        backlog.bytes += post.iter().map(Cell::weight).sum::<usize>();
        let post = post.to_vec();
        backlog.memory += memory::cells(&post);
        backlog.posts.push((post, was_given));
        if backlog.bytes > self.max_bytes as usize {
            self.abandon_read();
        }
    }

    fn hold(&mut self, post: &[Cell]) {
        // They concern only pages that a client has kept, so past the limit they are let go.
        if self.window.is_some() && self.extras.held.bytes() <= self.max_bytes as usize {
            self.extras.fill().held.add(post);
            self.extras.free_if_blank();
        }
    }

    /// Brings a read's answer up to date. Also returns the deletions that are no longer held.
    fn replay(&mut self, mut state: State, backlog: Backlog) -> Option<(State, Deletions)> {
        let mut taken = Deletions::default();
        let mut still_held = Vec::new();
        for (post, was_given) in backlog.posts {
            match (state.is_sure_of(&post, self.now), was_given) {
                (false, true) => return None,
                (false, false) => still_held.push(post),
                (true, _) => {
                    taken.add(if was_given { &[] } else { &post });
                    state.merge_post(post, self.now, &mut Before::new());
                }
            }
        }
        let held = self.extras.filled().map(|extras| mem::take(&mut extras.held));
        self.extras.free_if_blank();
        let deletions = held.unwrap_or_default().first(backlog.held_before).then(taken);
        for post in still_held {
            self.in_doubt = true;
            self.hold(&post);
        }
        Some((state, deletions))
    }

    /// Works out what subscribers are owed, given how the changed cells stood before.
    fn publish(
        &mut self,
        mut before: Before,
        deletions: Deletions,
    ) -> Result<Option<Diff>, TooLarge> {
        self.state.expire(self.now, &mut before);
        let window_start = self.window_start_now();
        let moved = window_start.as_deref() != self.window_start();
        let new = window_start.as_deref().unwrap_or_default();
        let old = self.window_start().unwrap_or_default();

        // Keys that slide out now are among the changes, unless a read has left them behind.
        let is_below = |key: &str| key < old || (key < new && !self.state.covers(key));
        let mut cells = deletions.below_window(is_below, self.state.changes(before, new.max(old)));
        if new < old {
            cells.extend(self.state.entries(new, Some(old)).map(|live| live.to_cell()));
        }
        self.state.trim(self.kept_keys());
        if self.state.live_bytes() > self.max_bytes as usize {
            return Err(TooLarge);
        }
        if cells.is_empty() && !moved {
            return Ok(None);
        }
        Ok(self.show(window_start).map(|from| Diff { from, cells }))
    }

    /// Notes that subscribers hold the present state. Returns the version that they held before.
    fn show(&mut self, window_start: Option<String>) -> Option<Version> {
        let version = self.state.version(window_start.as_deref());
        if window_start != self.extras.window_start {
            self.extras.fill().window_start = window_start;
            self.extras.free_if_blank();
        }
        self.version.replace(version)
    }

    fn take_backlog(&mut self) -> Option<Box<Backlog>> {
        let backlog = self.extras.filled()?.reading.take();
        self.extras.free_if_blank();
        backlog
    }

    fn window_start_now(&self) -> Option<String> {
        self.state.window_start(self.window? as usize).map(str::to_owned)
    }

    /// One key past the window tells whether there are more.
    fn kept_keys(&self) -> Option<usize> {
        self.window.map(|window| (window as usize).saturating_add(1 + SPARE_KEYS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_clock_that_was_ahead_hid_is_read_again() {
        const HOUR: Micros = 3_600_000_000;
        let ban = Cell::put("ban", "reason", "", 1).expiring(HOUR);
        let mut replica = Replica::new(None, 1024);
        let read = |replica: &mut Replica| {
            replica.begin_read("t");
            replica.finish_read(Slice { cells: vec![ban.clone()], ..Slice::default() }, 1).unwrap()
        };
        read(&mut replica);
        replica.expire(24 * HOUR).unwrap();
        replica.expire(24 * HOUR - 1).unwrap();
        assert_eq!((replica.cells().count(), replica.needs_read()), (0, false));

        replica.expire(1).unwrap();
        assert!(replica.needs_read());
        assert_eq!(read(&mut replica).unwrap().cells, [ban]);
    }
}
