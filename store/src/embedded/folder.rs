//! The store's folder: its lock and its format version.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use super::log;

/// Changes with the layout of names, records or keyspaces.
const FORMAT: &str = "1";

/// Stands in for the format until a restore has finished.
const RESTORING: &str = "restoring";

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
    #[error("{dir} already holds a store; move it away, or restore into another folder")]
    Occupied { dir: PathBuf },
    #[error("{dir} holds a restore that did not finish; restore again")]
    HalfRestored { dir: PathBuf },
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
        let folder = Self::lock(dir)?;
        if folder.is_new {
            folder.begin_creation(FORMAT).map_err(|error| OpenError::io(dir, error))?;
        } else {
            folder.check_format()?;
        }
        Ok(folder)
    }

    /// What an unfinished restore left is deleted.
    pub fn claim_for_restore(dir: &Path) -> Result<Self, OpenError> {
        let folder = Self::lock(dir)?;
        let prepared = if folder.is_new {
            folder.begin_creation(RESTORING)
        } else if folder.format()? != RESTORING {
            return Err(OpenError::Occupied { dir: dir.to_owned() });
        } else if folder.database().exists() {
            fs::remove_dir_all(folder.database())
        } else {
            Ok(())
        };
        prepared.map(|()| folder).map_err(|error| OpenError::io(dir, error))
    }

    /// Records the format of a new store, whose database now exists.
    pub fn finish_creation(&self) -> io::Result<()> {
        File::open(self.database())?.sync_all()?;
        if self.is_new {
            adopt_draft(&self.dir)?;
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

    pub fn tables(&self) -> PathBuf {
        self.database().join("tables")
    }

    pub fn log(&self) -> PathBuf {
        self.database().join("log")
    }

    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.dir).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn database(&self) -> PathBuf {
        self.dir.join(DATABASE_FOLDER)
    }

    fn lock(dir: &Path) -> Result<Self, OpenError> {
        let unusable = |error| OpenError::io(dir, error);
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
        let lock = File::create(dir.join(LOCK_FILE)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse { dir: dir.to_owned() },
            TryLockError::Error(error) => unusable(error),
        })?;
        let is_new = !dir.join(FORMAT_FILE).try_exists().map_err(unusable)?;
        Ok(Self { dir: dir.to_owned(), lock, is_new })
    }

    fn begin_creation(&self, format: &str) -> io::Result<()> {
        let unfinished = self.dir.join(UNFINISHED_FILE);
        if self.database().try_exists()? {
            if !unfinished.try_exists()? {
                return Err(io::Error::other(format!(
                    "it has a {DATABASE_FOLDER} folder but no {FORMAT_FILE} file"
                )));
            }
            fs::remove_dir_all(self.database())?;
        }
        draft_format(&self.dir, format)
    }

    fn format(&self) -> Result<String, OpenError> {
        let found = fs::read_to_string(self.dir.join(FORMAT_FILE))
            .map_err(|error| OpenError::io(&self.dir, format!("{FORMAT_FILE}: {error}")))?;
        Ok(found.trim().into())
    }

    fn check_format(&self) -> Result<(), OpenError> {
        let (dir, found) = (self.dir.clone(), self.format()?);
        match &*found {
            FORMAT => {}
            RESTORING => return Err(OpenError::HalfRestored { dir }),
            _ => return Err(OpenError::OtherFormat { dir, found }),
        }
        for part in [self.database(), self.tables(), self.log()] {
            if !part.is_dir() {
                let name = part.strip_prefix(&self.dir).unwrap_or(&part).display();
                return Err(OpenError::io(&self.dir, format!("its {name} folder is gone")));
            }
        }
        log::check_files(&self.log()).map_err(|error| OpenError::io(&self.dir, error))
    }
}

/// The caller holds the folder, and everything in its database is synced.
pub(super) fn finish_restore(dir: &Path) -> io::Result<()> {
    draft_format(dir, FORMAT)?;
    adopt_draft(dir)
}

fn draft_format(dir: &Path, format: &str) -> io::Result<()> {
    let mut file = File::create(dir.join(UNFINISHED_FILE))?;
    writeln!(file, "{format}")?;
    file.sync_all()?;
    File::open(dir)?.sync_all()
}

fn adopt_draft(dir: &Path) -> io::Result<()> {
    fs::rename(dir.join(UNFINISHED_FILE), dir.join(FORMAT_FILE))?;
    File::open(dir)?.sync_all()
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a process that is being spawned shares the descriptor.
        let _ = self.lock.unlock();
    }
}
