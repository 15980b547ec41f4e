//! The cells and markers that a replica holds, merged by the merge rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound::{Excluded, Included, Unbounded},
};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Version;
use crate::{
    Cell, Micros, Scope,
    limits::{CELL_OVERHEAD_BYTES, REPLICA_MARKERS},
    link::Slice,
};

/// Names are never empty, so a key's marker sits at `(key, "")` and the topic's at `("", "")`.
type Name = (String, String);

const TOPIC: Name = (String::new(), String::new());

/// How each changed cell stood when subscribers last heard.
pub(super) type Before = BTreeMap<Name, Option<Live>>;

#[derive(Default)]
pub(super) struct State {
    live: BTreeMap<Name, Live>,
    markers: BTreeMap<Name, Marker>,
    expiries: BTreeSet<(Micros, Name)>,
    /// The store may hold markers up to this `ts` that are not in `markers`.
    floor: u64,
    /// Set when the store has keys before this one, of which nothing is known here.
    edge: Option<String>,
    live_keys: usize,
    live_totals: Totals,
    marker_totals: Totals,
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

#[derive(PartialEq)]
pub(super) struct Live {
    value: String,
    ts: u64,
    expires_at: Option<Micros>,
    hash: u64,
}

#[derive(Clone, Copy)]
struct Marker {
    ts: u64,
    expired: bool,
}

/// Sums do not depend on order and can be undone, so they are kept up as entries come and go.
#[derive(Default)]
struct Totals {
    bytes: usize,
    digest: u64,
}

impl State {
    pub fn from_slice(slice: Slice, now: Micros) -> Self {
        let mut state = Self { edge: slice.next.map(|next| next.key), ..Self::default() };
        for cell in slice.markers.into_iter().chain(slice.cells) {
            if state.judge(&cell, now) == Verdict::Wins {
                state.merge(cell, now, &mut Before::new());
            }
        }
        state.floor = slice.floor;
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
                Verdict::Wins | Verdict::UnderFloor => self.merge(cell, now, before),
                Verdict::Loses | Verdict::Outside | Verdict::Tied => {}
            }
        }
    }

    fn judge(&self, cell: &Cell, now: Micros) -> Verdict {
        if cell.ts <= self.marker_ts(&TOPIC) {
            return Verdict::Loses;
        } else if cell.scope() == Scope::Topic {
            return Verdict::Wins;
        } else if !self.covers(&cell.key) {
            return Verdict::Outside;
        }
        let mut name = (cell.key.clone(), String::new());
        if cell.ts <= self.marker_ts(&name) {
            return Verdict::Loses;
        } else if cell.scope() == Scope::Key {
            return Verdict::Wins;
        }
        name.1.push_str(&cell.field);
        if let Some(live) = self.live.get(&name) {
            return live.judge(cell);
        }
        match self.markers.get(&name) {
            Some(marker) if marker.expired && cell.ts == marker.ts && cell.is_live(now) => {
                Verdict::Tied
            }
            Some(marker) if marker.expired && cell.ts == marker.ts && cell.delete => Verdict::Wins,
            Some(marker) if cell.ts <= marker.ts => Verdict::Loses,
            _ if cell.ts <= self.floor && cell.is_live(now) => Verdict::UnderFloor,
            _ => Verdict::Wins,
        }
    }

    /// Takes in a cell that has won.
    fn merge(&mut self, cell: Cell, now: Micros, before: &mut Before) {
        let (is_live, scope) = (cell.is_live(now), cell.scope());
        let name = (cell.key, cell.field);
        if scope == Scope::Field {
            self.remove_marker(&name);
            let old = self.remove_live(&name);
            before.entry(name.clone()).or_insert(old);
        } else {
            self.clear_under(&name, cell.ts, before);
        }
        match cell.value {
            Some(value) if is_live => {
                let hash = hash(&name, cell.ts, &value)
                    ^ cell.expires_at.map_or(0, |at| hash(&name, at, ""));
                self.insert_live(
                    name,
                    Live { value, ts: cell.ts, expires_at: cell.expires_at, hash },
                );
            }
            _ => self.insert_marker(name, Marker { ts: cell.ts, expired: !cell.delete }),
        }
    }

    pub fn expire(&mut self, now: Micros, before: &mut Before) {
        while let Some((_, name)) = self.expiries.first().filter(|(at, _)| *at <= now).cloned() {
            let live = self.remove_live(&name).expect("every expiry belongs to a live cell");
            self.insert_marker(name.clone(), Marker { ts: live.ts, expired: true });
            before.entry(name).or_insert(Some(live));
        }
    }

    /// Lets go of all but the greatest `keys` live keys, and of markers past their limit.
    pub fn trim(&mut self, keys: Option<usize>) {
        if let Some(keys) = keys.filter(|&keys| self.live_keys > keys)
            && let Some(edge) = self.window_start(keys).map(str::to_owned)
        {
            let outside = (Excluded(TOPIC), Excluded(start_of(&edge)));
            for name in names(self.live.range(outside.clone())) {
                self.remove_live(&name);
            }
            for name in names(self.markers.range(outside)) {
                self.remove_marker(&name);
            }
            self.edge = Some(edge);
        }
        if self.markers.len() > REPLICA_MARKERS {
            let mut times: Vec<u64> = self.markers.values().map(|marker| marker.ts).collect();
            let surplus = times.len() - REPLICA_MARKERS / 2;
            let cut = *times.select_nth_unstable(surplus).1;
            for name in names(self.markers.iter().filter(|(_, marker)| marker.ts <= cut)) {
                self.remove_marker(&name);
            }
            self.floor = self.floor.max(cut);
        }
    }

    /// Treats every cell of this state and of the one that it replaces as changed.
    pub fn before_from(&self, old: Self) -> Before {
        let absent = self.live.keys().filter(|name| !old.live.contains_key(name));
        let mut before: Before = absent.map(|name| (name.clone(), None)).collect();
        before.extend(old.live.into_iter().map(|(name, live)| (name, Some(live))));
        before
    }

    /// The removals since `before`, and the new values of keys from `from` on.
    pub fn changes(&self, before: Before, from: &str) -> impl Iterator<Item = Cell> {
        before.into_iter().filter_map(move |(name, old)| match self.live.get(&name) {
            Some(live) => {
                (name.0.as_str() >= from && Some(live) != old.as_ref()).then(|| live.to_cell(name))
            }
            None => {
                let old = old.filter(|_| self.covers(&name.0))?;
                let markers = [&TOPIC, &start_of(&name.0), &name].map(|name| self.marker_ts(name));
                Some(Cell::delete_field(name.0, name.1, markers.into_iter().fold(old.ts, u64::max)))
            }
        })
    }

    pub fn cells(&self, from: &str, until: Option<&str>) -> impl Iterator<Item = Cell> + use<'_> {
        let until = until.map_or(Unbounded, |key| Excluded(start_of(key)));
        self.live
            .range((Included(start_of(from)), until))
            .map(|(name, live)| live.to_cell(name.clone()))
    }

    /// Where the greatest `window` live keys begin, if the topic has others.
    pub fn window_start(&self, window: usize) -> Option<&str> {
        if self.live_keys <= window {
            return self.edge();
        }
        let mut last = "";
        let keys = self.live.keys().map(|(key, _)| key.as_str());
        keys.filter(|&key| mem::replace(&mut last, key) != key).nth(self.live_keys - window)
    }

    pub fn version(&self, window_start: Option<&str>) -> Version {
        let hidden = self.live.range(..start_of(window_start.unwrap_or_default()));
        let shown = hidden
            .fold(self.live_totals.digest, |digest, (_, live)| digest.wrapping_sub(live.hash));
        Version {
            cells: shown.wrapping_add(window_start.is_some().into()),
            markers: self.marker_totals.digest.wrapping_add(self.floor) as u32,
        }
    }

    pub fn next_expiry(&self) -> Option<Micros> {
        self.expiries.first().map(|(at, _)| *at)
    }

    pub fn edge(&self) -> Option<&str> {
        self.edge.as_deref()
    }

    pub fn live_keys(&self) -> usize {
        self.live_keys
    }

    pub fn live_bytes(&self) -> usize {
        self.live_totals.bytes
    }

    pub fn marker_bytes(&self) -> usize {
        self.marker_totals.bytes
    }

    pub fn covers(&self, key: &str) -> bool {
        self.edge().is_none_or(|edge| key >= edge)
    }

    fn marker_ts(&self, name: &Name) -> u64 {
        self.markers.get(name).map_or(0, |marker| marker.ts)
    }

    /// Removes what a key's or the topic's deletion at `ts` covers, its older marker included.
    fn clear_under(&mut self, scope: &Name, ts: u64, before: &mut Before) {
        let within = |name: &Name| scope.0.is_empty() || name.0 == scope.0;
        let live = self.live.range(scope..).take_while(|(name, _)| within(name));
        for name in names(live.filter(|(_, live)| live.ts <= ts)) {
            let old = self.remove_live(&name);
            before.entry(name).or_insert(old);
        }
        let markers = self.markers.range(scope..).take_while(|(name, _)| within(name));
        for name in names(markers.filter(|(_, marker)| marker.ts <= ts)) {
            self.remove_marker(&name);
        }
    }

    fn has_key(&self, key: &str) -> bool {
        self.live.range(start_of(key)..).next().is_some_and(|(name, _)| name.0 == key)
    }

    fn insert_live(&mut self, name: Name, live: Live) {
        self.live_keys += usize::from(!self.has_key(&name.0));
        self.live_totals.add(weight(&name, &live.value), live.hash);
        if let Some(at) = live.expires_at {
            self.expiries.insert((at, name.clone()));
        }
        self.live.insert(name, live);
    }

    fn remove_live(&mut self, name: &Name) -> Option<Live> {
        let (name, live) = self.live.remove_entry(name)?;
        self.live_keys -= usize::from(!self.has_key(&name.0));
        self.live_totals.subtract(weight(&name, &live.value), live.hash);
        if let Some(at) = live.expires_at {
            self.expiries.remove(&(at, name));
        }
        Some(live)
    }

    fn insert_marker(&mut self, name: Name, marker: Marker) {
        self.marker_totals.add(weight(&name, ""), hash(&name, marker.ts, ""));
        self.markers.insert(name, marker);
    }

    fn remove_marker(&mut self, name: &Name) {
        if let Some(marker) = self.markers.remove(name) {
            self.marker_totals.subtract(weight(name, ""), hash(name, marker.ts, ""));
        }
    }
}

