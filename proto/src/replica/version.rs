//! The digest that names a replica's state.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

/// Means the same on every proxy and after any restart.
///
/// Equal cells do not show which of two copies is newer: a topic can be empty, gain a cell and be
/// empty again. So a version also digests the markers, which such a round trip leaves behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub struct Version {
    pub(super) cells: u64,
    pub(super) markers: u32,
}

impl Version {
    /// Whether subscribers at the two versions hold the same.
    pub fn same_cells(self, other: Self) -> bool {
        self.cells == other.cells
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let packed = u128::from(self.markers) << 64 | u128::from(self.cells);
        f.write_str(&URL_SAFE_NO_PAD.encode(&packed.to_le_bytes()[..12]))
    }
}

impl FromStr for Version {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut bytes = [0; 16];
        if text.len() != 16 || URL_SAFE_NO_PAD.decode_slice(text, &mut bytes) != Ok(12) {
            return Err(());
        }
        let packed = u128::from_le_bytes(bytes);
        Ok(Self { cells: packed as u64, markers: (packed >> 64) as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips_and_other_text_is_refused() {
        let version = Version { cells: u64::MAX - 7, markers: 0xfeed_f00d };
        assert_eq!(version.to_string().parse(), Ok(version));
        for text in ["", "short", "................", "ééééééééé", "AAAAAAAAAAAAAAAAAAAA"]
        {
            assert_eq!(text.parse::<Version>(), Err(()));
        }
    }
}
