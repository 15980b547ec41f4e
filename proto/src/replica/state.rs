//! The cells and markers that a replica holds, merged by the merge rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::{
    Version,
    entries::Entries,
    entry::{Entry, Name},
};
use crate::{
    Cell, Micros, Scope,
    limits::REPLICA_MARKERS,
    link::Slice,
    memory,
    rare::{Blank, Rare},
};

const TOPIC: Name = ("", "");

/// How each changed cell stood when subscribers last heard. A key here serves only as a name.
pub(super) type Before = BTreeMap<Arc<Entry>, Option<Arc<Entry>>>;

type Expiry = (Micros, Arc<Entry>);

#[derive(Default)]
pub(super) struct State {
    live: Entries,
    markers: Entries,
    bounds: Rare<Bounds>,
    live_keys: usize,
}

/// Where what is held ends, in time and by name.
#[derive(Default)]
struct Bounds {
    expiries: BTreeSet<Expiry>,
    /// The store may hold markers up to this `ts` that are not in `markers`.
    floor: u64,
    /// Set when the store has keys before this one, of which nothing is known here.
    edge: Option<String>,
}

impl Blank for Bounds {
    const BLANK: &'static Self = &Self { expiries: BTreeSet::new(), floor: 0, edge: None };

    fn is_blank(&self) -> bool {
        self.expiries.is_empty() && self.floor == 0 && self.edge.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Wins,
    Loses,
    /// It ties with a value and one of them expires, which only the store can settle.
    Tied,
    /// A marker that only the store has may cover it.
    UnderFloor,
    /// Its key is before the edge.
    Outside,
}

impl State {
    pub fn from_slice(slice: Slice, now: Micros) -> Self {
        let mut state = Self::default();
        state.bounds.fill().edge = slice.next.map(|next| next.key);
        for cell in slice.markers.into_iter().chain(slice.cells) {
            if state.judge(&cell, now) == Verdict::Wins {
                state.merge(&cell, now, &mut Before::new());
            }
        }
        state.bounds.fill().floor = slice.floor;
        state.bounds.free_if_blank();
        state
    }

    pub fn is_sure_of(&self, post: &[Cell], now: Micros) -> bool {
        let is_unsure = |cell| matches!(self.judge(cell, now), Verdict::Tied | Verdict::UnderFloor);
        !post.iter().any(is_unsure) && !ties_with_itself(post)
    }

    /// Takes in a post that it was sure of.
    pub fn merge_post(&mut self, post: Vec<Cell>, now: Micros, before: &mut Before) {
        for cell in post {
            match self.judge(&cell, now) {
                // Under the floor only because this post removed the value that it had beaten.
                Verdict::Wins | Verdict::UnderFloor => self.merge(&cell, now, before),
                Verdict::Loses | Verdict::Outside | Verdict::Tied => {}
            }
        }
    }

    fn judge(&self, cell: &Cell, now: Micros) -> Verdict {
        if cell.ts <= self.marker_ts(TOPIC) {
            return Verdict::Loses;
        } else if cell.scope() == Scope::Topic {
            return Verdict::Wins;
        } else if !self.covers(&cell.key) {
            return Verdict::Outside;
        }
        if cell.ts <= self.marker_ts((&cell.key, "")) {
            return Verdict::Loses;
        } else if cell.scope() == Scope::Key {
            return Verdict::Wins;
        }
        let name = (&*cell.key, &*cell.field);
        if let Some(live) = self.live.get(name) {
            return judge_against(live, cell);
        }
        let expired_with_it =
            |marker: &Entry| marker.expires_at().is_some() && cell.ts == marker.ts;
        match self.markers.get(name) {
            Some(marker) if expired_with_it(marker) && cell.is_live(now) => Verdict::Tied,
            Some(marker) if expired_with_it(marker) && cell.delete => Verdict::Wins,
            Some(marker) if cell.ts <= marker.ts => Verdict::Loses,
            _ if cell.ts <= self.bounds.floor && cell.is_live(now) => Verdict::UnderFloor,
            _ => Verdict::Wins,
        }
    }

