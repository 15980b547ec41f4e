//! The writer's work on the database, from opening it until it is closed or fails.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    thread,
};

use fjall::{PersistMode, SeqNo};
use prost::Message;

use super::{
    Shared,
    edit::{Batch, Edit},
    engine::{Engine, Fault, POLL, View},
    folder::Folder,
    journal::{Appender, DeadRows},
    name,
    reclaim::{Reclaimer, Views},
    record::Ledger,
    sweep::Sweeper,
    writer::Change,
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
    dead_rows: DeadRows,
    sweeper: Sweeper,
    reclaimer: Reclaimer,
}

impl Session {
    /// The caller shows readers the first view.
    pub fn open(folder: &Folder, shared: Arc<Shared>) -> Result<(Self, Arc<View>), Fault> {
        let engine = Arc::new(Engine::open(&folder.database(), shared.clock.clone())?);
        let view = Arc::new(engine.view());
        let session = Self {
            ledger: view.figures(name::LEDGER)?,
            dead_rows: view.figures(name::DEAD_ROWS)?,
            view: view.clone(),
            shared,
            engine,
            old_views: Vec::new(),
            sweeper: Sweeper::default(),
            reclaimer: Reclaimer::default(),
        };
        Ok((session, view))
    }

    /// Stores the changes with one sync, or with none if they change nothing. Notes of each whether
    /// it was taken, as a post always is.
    pub fn write<'a>(
        &mut self,
        changes: impl Iterator<Item = &'a Change>,
        taken: &mut Vec<bool>,
    ) -> Result<(), Fault> {
        let mut edit = self.edit(&self.view);
        let mut appender = Appender::new(&self.engine, &self.view);
        for change in changes {
            taken.push(match change {
                Change::Post(post) => {
                    post.cells.iter().try_for_each(|cell| edit.merge(&post.topic, cell))?;
                    true
                }
                Change::Append(append) => appender.offer(append)?,
            });
        }
        let mut batch = edit.finish(&self.engine)?;
        appender.finish(&mut batch.writes, &mut self.dead_rows);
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
        if self.shared.has_scan_crawled.swap(false, Relaxed) {
            self.engine.shed_old_rows()?;
        }
        if self.sweeper.is_behind {
            return Ok(());
        }
        let mut batch = self.edit(&self.view).finish(&self.engine)?;
        let views = Views { newest, oldest };
        self.dead_rows.advance(self.shared.clock.now());
        self.reclaimer.poll(
            &self.engine,
            folder,
            &views,
            &mut batch.ledger,
            &mut self.dead_rows,
        )?;
        if self.dead_rows != self.view.figures(name::DEAD_ROWS)? {
            batch.writes.insert(
                &self.engine.records,
                name::DEAD_ROWS,
                self.dead_rows.encode_to_vec(),
            );
        }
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

#[cfg(test)]
mod tests {
    use tidings_proto::{Cell, ManualClock, Micros, link::Post};

    use super::*;

    const RETENTION: Micros = 1_000_000;

    fn with_session(test: impl FnOnce(&mut Session, &ManualClock)) {
        let dir = tempfile::TempDir::new().unwrap();
        let clock = Arc::new(ManualClock::new(1));
        let shared = Arc::new(Shared {
            clock: clock.clone(),
            marker_retention: RETENTION,
            view: Default::default(),
            fault: Default::default(),
            are_lookups_slow: Default::default(),
            has_scan_crawled: Default::default(),
        });
        test(&mut Session::open(&Folder::claim(dir.path()).unwrap(), shared).unwrap().0, &clock);
    }

    fn write(session: &mut Session, cells: Vec<Cell>) {
        let post = Change::Post(Arc::new(Post { topic: "t".into(), cells }));
        session.write([post].iter(), &mut Vec::new()).unwrap();
    }

    #[test]
    fn overwriting_a_value_that_expires_never_touches_the_index() {
        with_session(|session, _| {
            for ts in 1..100 {
                write(session, vec![Cell::put("k", "f", "v", ts).expiring(1000 + ts)]);
            }
            // This counts old versions and removals too.
            assert_eq!(session.engine.index.approximate_len(), 2);
        });
    }

    #[test]
    fn a_topic_that_has_died_leaves_nothing_behind() {
        with_session(|session, clock| {
            let values = (0..500).map(|i| Cell::put(i.to_string(), "f", "v", 1 + i % 2 * 2));
            write(session, values.map(|cell| cell.expiring(1000)).collect());
            write(session, vec![Cell::delete_topic(2), Cell::delete_key("1", 3)]);
            write(session, vec![Cell::delete_field("3", "f", 3)]);
            for now in [1, 1000, 1000 + RETENTION] {
                clock.set(now);
                (0..10).for_each(|_| session.sweep(0).unwrap());
            }
            assert!(session.engine.index.is_empty().unwrap());
            let names: Vec<_> = session.engine.records.iter().map(|r| r.key().unwrap()).collect();
            assert_eq!(names, [name::LEDGER]);
        });
    }
}
