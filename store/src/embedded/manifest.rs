//! The store's record of its tables. It is replaced whole, before anything that it drops is removed.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use prost::Message;
use tidings_proto::Micros;
use xxhash_rust::xxh3::xxh3_64;

use super::{engine::Space, fault::Fault, sure_clock::SureTime};

/// How much of each end of a file is checked on opening. A table keeps its list of contents at its
/// end, and each block between has a checksum that is checked when the block is read.
const END_BYTES: u64 = 32 << 10;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Manifest {
    /// Random, so that no file of another store passes for one of this.
    #[prost(fixed64, tag = 1)]
    pub store_id: u64,
    /// The last record of the log that the runs hold. A file of the log begins with the next.
    #[prost(uint64, tag = 2)]
    pub flushed: u64,
    /// Those of one keyspace are listed newest first.
    #[prost(message, repeated, tag = 3)]
    pub runs: Vec<RunEntry>,
    /// No file holds a value that was deleted or overwritten before this time.
    #[prost(uint64, tag = 4)]
    pub scrubbed_at: Micros,
    /// The sure time at that moment. No file holds a row that had expired by it.
    #[prost(uint64, tag = 5)]
    pub scrubbed_expired_at: Micros,
    /// Only read, for a store whose mark has none yet.
    #[prost(message, optional, tag = 6)]
    pub sure_time: Option<SureTime>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RunEntry {
    #[prost(message, required, tag = 1)]
    pub name: RunName,
    #[prost(message, repeated, tag = 2)]
    pub files: Vec<FileEntry>,
    /// From when it holds something dead: zero if it has a removal, else the first expiry of a row.
    #[prost(uint64, optional, tag = 3)]
    pub stale_at: Option<Micros>,
}

/// Later runs are greater. The name of a run's folder says all of this, for want of a manifest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(super) struct RunName {
    #[prost(enumeration = "Space", tag = 1)]
    pub space: i32,
    /// The last record of the log that it holds.
    #[prost(uint64, tag = 2)]
    pub through: u64,
    /// Tells a run from the one that it was rewritten from.
    #[prost(uint64, tag = 3)]
    pub rewrites: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct FileEntry {
    /// Within the run's folder.
    #[prost(string, tag = 1)]
    pub path: String,
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
    #[prost(fixed64, tag = 3)]
    checksum_of_ends: u64,
}

impl RunName {
    pub fn new(space: Space, through: u64) -> Self {
        Self { space: space.into(), through, rewrites: 0 }
    }

    pub fn folder(&self) -> String {
        format!("{}-{}-{}", self.space().name(), self.through, self.rewrites)
    }

    pub fn parse(folder: &str) -> Option<Self> {
        let (space, numbers) = folder.split_once('-')?;
        let (through, rewrites) = numbers.split_once('-')?;
        let space = Space::ALL.into_iter().find(|each| each.name() == space)?;
        Some(Self { rewrites: rewrites.parse().ok()?, ..Self::new(space, through.parse().ok()?) })
    }
}

impl FileEntry {
    pub fn of(folder: &Path, path: String) -> Result<Self, Fault> {
        let whole_path = folder.join(&path);
        let read = || {
            let file = File::open(&whole_path)?;
            let bytes = file.metadata()?.len();
            let end_bytes = END_BYTES.min(bytes);
            let mut ends = vec![0; 2 * end_bytes as usize];
            let (start, end) = ends.split_at_mut(end_bytes as usize);
            file.read_exact_at(start, 0)?;
            file.read_exact_at(end, bytes - end_bytes)?;
            Ok(Self { path, bytes, checksum_of_ends: xxh3_64(&ends) })
        };
        read().map_err(|error| Fault::reading(&whole_path, error))
    }

    pub fn check(&self, folder: &Path) -> Result<(), Fault> {
        let found = Self::of(folder, self.path.clone())?;
        let problem = if found.bytes != self.bytes {
            format!("has {} bytes, and should have {}", found.bytes, self.bytes)
        } else if found != *self {
            "fails its checksum".into()
        } else {
            return Ok(());
        };
        Err(Fault::damaged(&folder.join(&self.path), problem))
    }
}