    /// Takes in a cell that has won.
    fn merge(&mut self, cell: &Cell, now: Micros, before: &mut Before) {
        let name = (&*cell.key, &*cell.field);
        if cell.scope() != Scope::Field {
            self.clear_under(name, cell.ts, before);
        }
        if cell.is_live(now) {
            let live = Entry::live(cell);
            self.markers.remove(name);
            let old = self.insert_live(&live);
            before.entry(live).or_insert(old);
        } else {
            let marker = if cell.delete { Entry::deleted } else { Entry::expired };
            self.markers.insert(marker(name, cell.ts));
            self.retire(name, before);
        }
    }

    pub fn expire(&mut self, now: Micros, before: &mut Before) {
        while let Some((_, live)) =
            self.bounds.expiries.first().filter(|(at, _)| *at <= now).cloned()
        {
            self.markers.insert(Entry::expired(live.name(), live.ts));
            self.retire(live.name(), before);
        }
    }

    /// Lets go of all but the greatest `keys` live keys, and of markers past their limit.
    pub fn trim(&mut self, keys: Option<usize>) {
        if let Some(keys) = keys.filter(|&keys| self.live_keys > keys)
            && let Some(edge) = self.window_start(keys).map(str::to_owned)
        {
            let outside = |entries: &Entries| {
                let below = entries.iter().take_while(|entry| entry.key() < edge.as_str());
                Vec::from_iter(below.filter(|entry| entry.name() != TOPIC).cloned())
            };
            for live in outside(&self.live) {
                self.remove_live(live.name());
            }
            for marker in outside(&self.markers) {
                self.markers.remove(marker.name());
            }
            self.bounds.fill().edge = Some(edge);
        }
        if self.markers.len() > REPLICA_MARKERS {
            let mut times: Vec<u64> = self.markers.iter().map(|marker| marker.ts).collect();
            let surplus = times.len() - REPLICA_MARKERS / 2;
            let cut = *times.select_nth_unstable(surplus).1;
            for marker in covered(&self.markers, TOPIC, cut) {
                self.markers.remove(marker.name());
            }
            self.bounds.fill().floor = self.bounds.floor.max(cut);
        }
    }

    /// Treats every cell of this state and of the one that it replaces as changed.
    pub fn before_from(&self, old: Self) -> Before {
        let absent = self.live.iter().filter(|live| old.live.get(live.name()).is_none());
        let mut before: Before = absent.map(|live| (live.clone(), None)).collect();
        before.extend(old.live.iter().map(|live| (live.clone(), Some(live.clone()))));
        before
    }

    /// The removals since `before`, and the new values of keys from `from` on.
    pub fn changes(&self, before: Before, from: &str) -> impl Iterator<Item = Cell> {
        before.into_iter().filter_map(move |(changed, old)| {
            let name @ (key, field) = changed.name();
            if let Some(live) = self.live.get(name) {
                let is_new = old.is_none_or(|old| old.content() != live.content());
                return (key >= from && is_new).then(|| live.to_cell());
            }
            let old = old.filter(|_| self.covers(key))?;
            let markers = [TOPIC, (key, ""), name].map(|name| self.marker_ts(name));
            Some(Cell::delete_field(key, field, markers.into_iter().fold(old.ts, u64::max)))
        })
    }

    pub fn entries(&self, from: &str, until: Option<&str>) -> impl Iterator<Item = &Arc<Entry>> {
        let is_within = move |live: &&Arc<Entry>| until.is_none_or(|until| live.key() < until);
        self.live.starting_at((from, "")).take_while(is_within)
    }

    /// Where the greatest `window` live keys begin, if the topic has others.
    pub fn window_start(&self, window: usize) -> Option<&str> {
        if self.live_keys <= window {
            return self.edge();
        }
        let mut last = "";
        let keys = self.live.iter().map(|live| live.key());
        keys.filter(|&key| mem::replace(&mut last, key) != key).nth(self.live_keys - window)
    }

    pub fn version(&self, window_start: Option<&str>) -> Version {
        let start = window_start.unwrap_or_default();
        let hidden = self.live.iter().take_while(|live| live.key() < start);
        let shown = hidden.fold(self.live.digest(), |digest, live| digest.wrapping_sub(live.hash));
        Version {
            cells: shown.wrapping_add(window_start.is_some().into()),
            markers: self.markers.digest().wrapping_add(self.bounds.floor) as u32,
        }
    }

    pub fn next_expiry(&self) -> Option<Micros> {
        self.bounds.expiries.first().map(|(at, _)| *at)
    }

