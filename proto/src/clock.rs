//! Wall-clock time, passed in rather than ambient.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

/// Microseconds since 1970.
pub type Micros = u64;

pub trait Clock: Send + Sync + 'static {
    fn now(&self) -> Micros;
}

pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    fn now(&self) -> Micros {
        micros(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

/// A clock that moves only when told.
pub struct ManualClock(AtomicU64);

impl ManualClock {
    pub fn new(now: Micros) -> Self {
        Self(AtomicU64::new(now))
    }

    pub fn set(&self, now: Micros) {
        self.0.store(now, Ordering::SeqCst);
    }

    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(micros(by), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Micros {
        self.0.load(Ordering::SeqCst)
    }
}

/// Hands out timestamps that never repeat or run backwards, even if the clock does.
pub struct Stamper {
    clock: Arc<dyn Clock>,
    last: AtomicU64,
}

impl Stamper {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, last: AtomicU64::new(0) }
    }

    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    pub fn stamp(&self) -> Micros {
        self.last.fetch_max(self.now().saturating_sub(1), Ordering::Relaxed);
        self.last.fetch_add(1, Ordering::Relaxed) + 1
    }
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

pub fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_rise_when_the_clock_stands_still_or_steps_back() {
        let clock = Arc::new(ManualClock::new(1000));
        let stamper = Stamper::new(clock.clone());
        assert_eq!([stamper.stamp(), stamper.stamp()], [1000, 1001]);
        clock.set(10);
        assert_eq!(stamper.stamp(), 1002);
        clock.set(5000);
        assert_eq!(stamper.stamp(), 5000);
    }
}