impl Live {
    fn judge(&self, cell: &Cell) -> Verdict {
        if cell.ts == self.ts && !cell.delete {
            // CQL settles a tie that involves an expiry in its own way, and the store is the truth.
            if !self.is(cell) && self.expires_at.or(cell.expires_at).is_some() {
                return Verdict::Tied;
            }
            return if cell.value() > self.value.as_str() { Verdict::Wins } else { Verdict::Loses };
        }
        if cell.ts >= self.ts { Verdict::Wins } else { Verdict::Loses }
    }

    fn is(&self, cell: &Cell) -> bool {
        (cell.ts, cell.expires_at, cell.value.as_ref())
            == (self.ts, self.expires_at, Some(&self.value))
    }

    fn to_cell(&self, (key, field): Name) -> Cell {
        Cell { expires_at: self.expires_at, ..Cell::put(key, field, &self.value, self.ts) }
    }
}

impl Totals {
    fn add(&mut self, bytes: usize, hash: u64) {
        self.bytes += bytes;
        self.digest = self.digest.wrapping_add(hash);
    }

    fn subtract(&mut self, bytes: usize, hash: u64) {
        self.bytes -= bytes;
        self.digest = self.digest.wrapping_sub(hash);
    }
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

fn start_of(key: &str) -> Name {
    (key.to_owned(), String::new())
}

fn names<'a, V: 'a>(entries: impl Iterator<Item = (&'a Name, &'a V)>) -> Vec<Name> {
    entries.map(|(name, _)| name.clone()).collect()
}

fn weight((key, field): &Name, value: &str) -> usize {
    CELL_OVERHEAD_BYTES + key.len() + field.len() + value.len()
}

fn hash((key, field): &Name, ts: u64, value: &str) -> u64 {
    let parts = [&ts.to_le_bytes(), key.as_bytes(), field.as_bytes(), value.as_bytes()];
    parts.into_iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed))
}
