use std::{fmt::Display, future::ready};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tidings_proto::Error;

/// Where a client's tokens come from. A string converts to a fixed token.
pub struct Tokens {
    fetch: Box<dyn FnMut() -> BoxFuture<'static, Result<String, Error>> + Send>,
    renewable: bool,
}

impl Tokens {
    /// One token. When it runs out, the client fails.
    pub fn fixed(token: impl Into<String>) -> Self {
        let token = token.into();
        Self { fetch: Box::new(move || ready(Ok(token.clone())).boxed()), renewable: false }
    }

    /// Asks `fetch` at the start, before each token runs out, and after one is refused. When it
    /// fails, it is asked again after a backoff.
    pub fn source<F, E>(mut fetch: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Display,
    {
        let explain = |error: E| Error::unavailable(format!("the token source failed: {error}"));
        Self::renewable(move || fetch().map_err(explain).boxed())
    }

    /// An error that waiting cannot cure ends the client.
    pub(super) fn renewable(
        fetch: impl FnMut() -> BoxFuture<'static, Result<String, Error>> + Send + 'static,
    ) -> Self {
        Self { fetch: Box::new(fetch), renewable: true }
    }

    pub(super) fn is_renewable(&self) -> bool {
        self.renewable
    }

    pub(super) fn fetch(&mut self) -> BoxFuture<'static, Result<String, Error>> {
        (self.fetch)()
    }
}

impl From<String> for Tokens {
    fn from(token: String) -> Self {
        Self::fixed(token)
    }
}

impl From<&str> for Tokens {
    fn from(token: &str) -> Self {
        Self::fixed(token)
    }
}
