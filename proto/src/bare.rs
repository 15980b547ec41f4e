//! A shorthand for `connect`.

use crate::{Connect, connect::Mode};

impl Connect {
    /// For a tool or a server: no presence, and no subscription but those that it asks for.
    pub fn bare(token: String) -> Self {
        Self { token, mode: Mode::Bare.into(), device: String::new() }
    }
}
