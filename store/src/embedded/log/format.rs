//! The bytes of the log's files.

use prost::Message;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::embedded::sure_clock::SureTime;

/// The header has a block to itself, so that writing it again endangers no record.
pub const HEADER_BYTES: u64 = 4096;

/// The mark's file has room for any mark, since a crash could keep new bytes and lose a new length.
pub const MARK_BYTES: u64 = 128;

/// A record's number, its batch's length and checksum, and then a checksum of those, of the
/// record's place in its file, and of the store's id.
const HEAD_BYTES: usize = 8 + 4 + 8 + 4;

/// It is written in place, as is the mark. Each lies in one sector, which a disk writes whole.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Header {
    #[prost(fixed64, tag = 1)]
    pub store_id: u64,
    #[prost(fixed64, tag = 2)]
    pub first: u64,
    /// The last record that was begun. All before it were synced.
    #[prost(fixed64, tag = 3)]
    pub last: u64,
    /// The last record was synced too, and there is a file for the next.
    #[prost(bool, tag = 4)]
    pub is_sealed: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Mark {
    #[prost(fixed64, tag = 1)]
    pub store_id: u64,
    /// The log goes at least this far.
    #[prost(fixed64, tag = 2)]
    pub synced: u64,
    /// The store was stopped cleanly, after that record.
    #[prost(bool, tag = 3)]
    pub is_stopped: bool,
    /// Missing until the store has been opened.
    #[prost(message, optional, tag = 4)]
    pub sure_time: Option<SureTime>,
}

pub struct Record<'a> {
    pub number: u64,
    pub batch: &'a [u8],
    /// Where the next begins.
    pub end: usize,
}

impl Header {
    /// Of a file whose first record will follow `last`.
    pub fn empty(store_id: u64, last: u64) -> Self {
        Self { store_id, first: last + 1, last, is_sealed: false }
    }

    /// The last record that no crash can have torn.
    pub fn synced(&self) -> u64 {
        if self.is_sealed { self.last } else { self.last.saturating_sub(1) }
    }
}

/// Encodes the header's last record.
pub fn push_record(buffer: &mut Vec<u8>, header: &Header, place: u64, batch: &[u8]) {
    let length = u32::try_from(batch.len()).expect("the queue holds far less");
    let start = buffer.len();
    buffer.extend(header.last.to_le_bytes());
    buffer.extend(length.to_le_bytes());
    buffer.extend(xxh3_64(batch).to_le_bytes());
    buffer.extend(head_checksum(&buffer[start..], header.store_id ^ place));
    buffer.extend_from_slice(batch);
}

/// `None` unless a whole record begins there.
pub fn record_at(file: &[u8], store_id: u64, place: usize) -> Option<Record<'_>> {
    let (head, rest) = file.get(place..)?.split_first_chunk::<HEAD_BYTES>()?;
    let (facts, checksum) = head.split_last_chunk()?;
    let (number, of_batch) = facts.split_first_chunk()?;
    let (length, batch_checksum) = of_batch.split_first_chunk()?;
    let batch = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_sound = *checksum == head_checksum(facts, store_id ^ place as u64)
        && batch_checksum == xxh3_64(batch).to_le_bytes();
    let end = place + HEAD_BYTES + batch.len();
    is_sound.then_some(Record { number: u64::from_le_bytes(*number), batch, end })
}

pub fn head_checksum(facts: &[u8], seed: u64) -> [u8; 4] {
    (xxh3_64_with_seed(facts, seed) as u32).to_le_bytes()
}
