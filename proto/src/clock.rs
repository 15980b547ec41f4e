//! Wall-clock time, passed in rather than ambient.

use std::{
    fmt,
    ops::RangeInclusive,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

/// Microseconds since 1970.
pub type Micros = u64;

/// Clocks that differ by more than this cannot both be right.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

/// Its one cell has a `ts` that no server's stamp is above. Nobody can post to its namespace.
pub const CEILING_TOPIC: &str = "tidings:stamps";

pub trait Clock: Send + Sync + 'static {
    fn now(&self) -> Micros;

    /// The time that has passed since some moment, whatever has been done to the clock.
    fn elapsed(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    fn now(&self) -> Micros {
        micros(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

/// A clock that moves only when told.
pub struct ManualClock {
    now: AtomicU64,
    elapsed: AtomicU64,
}

impl ManualClock {
    pub fn new(now: Micros) -> Self {
        Self { now: AtomicU64::new(now), elapsed: AtomicU64::new(0) }
    }

    /// A step, in which no time passes.
    pub fn set(&self, now: Micros) {
        self.now.store(now, Ordering::SeqCst);
    }

    pub fn advance(&self, by: Duration) {
        self.now.fetch_add(micros(by), Ordering::SeqCst);
        self.elapsed.fetch_add(micros(by), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Micros {
        self.now.load(Ordering::SeqCst)
    }

    fn elapsed(&self) -> Duration {
        Duration::from_micros(self.elapsed.load(Ordering::SeqCst))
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
        self.stamp_at(self.now())
    }

    /// For a caller that has just read the clock.
    pub fn stamp_at(&self, now: Micros) -> Micros {
        self.last.fetch_max(now.saturating_sub(1), Ordering::Relaxed);
        self.last.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// No stamp so far is greater, unless it was given before [`Stamper::follow_clock_back`].
    pub fn peek(&self) -> Micros {
        self.last.load(Ordering::Relaxed).max(self.now())
    }

    /// Returns to a clock that has stepped far back. It is then for the caller to see that new
    /// stamps do not lose to old ones.
    pub fn follow_clock_back(&self) {
        // In this order, so that a pause in between cannot look like a step.
        let last = self.last.load(Ordering::Relaxed);
        let now = self.now();
        if last > now.saturating_add(micros(CLOCK_TOLERANCE)) {
            // If it fails, another thread has stamped, and the next call tries again.
            let _ = self.last.compare_exchange(last, now, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}

/// By how much a clock is wrong.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClockFault {
    Ahead(Duration),
    Behind(Duration),
}

impl ClockFault {
    /// Finds one if most of the routers' clocks are far off in the same direction. This process's
    /// clock was within `own` when theirs were read.
    pub fn find(own: RangeInclusive<Micros>, routers: &[Micros]) -> Option<Self> {
        let mut sorted = routers.to_vec();
        sorted.sort_unstable();
        let most_are_before = *sorted.get(sorted.len() / 2)?;
        let most_are_after = sorted[(sorted.len() - 1) / 2];
        let excess = |later: Micros, earlier| {
            let gap = Duration::from_micros(later.saturating_sub(earlier));
            (gap > CLOCK_TOLERANCE).then_some(gap)
        };
        let ahead = excess(*own.start(), most_are_before).map(Self::Ahead);
        ahead.or_else(|| excess(most_are_after, *own.end()).map(Self::Behind))
    }
}

impl fmt::Display for ClockFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (gap, side) = match self {
            Self::Ahead(gap) => (gap, "ahead of"),
            Self::Behind(gap) => (gap, "behind"),
        };
        write!(f, "this server's clock is {} s {side} the cluster's", gap.as_secs())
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

    #[test]
    fn a_clock_is_wrong_only_against_a_majority() {
        let find = |routers: &[u64]| {
            let routers = Vec::from_iter(routers.iter().map(|seconds| seconds * 1_000_000));
            ClockFault::find(100_000_000..=102_000_000, &routers)
        };
        for routers in [&[][..], &[95], &[107], &[70, 100], &[100, 130], &[70, 100, 130]] {
            assert_eq!(find(routers), None, "{routers:?}");
        }
        assert_eq!(find(&[70, 100, 70]), Some(ClockFault::Ahead(Duration::from_secs(30))));
        assert_eq!(find(&[108]), Some(ClockFault::Behind(Duration::from_secs(6))));
    }
}