    pub fn edge(&self) -> Option<&str> {
        self.bounds.edge.as_deref()
    }

    pub fn live_keys(&self) -> usize {
        self.live_keys
    }

    pub fn live_bytes(&self) -> usize {
        self.live.weight()
    }

    pub fn marker_bytes(&self) -> usize {
        self.markers.weight()
    }

    pub fn memory(&self) -> usize {
        self.live.memory()
            + self.markers.memory()
            + self.bounds.box_memory()
            + memory::tree::<Expiry>(self.bounds.expiries.len())
            + self.bounds.edge.as_ref().map_or(0, memory::text)
    }

    pub fn covers(&self, key: &str) -> bool {
        self.edge().is_none_or(|edge| key >= edge)
    }

    fn marker_ts(&self, name: Name) -> u64 {
        self.markers.get(name).map_or(0, |marker| marker.ts)
    }

    /// Removes what a key's or the topic's deletion at `ts` covers, its older marker included.
    fn clear_under(&mut self, scope: Name, ts: u64, before: &mut Before) {
        for live in covered(&self.live, scope, ts) {
            self.retire(live.name(), before);
        }
        for marker in covered(&self.markers, scope, ts) {
            self.markers.remove(marker.name());
        }
    }

    /// Removes a live cell, if there is one, as a change that subscribers are owed.
    fn retire(&mut self, name: Name, before: &mut Before) {
        if let Some(old) = self.remove_live(name) {
            before.entry(old.clone()).or_insert(Some(old));
        }
    }

    /// Returns the cell that it replaces.
    fn insert_live(&mut self, live: &Arc<Entry>) -> Option<Arc<Entry>> {
        self.live_keys += usize::from(!self.live.has_key(live.key()));
        let old = self.live.insert(live.clone()).inspect(|old| self.cancel_expiry(old));
        if let Some(at) = live.expires_at() {
            self.bounds.fill().expiries.insert((at, live.clone()));
        }
        old
    }

    fn remove_live(&mut self, name: Name) -> Option<Arc<Entry>> {
        let old = self.live.remove(name)?;
        self.live_keys -= usize::from(!self.live.has_key(old.key()));
        self.cancel_expiry(&old);
        Some(old)
    }

    fn cancel_expiry(&mut self, live: &Arc<Entry>) {
        if let Some(at) = live.expires_at() {
            let expiries = &mut self.bounds.fill().expiries;
            expiries.remove(&(at, live.clone()));
            if expiries.is_empty() {
                // An emptied tree keeps its root until it is cleared.
                expiries.clear();
                self.bounds.free_if_blank();
            }
        }
    }
}

fn judge_against(live: &Entry, cell: &Cell) -> Verdict {
    if cell.ts == live.ts && !cell.delete {
        let is_same =
            cell.expires_at == live.expires_at() && cell.value.as_deref() == Some(live.value());
        // CQL settles a tie that involves an expiry in its own way, and the store is the truth.
        if !is_same && live.expires_at().or(cell.expires_at).is_some() {
            return Verdict::Tied;
        }
        return if cell.value() > live.value() { Verdict::Wins } else { Verdict::Loses };
    }
    if cell.ts >= live.ts { Verdict::Wins } else { Verdict::Loses }
}

/// The entries of a key, or of the topic, that a deletion at `ts` covers.
fn covered(entries: &Entries, scope @ (key, _): Name, ts: u64) -> Vec<Arc<Entry>> {
    let within =
        entries.starting_at(scope).take_while(|entry| key.is_empty() || entry.key() == key);
    within.filter(|entry| entry.ts <= ts).cloned().collect()
}

/// Whether two of the post's own values are [`Verdict::Tied`].
fn ties_with_itself(post: &[Cell]) -> bool {
    fn place(cell: &Cell) -> (u64, &str, &str) {
        (cell.ts, &cell.key, &cell.field)
    }
    if post.len() < 2 || post.iter().all(|cell| cell.expires_at.is_none()) {
        return false;
    }
    let mut values: Vec<_> = post.iter().filter(|cell| !cell.delete).collect();
    values.sort_unstable_by(|a, b| place(a).cmp(&place(b)));
    values
        .array_windows()
        .any(|[a, b]| place(a) == place(b) && a != b && a.expires_at.or(b.expires_at).is_some())
}
