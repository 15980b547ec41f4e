//! The token in hand, and when to get another.

use std::{mem, time::Duration};

use tidings_proto::Error;
use tokio::time::Instant;

use crate::backoff::Backoff;

/// Tokens refused in a row. At it, the client fails.
const REFUSALS: u32 = 3;

/// Keeps a source that hands out the same dying token from being asked ever faster.
const SOONEST_RENEWAL: Duration = Duration::from_millis(250);

pub(super) struct Credential {
    renewable: bool,
    token: Option<String>,
    /// Whether the token in hand has yet to be shown to the server.
    unsent: bool,
    /// The id of the command that showed it.
    shown_in: u32,
    fetching: bool,
    renew_at: Option<Instant>,
    refusals: u32,
    backoff: Backoff,
    random: fastrand::Rng,
}

impl Credential {
    pub fn new(renewable: bool, backoff: Backoff, seed: u64) -> Self {
        Self {
            renewable,
            token: None,
            unsent: false,
            shown_in: 0,
            fetching: false,
            renew_at: None,
            refusals: 0,
            backoff,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// A token is reused until its renewal is due, so that a restart spares the login service.
    pub fn is_usable(&self, now: Instant) -> bool {
        self.token.is_some() && self.renew_at.is_none_or(|at| now < at)
    }

    pub fn renew_at(&self) -> Option<Instant> {
        self.renew_at.filter(|_| !self.fetching)
    }

    /// False if a fetch is already under way.
    pub fn begin_fetch(&mut self) -> bool {
        !mem::replace(&mut self.fetching, true)
    }

    pub fn fetched(&mut self, token: Result<String, Error>, now: Instant) -> Result<(), Error> {
        self.fetching = false;
        self.token = Some(token.inspect_err(|_| self.retry_later(now))?);
        self.unsent = true;
        self.renew_at = None;
        Ok(())
    }

    pub fn present(&mut self, id: u32) -> Option<String> {
        self.unsent = false;
        self.shown_in = id;
        self.token.clone()
    }

    /// A token that came while the connection was open.
    pub fn renewal(&mut self, id: u32) -> Option<String> {
        self.unsent.then(|| self.present(id))?
    }

    pub fn accepted(&mut self, expires_in_ms: u32, now: Instant) {
        self.refusals = 0;
        self.backoff.reset();
        let life = Duration::from_millis(expires_in_ms.into());
        let wait = life.mul_f64(0.6 + 0.2 * self.random.f64()).max(SOONEST_RENEWAL);
        self.renew_at = self.renewable.then(|| now + wait);
    }

    pub fn renewed(&mut self, id: u32, expires_in_ms: u32, now: Instant) {
        if id == self.shown_in {
            self.accepted(expires_in_ms, now);
        }
    }

    pub fn renewal_refused(&mut self, id: u32, error: &Error, now: Instant) {
        if id == self.shown_in {
            tracing::warn!(%error, "the server refused a new token");
            self.token = None;
            self.retry_later(now);
        }
    }

    /// The server closed the connection over its token. False if there is no hope of a better one.
    pub fn replace_refused(&mut self) -> bool {
        self.refusals += 1;
        if !self.unsent {
            self.token = None;
        }
        self.renewable && self.refusals < REFUSALS
    }

    fn retry_later(&mut self, now: Instant) {
        self.renew_at = Some(now + self.backoff.next_delay());
    }
}
