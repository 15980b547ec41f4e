//! The time by which the store destroys what has expired.
//!
//! Reads go by the wall clock, since what they hide comes back when a wrong clock is set right. What
//! is destroyed does not. So this clock is never after the wall clock, and advances only as time
//! passes. It takes up a lead of the wall clock once that has held through a trial. The time in which
//! the store was closed is such a lead too, as nothing tells it from a step.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidings_proto::{Clock, Micros, micros};

/// How long the store must run with the wall clock ahead to believe it.
const TRIAL: Micros = 3600 * 1_000_000;

/// A smaller lead gets no trial, which would keep a real step waiting for its own.
const LEAST_LEAD: Micros = 1_000_000;

pub(super) struct SureClock {
    wall: Arc<dyn Clock>,
    /// With the wall clock's `elapsed` when it was brought up to date.
    state: Mutex<(SureTime, Duration)>,
}

/// The log's mark has a copy. An old one only puts destruction off.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct SureTime {
    #[prost(uint64, tag = 1)]
    pub now: Micros,
    /// What the time is if the lead on trial is real.
    #[prost(uint64, tag = 2)]
    claimed: Micros,
    #[prost(uint64, tag = 3)]
    tried_for: Micros,
}

/// One moment, by both clocks.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub wall: Micros,
    pub sure: Micros,
}

impl SureClock {
    /// With no saved time, it has only the wall clock to go by.
    pub fn new(wall: Arc<dyn Clock>) -> Self {
        let (elapsed, now) = (wall.elapsed(), wall.now());
        Self { wall, state: Mutex::new((SureTime { now, claimed: now, tried_for: 0 }, elapsed)) }
    }

    pub fn resume(&self, saved: SureTime) {
        *self.state.lock() = (saved, self.wall.elapsed());
    }

    pub fn both(&self) -> Now {
        Now { sure: self.now(), wall: self.wall.now() }
    }

    pub fn time(&self) -> SureTime {
        let (time, updated_at) = &mut *self.state.lock();
        // In this order, so that a pause in between cannot look like a step back.
        let (elapsed, wall) = (self.wall.elapsed(), self.wall.now());
        time.advance(micros(elapsed).saturating_sub(micros(*updated_at)), wall);
        *updated_at = elapsed;
        *time
    }
}

impl Clock for SureClock {
    fn now(&self) -> Micros {
        self.time().now
    }
}

impl SureTime {
    fn advance(&mut self, passed: Micros, wall: Micros) {
        self.now = self.now.saturating_add(passed).min(wall);
        self.claimed = self.claimed.saturating_add(passed).min(wall);
        self.tried_for = self.tried_for.saturating_add(passed);
        if self.tried_for >= TRIAL {
            self.now = self.claimed;
        }
        if self.claimed.saturating_sub(self.now) < LEAST_LEAD {
            self.claimed = wall;
            self.tried_for = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Micros = 24 * TRIAL;

    #[test]
    fn only_a_lead_that_holds_through_its_trial_is_taken_up() {
        let mut time = SureTime { now: DAY, claimed: DAY, tried_for: 0 };
        let mut real = DAY;
        let mut lead_after = |passed, wall_lead| {
            real += passed;
            time.advance(passed, real + wall_lead);
            time.now - real
        };
        for _ in 0..3 {
            assert_eq!(lead_after(2 * TRIAL, DAY), 0);
            assert_eq!(lead_after(TRIAL - 1, DAY), 0);
            assert_eq!(lead_after(1, 0), 0);
        }
        assert_eq!(lead_after(1, DAY), 0);
        assert_eq!(lead_after(TRIAL, 9 * DAY), DAY);
        assert_eq!(lead_after(TRIAL, 9 * DAY), 9 * DAY);
        assert_eq!(lead_after(1, 0), 0);
    }
}
