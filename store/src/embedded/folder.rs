//! The store's folder: its lock and its format version.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

/// Changes with the layout of names, records or keyspaces.
const FORMAT: &str = "1";

const LOCK_FILE: &str = "store.lock";
const FORMAT_FILE: &str = "store.format";
/// Becomes the format file once the database is whole. Until then it holds nothing of value.
const UNFINISHED_FILE: &str = "store.format.new";
const DATABASE_FOLDER: &str = "cells";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{dir} is in use by another Tidings process; stop that one or choose another folder")]
    InUse { dir: PathBuf },
    #[error("{dir} holds a store of format {found:?}; this release reads only format {FORMAT}")]
    OtherFormat { dir: PathBuf, found: String },
    #[error("cannot open the store in {dir}: {cause}")]
    Unusable { dir: PathBuf, cause: String },
}

/// Held from the first open to the last close, so that no one slips in while the store reopens.
pub(super) struct Folder {
    dir: PathBuf,
    lock: File,
    is_new: bool,
}

impl OpenError {
    pub(super) fn io(dir: &Path, cause: impl ToString) -> Self {
        Self::Unusable { dir: dir.to_owned(), cause: cause.to_string() }
    }
}

impl Folder {
    pub fn claim(dir: &Path) -> Result<Self, OpenError> {
        let unusable = |error| OpenError::io(dir, error);
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
        let lock = File::create(dir.join(LOCK_FILE)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse { dir: dir.to_owned() },
            TryLockError::Error(error) => unusable(error),
        })?;
        let is_new = !dir.join(FORMAT_FILE).try_exists().map_err(unusable)?;
        let folder = Self { dir: dir.to_owned(), lock, is_new };
        if is_new {
            folder.begin_creation().map_err(unusable)?;
        } else {
            folder.check_format()?;
        }
        Ok(folder)
    }

    /// Records the format of a new store, whose database now exists.
    pub fn finish_creation(&self) -> io::Result<()> {
        if self.is_new {
            fs::rename(self.dir.join(UNFINISHED_FILE), self.dir.join(FORMAT_FILE))?;
            File::open(&self.dir)?.sync_all()?;
            // The folder itself may be new. One whose parent we cannot open is not.
            if let Ok(parent) = File::open(self.dir.join("..")) {
                parent.sync_all()?;
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    pub fn database(&self) -> PathBuf {
        self.dir.join(DATABASE_FOLDER)
    }

    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.dir).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn begin_creation(&self) -> io::Result<()> {
        let unfinished = self.dir.join(UNFINISHED_FILE);
        if self.database().try_exists()? {
            if !unfinished.try_exists()? {
                return Err(io::Error::other(format!(
                    "it has a {DATABASE_FOLDER} folder but no {FORMAT_FILE} file"
                )));
            }
            fs::remove_dir_all(self.database())?;
        }
        let mut file = File::create(unfinished)?;
        writeln!(file, "{FORMAT}")?;
        file.sync_all()?;
        File::open(&self.dir)?.sync_all()
    }

    fn check_format(&self) -> Result<(), OpenError> {
        let found = fs::read_to_string(self.dir.join(FORMAT_FILE))
            .map_err(|error| OpenError::io(&self.dir, format!("{FORMAT_FILE}: {error}")))?;
        if found.trim() != FORMAT {
            return Err(OpenError::OtherFormat {
                dir: self.dir.clone(),
                found: found.trim().into(),
            });
        }
        if !self.database().is_dir() {
            return Err(OpenError::io(&self.dir, format!("its {DATABASE_FOLDER} folder is gone")));
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a process that is being spawned shares the descriptor.
        let _ = self.lock.unlock();
    }
}
