//! The runs that make up the store, and the manifest that lists them.

use std::{io, path::PathBuf, sync::Arc};

use tidings_proto::Micros;

use super::{
    checked,
    disk::names_in,
    engine::{Engine, Space},
    fault::Fault,
    folder::Folder,
    manifest::{Manifest, RunName},
    run::Run,
};

/// By keyspace, and newest first.
pub(super) type Runs = [Vec<Arc<Run>>; 3];

pub(super) struct Tables {
    pub engine: Arc<Engine>,
    folder: Arc<Folder>,
    manifest: Manifest,
    runs: Arc<Runs>,
    /// No longer listed, but perhaps still read.
    retired: Vec<Arc<Run>>,
}

impl Tables {
    /// Checks every file that the manifest lists, and changes none.
    pub fn open(folder: Arc<Folder>, engine: Arc<Engine>) -> Result<Self, Fault> {
        let manifest: Manifest = checked::read(&folder.manifest())?;
        names_in(&engine.folder).map_err(|error| Fault::reading(&engine.folder, error))?;
        let mut runs = Runs::default();
        for entry in &manifest.runs {
            runs[entry.name.space() as usize].push(Run::open(&engine, entry.clone())?.into());
        }
        Ok(Self { engine, folder, manifest, runs: runs.into(), retired: Vec::new() })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn runs(&self) -> &Arc<Runs> {
        &self.runs
    }

    pub fn of(&self, space: Space) -> &[Arc<Run>] {
        &self.runs[space as usize]
    }

    /// Adds the runs that hold the log through a record.
    pub fn add(&mut self, new: impl IntoIterator<Item = Run>, flushed: u64) -> Result<(), Fault> {
        let mut runs = Runs::clone(&self.runs);
        for run in new {
            runs[run.entry.name.space() as usize].insert(0, run.into());
        }
        self.commit(runs, Manifest { flushed, ..self.manifest.clone() })
    }

    /// The old runs are neighbours.
    pub fn replace(&mut self, old: Vec<Arc<Run>>, new: Option<Run>) -> Result<(), Fault> {
        let mut runs = Runs::clone(&self.runs);
        let list = &mut runs[old[0].entry.name.space() as usize];
        let start = list.iter().position(|run| Arc::ptr_eq(run, &old[0]));
        let start = start.expect("only one merge takes a run");
        list.splice(start..start + old.len(), new.map(Arc::new));
        self.commit(runs, self.manifest.clone())?;
        self.retired.extend(old);
        Ok(())
    }

    pub fn note_scrub(&mut self, scrubbed_at: Micros, sure: Micros) -> Result<(), Fault> {
        let manifest = Manifest { scrubbed_at, scrubbed_expired_at: sure, ..self.manifest.clone() };
        self.commit(Runs::clone(&self.runs), manifest)
    }

    /// The folders of the retired runs that no one reads any more.
    pub fn take_unused(&mut self) -> Vec<PathBuf> {
        let unused = self.retired.extract_if(.., |run| Arc::strong_count(run) == 1);
        unused.map(|run| run.folder.clone()).collect()
    }

    /// Removes the runs that a crash left half written, or retired.
    pub fn remove_unlisted(&self) -> io::Result<()> {
        let is_listed = |name| self.manifest.runs.iter().any(|run| run.name == name);
        for name in names_in(&self.engine.folder)? {
            if RunName::parse(&name).is_some_and(|name| !is_listed(name)) {
                self.folder.disk.remove(&self.engine.folder.join(name))?;
            }
        }
        Ok(())
    }

    fn commit(&mut self, runs: Runs, mut manifest: Manifest) -> Result<(), Fault> {
        manifest.runs = runs.iter().flatten().map(|run| run.entry.clone()).collect();
        self.folder.write_manifest(&manifest)?;
        self.manifest = manifest;
        self.runs = runs.into();
        Ok(())
    }
}
