//! The files that make a batch durable, until it is in a table.
//!
//! A record is a checksum, a length and some writes. Each is synced before the next is begun, so
//! only the last can be torn. Zeros are written ahead of the records: a sync that changes neither a
//! file's size nor its blocks takes a third of the time.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use fjall::Slice;
use prost::encoding::{decode_varint, encode_varint};
use xxhash_rust::xxh3::xxh3_64;

use super::engine::{Fault, Space, Write};

const CHECKSUM_BYTES: usize = 8;
const HEAD_BYTES: usize = CHECKSUM_BYTES + 4;

const ZEROS_BYTES: u64 = 256 << 10;

/// Past it, the buffer is given back after its record.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

/// A write's first byte is its keyspace and these.
const HAS_VALUE: u8 = 0x10;
const IS_SCANNED: u8 = 0x20;

/// The newest file. Files are numbered.
pub(super) struct Log {
    dir: PathBuf,
    number: u64,
    file: File,
    end: u64,
    zeros_end: u64,
    buffer: Vec<u8>,
}

/// Every file up to some number.
pub(super) struct Finished {
    dir: PathBuf,
    last: u64,
}

impl Log {
    /// Hands over each batch in the folder, oldest first. It needs no room on the disk.
    pub fn open(dir: &Path, mut replay: impl FnMut(Vec<Write>)) -> Result<Self, Fault> {
        let numbers = numbers_in(dir)?;
        let (Some(&number), mut end) = (numbers.last(), 0) else { return Self::create(dir, 1) };
        for &each in &numbers {
            let bytes = fs::read(dir.join(each.to_string()))?;
            let mut rest = &bytes[..];
            while let Some((body, after)) = split_record(rest).filter(|_| is_sound(rest)) {
                replay(decode(body)?);
                rest = after;
            }
            let is_torn = rest.iter().any(|&byte| byte != 0);
            let goes_on = split_record(rest).is_some_and(|(_, after)| is_sound(after));
            if is_torn && (each != number || goes_on) {
                return Err(Fault::Damaged);
            }
            end = (bytes.len() - rest.len()) as u64;
        }
        let file = File::options().write(true).open(dir.join(number.to_string()))?;
        file.set_len(end)?;
        // The last record, or the file itself, may have been made by a process that died before its sync.
        file.sync_all()?;
        File::open(dir)?.sync_all()?;
        Ok(Self { dir: dir.into(), number, file, end, zeros_end: end, buffer: Vec::new() })
    }

    /// After an error, it must be opened again.
    pub fn append(&mut self, writes: &[Write]) -> Result<(), Fault> {
        encode(writes, &mut self.buffer);
        let end = self.end + self.buffer.len() as u64;
        if end > self.zeros_end {
            self.zeros_end = end.next_multiple_of(ZEROS_BYTES);
            self.buffer.resize((self.zeros_end - self.end) as usize, 0);
        }
        let stored =
            self.file.write_all_at(&self.buffer, self.end).and_then(|()| self.file.sync_data());
        if stored.is_err() {
            // The cache may go on showing what the disk refused.
            let _ = self.file.set_len(self.end);
        }
        self.end = end;
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        Ok(stored?)
    }

    pub fn bytes(&self) -> u64 {
        self.end
    }

    /// Goes on in a new file.
    pub fn rotate(&mut self) -> Result<Finished, Fault> {
        let next = Self::create(&self.dir, self.number + 1)?;
        let Self { dir, number, .. } = std::mem::replace(self, next);
        Ok(Finished { dir, last: number })
    }

    fn create(dir: &Path, number: u64) -> Result<Self, Fault> {
        let file = File::create_new(dir.join(number.to_string()))?;
        File::open(dir)?.sync_all()?;
        Ok(Self { dir: dir.into(), number, file, end: 0, zeros_end: 0, buffer: Vec::new() })
    }
}

impl Finished {
    /// Oldest first, since a file that outlived a later one would undo that one's writes.
    pub fn remove(self) -> Result<(), Fault> {
        for number in numbers_in(&self.dir)?.into_iter().filter(|&number| number <= self.last) {
            fs::remove_file(self.dir.join(number.to_string()))?;
            File::open(&self.dir)?.sync_all()?;
        }
        Ok(())
    }
}

