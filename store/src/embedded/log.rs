//! The files that make a batch durable, until it is in a table.
//!
//! A record is a head and a batch. Each is synced before the next is begun, so
//! only the last can be torn. Zeros are written ahead of the records: a sync that changes neither a
//! file's size nor its blocks takes a third of the time.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::engine::Fault;

/// The batch's length and checksum, then a checksum of those and of the record's place in its file.
const HEAD_BYTES: usize = 4 + 8 + 4;

const ZEROS_BYTES: u64 = 256 << 10;

/// Past it, the buffer is given back after its record.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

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
    pub fn open(
        dir: &Path,
        mut replay: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let numbers = numbers_in(dir)?;
        let (Some(&number), mut end) = (numbers.last(), 0) else { return Self::create(dir, 1) };
        for &each in &numbers {
            let bytes = fs::read(dir.join(each.to_string()))?;
            end = 0;
            while let Some(batch) = batch_at(&bytes, end) {
                replay(batch)?;
                end += HEAD_BYTES + batch.len();
            }
            if let Some(last) = bytes[end..].iter().rposition(|&byte| byte != 0)
                && (each != number || (end..end + last).any(|at| batch_at(&bytes, at).is_some()))
            {
                return Err(Fault::Damaged);
            }
        }
        let end = end as u64;
        let file = File::options().write(true).open(dir.join(number.to_string()))?;
        file.set_len(end)?;
        // The last record, or the file itself, may have been made by a process that died before its sync.
        file.sync_all()?;
        File::open(dir)?.sync_all()?;
        Ok(Self { dir: dir.into(), number, file, end, zeros_end: end, buffer: Vec::new() })
    }

    /// After an error, it must be opened again.
    pub fn append(&mut self, batch: &[u8]) -> Result<(), Fault> {
        self.buffer.extend(head(batch, self.end));
        self.buffer.extend_from_slice(batch);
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

/// A store that has been opened has a newest file, and no gap before that.
pub(super) fn check_files(dir: &Path) -> io::Result<()> {
    let numbers = numbers_in(dir)?;
    if numbers.is_empty() || numbers.array_windows().any(|[a, b]| a + 1 != *b) {
        return Err(io::Error::other("a file of its log is gone"));
    }
    Ok(())
}

fn numbers_in(dir: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn head(batch: &[u8], place: u64) -> Vec<u8> {
    let length = u32::try_from(batch.len()).expect("the queue holds far less");
    let facts = [&length.to_le_bytes()[..], &xxh3_64(batch).to_le_bytes()].concat();
    [&facts[..], &head_checksum(&facts, place)].concat()
}

fn head_checksum(facts: &[u8], place: u64) -> [u8; 4] {
    (xxh3_64_with_seed(facts, place) as u32).to_le_bytes()
}

/// `None` unless a whole record begins there.
pub(super) fn batch_at(file: &[u8], place: usize) -> Option<&[u8]> {
    let (head, rest) = file[place..].split_first_chunk::<HEAD_BYTES>()?;
    let (facts, checksum) = head.split_last_chunk()?;
    let (length, batch_checksum) = facts.split_first_chunk()?;
    let batch = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_sound = *checksum == head_checksum(facts, place as u64)
        && batch_checksum == xxh3_64(batch).to_le_bytes();
    is_sound.then_some(batch)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn batch(number: u8) -> Vec<u8> {
        vec![number; 40]
    }

    fn open(dir: &TempDir) -> Result<(Log, Vec<Vec<u8>>), Fault> {
        let mut batches = Vec::new();
        let log = Log::open(dir.path(), |batch| {
            batches.push(batch.to_vec());
            Ok(())
        })?;
        Ok((log, batches))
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
            let whole = fs::read(&file).unwrap();
            for place in 0..ends[usize::from(has_later_file)] {
                let mut bytes = whole.clone();
                bytes[place] ^= 1;
                fs::write(&file, &bytes).unwrap();
                assert!(matches!(open(&dir), Err(Fault::Damaged)), "byte {place}");
                assert!(fs::read(&file).unwrap() == bytes);
            }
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
