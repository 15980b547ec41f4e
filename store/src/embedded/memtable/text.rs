//! A memtable's bytes, in pages that come straight from the kernel.
//!
//! An allocator keeps a large buffer for a while after it is freed, and puts the next one elsewhere.
//! So the faster memtables were filled, the more of them would be in memory at once. These pages cost
//! nothing until they are written, and are given back the moment that they are dropped.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

const LEAST_BYTES: usize = 64 << 10;

/// From here, huge pages waste little. They are quicker to fill, to search and to give back.
#[cfg(target_os = "linux")]
const HUGE_PAGES_BYTES: usize = 32 << 20;

pub(super) struct Text {
    pages: MmapMut,
    len: usize,
}

impl Text {
    pub fn with_capacity(bytes: usize) -> Self {
        let pages = MmapMut::map_anon(bytes.max(LEAST_BYTES)).expect("out of memory");
        // If it is refused, the pages are merely small.
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGES_BYTES {
            let _ = pages.advise(memmap2::Advice::HugePage);
        }
        Self { pages, len: 0 }
    }

    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        if end > self.pages.len() {
            *self = self.copy(2 * end);
        }
        self.pages[self.len..end].copy_from_slice(bytes);
        self.len = end;
    }

    fn copy(&self, capacity: usize) -> Self {
        let mut copy = Self::with_capacity(capacity);
        copy.extend_from_slice(self);
        copy
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Clone for Text {
    fn clone(&self) -> Self {
        self.copy(self.len)
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages[..self.len]
    }
}

impl DerefMut for Text {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages[..self.len]
    }
}
