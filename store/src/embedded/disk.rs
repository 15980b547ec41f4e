//! Every change that the store makes to a file of its own, so that a test can cut the power.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

/// What a gradual removal frees at once, and its pause after that.
const FREED_BYTES: u64 = 4 << 20;
const FREEING_PAUSE: Duration = Duration::from_millis(1);

/// A file's bytes are durable after [`Disk::sync`], and its name after [`Disk::sync_folder`].
pub(super) trait Disk: Send + Sync {
    /// Makes an empty file, in place of any of that name.
    fn create(&self, path: &Path) -> io::Result<OpenFile>;
    fn write(&self, file: &OpenFile, place: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, file: &OpenFile, length: u64) -> io::Result<()>;
    fn sync(&self, file: &OpenFile) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file or a whole folder, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;

    /// After a crash the file is as it was, or has all of the bytes.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let draft = path.with_added_extension("draft");
        let file = self.create(&draft)?;
        self.write(&file, 0, bytes)?;
        self.sync(&file)?;
        self.rename(&draft, path)?;
        self.sync_folder(path.parent().expect("a file is in a folder"))
    }

    /// Frees most of a file or a folder that is about to be removed, a little at a time. A disk that
    /// discards what is freed holds up every sync meanwhile.
    fn shrink(&self, path: &Path) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => {
                let mut names = names_in(path)?.into_iter();
                names.try_for_each(|name| self.shrink(&path.join(name)))?;
            }
            // Under another name, it may be someone's copy of the store.
            Ok(found) if found.is_file() && found.nlink() == 1 => {
                for step in (1..found.len().div_ceil(FREED_BYTES)).rev() {
                    self.truncate(&OpenFile::open(path.into())?, step * FREED_BYTES)?;
                    thread::sleep(FREEING_PAUSE);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

pub(super) struct OpenFile {
    #[cfg_attr(not(test), expect(dead_code, reason = "the simulated disk knows a file by it"))]
    pub path: PathBuf,
    file: File,
}

pub(super) struct SystemDisk;

impl OpenFile {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: File::options().write(true).open(&path)?, path })
    }
}

impl Disk for SystemDisk {
    fn create(&self, path: &Path) -> io::Result<OpenFile> {
        Ok(OpenFile { file: File::create(path)?, path: path.into() })
    }

    fn write(&self, file: &OpenFile, place: u64, bytes: &[u8]) -> io::Result<()> {
        file.file.write_all_at(bytes, place)
    }

    fn truncate(&self, file: &OpenFile, length: u64) -> io::Result<()> {
        file.file.set_len(length)
    }

    fn sync(&self, file: &OpenFile) -> io::Result<()> {
        file.file.sync_data()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }
}

/// What a folder holds, but for names that are not text.
pub(super) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string());
    }
    names.sort_unstable();
    Ok(names)
}

/// The names in a folder that are numbers, in order.
pub(super) fn numbers_in(folder: &Path) -> io::Result<Vec<u64>> {
    let mut numbers: Vec<u64> = names_in(folder)?.iter().flat_map(|name| name.parse()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn shrinking_spares_a_file_that_has_another_name() {
        let dir = tempfile::TempDir::new().unwrap();
        let path = |name: &str| dir.path().join(name);
        fs::create_dir(path("run")).unwrap();
        let files = ["run/alone", "linked", "pointed-to"].map(path);
        for file in &files {
            File::create(file).unwrap().set_len(3 * FREED_BYTES).unwrap();
        }
        fs::hard_link(&files[1], path("run/link")).unwrap();
        symlink(&files[2], path("run/pointer")).unwrap();
        SystemDisk.shrink(&path("run")).unwrap();
        assert_eq!(files.map(|file| file.metadata().unwrap().len() / FREED_BYTES), [1, 3, 3]);
    }
}
