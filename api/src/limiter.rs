//! Limits how often each of many callers may do something, within one process.

use std::{collections::HashMap, hash::Hash};

use parking_lot::Mutex;
use tidings_proto::{Code, Error, Micros};

const MINUTE: Micros = 60_000_000;

/// Callers with part of their allowance in use. Past it, others are refused.
const CALLERS: usize = 1 << 20;

/// A caller may use a minute's allowance at once, and gets it back evenly.
pub(crate) struct Limiter<K> {
    what: &'static str,
    per_minute: u32,
    state: Mutex<State<K>>,
}

struct State<K> {
    /// When each caller's allowance will be whole again.
    whole_at: HashMap<K, Micros>,
    swept_at: Micros,
}

impl<K: Hash + Eq> Limiter<K> {
    pub fn new(what: &'static str, per_minute: u32) -> Self {
        Self {
            what,
            per_minute,
            state: Mutex::new(State { whole_at: HashMap::new(), swept_at: 0 }),
        }
    }

    pub fn take(&self, caller: K, now: Micros) -> Result<(), Error> {
        self.take_many(caller, 1, now)
    }

    pub fn take_many(&self, caller: K, count: u64, now: Micros) -> Result<(), Error> {
        let State { whole_at, swept_at } = &mut *self.state.lock();
        if now.abs_diff(*swept_at) > MINUTE / 6 {
            whole_at.retain(|_, at| (now..=now + MINUTE).contains(at));
            *swept_at = now;
        }
        let held = whole_at.get(&caller);
        let next = held.map_or(now, |&at| at.max(now)) + count * self.spacing();
        if next > now + MINUTE || (held.is_none() && whole_at.len() >= CALLERS) {
            let Self { what, per_minute, .. } = self;
            let message = format!("too many {what}; the limit is {per_minute} a minute");
            return Err(Error::new(Code::RateLimited, message));
        }
        whole_at.insert(caller, next);
        Ok(())
    }

    pub fn give_back(&self, caller: &K) {
        if let Some(at) = self.state.lock().whole_at.get_mut(caller) {
            *at = at.saturating_sub(self.spacing());
        }
    }

    fn spacing(&self) -> Micros {
        MINUTE / Micros::from(self.per_minute.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_cut_off_for_its_caller_alone_and_the_allowance_returns() {
        let (limiter, now) = (Limiter::new("calls", 3), 100 * MINUTE);
        let taken = |caller, now| (0..9).take_while(|_| limiter.take(caller, now).is_ok()).count();
        assert_eq!([taken("a", now), taken("b", now)], [3, 3]);
        limiter.give_back(&"a");
        assert_eq!([taken("a", now), taken("a", now + MINUTE / 3)], [1, 1]);
        assert_eq!(taken("a", now + 9 * MINUTE), 3);
    }
}