fn numbers_in(dir: &Path) -> Result<Vec<u64>, Fault> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn encode(writes: &[Write], record: &mut Vec<u8>) {
    record.resize(HEAD_BYTES, 0);
    for Write { space, key, value, is_scanned } in writes {
        let flags = u8::from(value.is_some()) * HAS_VALUE + u8::from(*is_scanned) * IS_SCANNED;
        record.push(*space as u8 | flags);
        for part in [key].into_iter().chain(value) {
            encode_varint(part.len() as u64, record);
            record.extend_from_slice(part);
        }
    }
    let length = u32::try_from(record.len() - HEAD_BYTES).expect("the queue holds far less");
    record[CHECKSUM_BYTES..HEAD_BYTES].copy_from_slice(&length.to_le_bytes());
    let checksum = xxh3_64(&record[CHECKSUM_BYTES..]);
    record[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
}

/// The first record's body and what follows it, by a length that may be wrong.
fn split_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.get(CHECKSUM_BYTES..)?.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

/// Whether the bytes begin with a whole record.
fn is_sound(bytes: &[u8]) -> bool {
    split_record(bytes).is_some_and(|(body, _)| {
        let checksum = xxh3_64(&bytes[CHECKSUM_BYTES..HEAD_BYTES + body.len()]);
        bytes.starts_with(&checksum.to_le_bytes())
    })
}

pub(super) fn decode(mut body: &[u8]) -> Result<Vec<Write>, Fault> {
    let mut writes = Vec::new();
    while let Some(&first) = body.split_off_first() {
        let space = Space::ALL.get(usize::from(first & !(HAS_VALUE | IS_SCANNED)));
        let (space, key) = (*space.ok_or(Fault::Damaged)?, take_part(&mut body)?);
        let value = (first & HAS_VALUE != 0).then(|| take_part(&mut body)).transpose()?;
        writes.push(Write { space, key, value, is_scanned: first & IS_SCANNED != 0 });
    }
    Ok(writes)
}

fn take_part(body: &mut &[u8]) -> Result<Slice, Fault> {
    let length = decode_varint(body)?.try_into().map_err(|_| Fault::Damaged)?;
    Ok(body.split_off(..length).ok_or(Fault::Damaged)?.into())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn batch(number: u8) -> Vec<Write> {
        let value = Some(Slice::from(vec![number; 40]));
        vec![Write::record(&[number], value), Write::index(&[number], false)]
    }

    fn open(dir: &TempDir) -> Result<(Log, Vec<Vec<Write>>), Fault> {
        let mut batches = Vec::new();
        Ok((Log::open(dir.path(), |batch| batches.push(batch))?, batches))
    }

    /// A folder with two batches, and where each ends.
    fn written() -> (TempDir, [usize; 2]) {
        let dir = TempDir::new().unwrap();
        let mut log = open(&dir).unwrap().0;
        let ends = [1, 2].map(|n| log.append(&batch(n)).map(|()| log.bytes() as usize).unwrap());
        (dir, ends)
    }

    #[test]
    fn a_record_torn_anywhere_is_dropped_whole_and_written_over() {
        let (dir, [first, second]) = written();
        let file = dir.path().join("1");
        let whole = fs::read(&file).unwrap();
        for cut in first..second {
            let mut holed = whole[..second + 100].to_vec();
            holed[cut] ^= 1;
            for bytes in [&whole[..cut], &holed] {
                fs::write(&file, bytes).unwrap();
                let (mut log, batches) = open(&dir).unwrap();
                assert_eq!(batches, [batch(1)]);
                log.append(&batch(3)).unwrap();
                assert_eq!(open(&dir).unwrap().1, [batch(1), batch(3)]);
            }
        }
    }

    #[test]
    fn damage_before_the_last_record_is_refused_and_left_alone() {
        for has_later_file in [false, true] {
            let (dir, ends) = written();
            if has_later_file {
                open(&dir).unwrap().0.rotate().unwrap();
            }
            let file = dir.path().join("1");
            let mut bytes = fs::read(&file).unwrap();
            bytes[ends[usize::from(has_later_file)] - 1] ^= 1;
            fs::write(&file, &bytes).unwrap();
            assert!(matches!(open(&dir), Err(Fault::Damaged)));
            assert!(fs::read(&file).unwrap() == bytes);
        }
    }

    #[test]
    fn files_are_replayed_in_order_until_they_are_removed() {
        let dir = TempDir::new().unwrap();
        let (mut log, mut finished) = (open(&dir).unwrap().0, Vec::new());
        for number in 0..12 {
            log.append(&batch(number)).unwrap();
            finished.push(log.rotate().unwrap());
        }
        assert_eq!(open(&dir).unwrap().1, Vec::from_iter((0..12).map(batch)));
        finished.remove(10).remove().unwrap();
        assert_eq!(open(&dir).unwrap().1, [batch(11)]);
    }
}
