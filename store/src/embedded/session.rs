//! The writer's work on the database, from opening it until it is closed or fails.

use std::{
    sync::{Arc, Weak},
    thread,
};

use fjall::{PersistMode, SeqNo};
use prost::Message;
use tidings_proto::link::Post;

use super::{
    Shared,
    edit::{Batch, Edit},
    engine::{Engine, Fault, POLL, View},
    folder::Folder,
    name,
    reclaim::{Reclaimer, Views},
    record::Ledger,
    sweep::Sweeper,
};

/// The records in one step of the sweeper, which posts may have to wait for.
const SWEEP_RECORDS: usize = 128;

/// The most steps that one posted cell causes: expiry or clearing, an early visit, and the purge.
const SWEEPS_PER_CELL: usize = 3;

pub(super) struct Session {
    shared: Arc<Shared>,
    engine: Arc<Engine>,
    view: Arc<View>,
    /// Earlier views that reads may still be using, oldest first.
    old_views: Vec<(SeqNo, Weak<View>)>,
    ledger: Ledger,
    sweeper: Sweeper,
    reclaimer: Reclaimer,
}

impl Session {
    /// The caller shows readers the first view.
    pub fn open(folder: &Folder, shared: Arc<Shared>) -> Result<(Self, Arc<View>), Fault> {
        let engine = Arc::new(Engine::open(&folder.database())?);
        let view = Arc::new(engine.view());
        let session = Self {
            ledger: view.figures(name::LEDGER)?,
            view: view.clone(),
            shared,
            engine,
            old_views: Vec::new(),
            sweeper: Sweeper::default(),
            reclaimer: Reclaimer::default(),
        };
        Ok((session, view))
    }

    /// Stores the posts with one sync, or with none if they change nothing.
    pub fn write<'a>(&mut self, posts: impl Iterator<Item = &'a Post>) -> Result<(), Fault> {
        let mut edit = self.edit(&self.view);
        for post in posts {
            for cell in &post.cells {
                edit.merge(&post.topic, cell)?;
            }
        }
        let batch = edit.finish(&self.engine)?;
        self.commit(batch, PersistMode::SyncData)
    }

    /// Takes one step, large enough to keep up with the `cells` posted since the last.
    pub fn sweep(&mut self, cells: usize) -> Result<(), Fault> {
        let mut edit = self.edit(&self.view);
        self.sweeper.step(&mut edit, SWEEP_RECORDS.max(cells * SWEEPS_PER_CELL))?;
        let batch = edit.finish(&self.engine)?;
        // A sweep that a crash undoes is done again.
        self.commit(batch, PersistMode::Buffer)
    }

    pub fn is_sweep_behind(&self) -> bool {
        self.sweeper.is_behind
    }

    /// Notices failures in the background and gives back space.
    pub fn tidy(&mut self, folder: &Folder) -> Result<(), Fault> {
        self.engine.check_health()?;
        self.publish();
        let newest = self.view.seqno();
        let oldest = self.old_views.first().map_or(newest, |(seqno, _)| *seqno);
        self.engine.release(oldest)?;
        if self.sweeper.is_behind {
            return Ok(());
        }
        let mut batch = self.edit(&self.view).finish(&self.engine)?;
        self.reclaimer.poll(&self.engine, folder, &Views { newest, oldest }, &mut batch.ledger)?;
        self.commit(batch, PersistMode::Buffer)
    }

    /// Waits for the reads under way, as fjall stays locked while any of them holds it. The caller
    /// has taken the readers' view away.
    pub fn close(self) {
        let engine = self.engine.clone();
        drop(self);
        while Arc::strong_count(&engine) > 1 {
            thread::sleep(POLL);
        }
    }

    fn edit<'a>(&self, view: &'a View) -> Edit<'a> {
        Edit::new(view, self.ledger, self.shared.clock.now(), self.shared.marker_retention)
    }

    fn commit(&mut self, batch: Batch, mode: PersistMode) -> Result<(), Fault> {
        let Batch { mut writes, ledger, first_due } = batch;
        if ledger != self.ledger {
            writes.insert(&self.engine.records, name::LEDGER, ledger.encode_to_vec());
        }
        if writes.is_empty() {
            return Ok(());
        }
        self.engine.wait_for_room()?;
        writes.durability(Some(mode)).commit()?;
        self.ledger = ledger;
        if let Some(entry) = first_due {
            self.sweeper.notice(entry);
        }
        self.publish();
        Ok(())
    }

    fn publish(&mut self) {
        let view = Arc::new(self.engine.view());
        *self.shared.view.write() = Some(view.clone());
        self.old_views.push((self.view.seqno(), Arc::downgrade(&self.view)));
        self.view = view;
        self.old_views.retain(|(_, view)| view.strong_count() > 0);
    }
}
