//! Delays between retries, jittered so that those who failed together do not return together.

use std::time::Duration;

pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration, seed: u64) -> Self {
        Self { first, longest, failures: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// Between a quarter and the whole of a ceiling that doubles with each call.
    pub fn next_delay(&mut self) -> Duration {
        let ceiling = self.first.saturating_mul(1 << self.failures.min(20)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.25 + 0.75 * self.random.f64())
    }

    pub fn is_reset(&self) -> bool {
        self.failures == 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
