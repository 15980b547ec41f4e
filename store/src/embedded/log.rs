//! The files that make a batch durable, until it is in a table.
//!
//! Records are numbered, and a file is named after its first. Each record is synced before the next
//! is begun, so only the last can be torn. Zeros are written ahead of the records: a sync that
//! changes neither a file's size nor its blocks takes a third of the time.
//!
//! Two things say how far the log should go, and neither costs a sync of its own. A file's header
//! has the number of the last record begun, and shares that record's sync. The mark, a file apart,
//! has the number of the last one synced, so it shows up an older copy of a whole file too; but
//! it is synced only at a start and a stop, and after a power cut it may be behind. The mark also
//! has the sure time, of which a kill therefore loses next to nothing.

pub(super) mod format;
mod replay;

use std::{io, mem, path::PathBuf, sync::Arc};

pub(super) use self::replay::replay;
use self::{
    format::{HEADER_BYTES, Header, MARK_BYTES, Mark},
    replay::Replayed,
};
use super::{
    checked,
    disk::{OpenFile, numbers_in},
    folder::Folder,
    sure_clock::SureTime,
};

const ZEROS_BYTES: u64 = 256 << 10;

/// Past it, the buffer is given back after its record.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

/// The newest file. After an error, the log must be opened again.
pub(super) struct Log {
    folder: Arc<Folder>,
    file: OpenFile,
    header: Header,
    mark: OpenFile,
    sure_time: SureTime,
    end: u64,
    zeros_end: u64,
    buffer: Vec<u8>,
}

impl Log {
    /// Makes the files of an empty log, whose first record will follow `last`.
    pub fn create(folder: &Folder, store_id: u64, last: u64) -> io::Result<()> {
        create_file(folder, &Header::empty(store_id, last))?;
        let mark = Mark { store_id, synced: last, is_stopped: true, sure_time: None };
        folder.disk.replace(&folder.mark(), &checked::encode(&mark))
    }

    /// Goes on after the last whole record. It needs no room on the disk.
    pub fn resume(
        folder: Arc<Folder>,
        replayed: Replayed,
        sure_time: SureTime,
    ) -> io::Result<Self> {
        let Replayed { header, end, unsealed, .. } = replayed;
        let disk = folder.disk.clone();
        let file = OpenFile::open(folder.log_file(header.first))?;
        let mark = OpenFile::open(folder.mark())?;
        let log =
            Self { folder, file, header, mark, sure_time, end, zeros_end: end, buffer: Vec::new() };
        disk.truncate(&log.mark, MARK_BYTES)?;
        disk.sync(&log.mark)?;
        disk.truncate(&log.file, end)?;
        // The last record, or the file itself, may have been made by a process that died before its sync.
        disk.sync(&log.file)?;
        disk.sync_folder(&log.folder.log())?;
        for header in unsealed {
            log.seal(&OpenFile::open(log.folder.log_file(header.first))?, header)?;
        }
        disk.write(&log.file, 0, &checked::encode(&header))?;
        log.write_mark(false)?;
        disk.sync(&log.mark)?;
        Ok(log)
    }

    pub fn append(&mut self, batch: &[u8]) -> io::Result<()> {
        self.header.last += 1;
        format::push_record(&mut self.buffer, &self.header, self.end, batch);
        let end = self.end + self.buffer.len() as u64;
        if end > self.zeros_end {
            self.zeros_end = end.next_multiple_of(ZEROS_BYTES);
            self.buffer.resize((self.zeros_end - self.end) as usize, 0);
        }
        if let Err(error) = self.write_record() {
            // The cache may go on showing what the disk refused.
            let _ = self.folder.disk.truncate(&self.file, self.end);
            return Err(error);
        }
        self.end = end;
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        self.write_mark(false)
    }

    pub fn bytes(&self) -> u64 {
        self.end - HEADER_BYTES
    }

    /// Goes on in a new file, unless this one is empty. Returns the number of the last record.
    pub fn rotate(&mut self) -> io::Result<u64> {
        if self.bytes() > 0 {
            let next = Header::empty(self.header.store_id, self.header.last);
            create_file(&self.folder, &next)?;
            self.seal(&self.file, self.header)?;
            self.file = OpenFile::open(self.folder.log_file(next.first))?;
            self.header = next;
            self.end = HEADER_BYTES;
            self.zeros_end = HEADER_BYTES;
        }
        Ok(self.header.last)
    }

    pub fn note_time(&mut self, time: SureTime) -> io::Result<()> {
        if mem::replace(&mut self.sure_time, time) == time {
            return Ok(());
        }
        self.write_mark(false)
    }

    pub fn stop(&self) -> io::Result<()> {
        self.write_mark(true)?;
        self.folder.disk.sync(&self.mark)
    }

    fn write_record(&self) -> io::Result<()> {
        let disk = &self.folder.disk;
        disk.write(&self.file, self.end, &self.buffer)?;
        disk.write(&self.file, 0, &checked::encode(&self.header))?;
        disk.sync(&self.file)
    }

    fn write_mark(&self, is_stopped: bool) -> io::Result<()> {
        let Header { store_id, last, .. } = self.header;
        let mark = Mark { store_id, synced: last, is_stopped, sure_time: Some(self.sure_time) };
        self.folder.disk.write(&self.mark, 0, &checked::encode(&mark))
    }

    /// The next file is durable.
    fn seal(&self, file: &OpenFile, header: Header) -> io::Result<()> {
        self.folder.disk.write(file, 0, &checked::encode(&Header { is_sealed: true, ..header }))?;
        self.folder.disk.sync(file)
    }
}

/// The files that end at or before a record, which is the last of a file.
pub(super) fn files_through(folder: &Folder, record: u64) -> io::Result<Vec<PathBuf>> {
    let firsts = numbers_in(&folder.log())?.into_iter().filter(|&first| first <= record);
    Ok(firsts.map(|first| folder.log_file(first)).collect())
}

fn create_file(folder: &Folder, header: &Header) -> io::Result<()> {
    let mut bytes = checked::encode(header);
    bytes.resize(HEADER_BYTES as usize, 0);
    folder.disk.replace(&folder.log_file(header.first), &bytes)
}
