//! Reads the log, and tells what a crash can leave from what it cannot. It changes no file.

use std::{fs, path::PathBuf};

use super::format::{HEADER_BYTES, Header, Mark, record_at};
use crate::embedded::{
    checked, disk::numbers_in, fault::Fault, folder::Folder, manifest::Manifest,
    sure_clock::SureTime,
};

pub struct Replayed {
    /// Of the newest file, with the last record that is whole.
    pub header: Header,
    /// Where that record ends.
    pub end: u64,
    /// Earlier files that a crash kept from being sealed.
    pub unsealed: Vec<Header>,
    pub sure_time: Option<SureTime>,
}

struct ReadFile {
    path: PathBuf,
    header: Header,
    last_whole: u64,
    end: usize,
    /// A record was begun after the last whole one.
    is_torn: bool,
}

/// Hands over each batch that the runs lack, oldest first.
pub fn replay(
    folder: &Folder,
    manifest: &Manifest,
    mut apply: impl FnMut(&[u8]) -> Result<(), Fault>,
) -> Result<Replayed, Fault> {
    let firsts = numbers_in(&folder.log()).map_err(|error| Fault::reading(&folder.log(), error))?;
    let mut unsealed = Vec::new();
    let mut first = manifest.flushed + 1;
    let newest = loop {
        let file = ReadFile::read(folder.log_file(first), manifest.store_id, first, &mut apply)?;
        file.must_reach(file.header.synced())?;
        if !file.header.is_sealed {
            let Some(next) = firsts.iter().find(|&&next| next > first) else { break file };
            file.must_reach(next - 1)?;
            unsealed.push(file.header);
        }
        first = file.last_whole + 1;
    };

    let mark: Mark = checked::read(&folder.mark())?;
    if mark.store_id != manifest.store_id {
        return Err(Fault::damaged(&folder.mark(), "belongs to another store"));
    }
    newest.must_reach(mark.synced)?;
    if newest.is_torn && !mark.is_stopped {
        let file = newest.path.display();
        let record = newest.last_whole + 1;
        tracing::warn!(%file, record, "dropped the log's last record, whose write did not finish");
    }
    let header = Header { last: newest.last_whole, ..newest.header };
    let sure_time = mark.sure_time.or(manifest.sure_time);
    Ok(Replayed { header, end: newest.end as u64, unsealed, sure_time })
}

impl ReadFile {
    fn read(
        path: PathBuf,
        store_id: u64,
        first: u64,
        apply: &mut impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let bytes = fs::read(&path).map_err(|error| Fault::reading(&path, error))?;
        let header = bytes.get(..HEADER_BYTES as usize).and_then(checked::decode::<Header>);
        let header = header.ok_or_else(|| Fault::damaged(&path, "has no whole header"))?;
        if header.store_id != store_id || header.first != first {
            return Err(Fault::damaged(&path, "belongs to another store, or under another name"));
        }
        let mut last_whole = first - 1;
        let mut end = HEADER_BYTES as usize;
        while let Some(record) = record_at(&bytes, store_id, end)
            && record.number == last_whole + 1
        {
            apply(record.batch)?;
            last_whole = record.number;
            end = record.end;
        }
        let is_torn = header.last > last_whole || bytes[end..].iter().any(|&byte| byte != 0);
        Ok(Self { path, header, last_whole, end, is_torn })
    }

    fn must_reach(&self, record: u64) -> Result<(), Fault> {
        if self.last_whole >= record {
            return Ok(());
        }
        let lost = self.last_whole + 1;
        let problem =
            format!("breaks off at record {lost}, but the log went on to record {record}");
        Err(Fault::damaged(&self.path, problem))
    }
}
