//! The writer's work on the database, from opening it until it is closed or fails.

use std::{
    sync::{Arc, Weak},
    thread,
};

use prost::Message;

use super::{
    Shared,
    buffer::{Buffer, POLL},
    edit::{Batch, Edit},
    fault::Fault,
    journal::{Appender, DeadRows},
    name,
    reclaim::Reclaimer,
    record::Ledger,
    stamps::Stamps,
    sweep::Sweeper,
    view::View,
    writer::Work,
    writes::Writes,
};

/// The records in one step of the sweeper, which posts may have to wait for.
const SWEEP_RECORDS: usize = 256;

/// The most steps that one posted cell causes: expiry or clearing, an early visit, and the purge.
const SWEEPS_PER_CELL: usize = 3;

pub(super) struct Session {
    shared: Arc<Shared>,
    pub buffer: Buffer,
    view: Arc<View>,
    /// Earlier views that reads may still be using, oldest first.
    old_views: Vec<OldView>,
    ledger: Ledger,
    dead_rows: DeadRows,
    stamps: Stamps,
    sweeper: Sweeper,
    reclaimer: Reclaimer,
}

struct OldView {
    batch: u64,
    view: Weak<View>,
}

impl Session {
    /// The caller shows readers the first view.
    pub fn open(shared: Arc<Shared>) -> Result<(Self, Arc<View>), Fault> {
        let buffer = Buffer::open(shared.folder.clone(), shared.memory, shared.sure_clock.clone())?;
        let view = Arc::new(buffer.view());
        let session = Self {
            ledger: view.figures(name::LEDGER)?,
            dead_rows: view.figures(name::DEAD_ROWS)?,
            view: view.clone(),
            stamps: Stamps::new(shared.memory.stamps),
            shared,
            buffer,
            old_views: Vec::new(),
            sweeper: Sweeper::default(),
            reclaimer: Reclaimer::default(),
        };
        Ok((session, view))
    }

    /// Stores the group with one sync, or with none if it changes nothing. Notes of each part whether
    /// it was taken, as a post always is.
    pub fn write<'a>(
        &mut self,
        group: impl Iterator<Item = &'a Work>,
        cells: usize,
        taken: &mut Vec<bool>,
    ) -> Result<(), Fault> {
        let mut edit = self.edit(&self.view);
        edit.reserve(cells);
        let mut appender = Appender::new(&self.view);
        for work in group {
            taken.push(match work {
                Work::Posts(posts) => {
                    edit.merge(posts, &self.stamps)?;
                    true
                }
                Work::Append(append) => appender.offer(append)?,
            });
        }
        let mut batch = edit.finish(&mut self.stamps)?;
        appender.finish(&mut batch.writes, &mut self.dead_rows);
        self.commit(batch)
    }

    /// Takes one step, large enough to keep up with the `cells` posted since the last.
    pub fn sweep(&mut self, cells: usize) -> Result<(), Fault> {
        let mut edit = self.edit(&self.view);
        self.sweeper.step(&mut edit, SWEEP_RECORDS.max(cells * SWEEPS_PER_CELL))?;
        let batch = edit.finish(&mut self.stamps)?;
        self.commit(batch)
    }

    pub fn is_sweep_behind(&self) -> bool {
        self.sweeper.is_behind
    }

    /// Notices failures in the background and gives back space.
    pub fn tidy(&mut self) -> Result<(), Fault> {
        self.buffer.poll()?;
        self.buffer.save_time()?;
        self.publish(&Writes::default());
        if !self.sweeper.is_behind {
            self.reclaim()?;
        }
        self.buffer.remove_unused()
    }

    pub fn stop(&mut self) -> Result<(), Fault> {
        self.buffer.stop()
    }

    /// Waits for the reads under way, as the next opening removes the runs that are retired. The
    /// caller has taken the readers' view away.
    pub fn close(self) {
        let engine = self.buffer.tables.engine.clone();
        drop(self);
        while Arc::strong_count(&engine) > 1 {
            thread::sleep(POLL);
        }
    }

    fn reclaim(&mut self) -> Result<(), Fault> {
        let mut batch = self.edit(&self.view).finish(&mut self.stamps)?;
        let now = self.shared.sure_clock.both();
        self.dead_rows.advance(now.sure);
        let folder = &self.shared.folder;
        self.reclaimer.poll(
            &mut self.buffer,
            folder,
            now,
            &mut batch.ledger,
            &mut self.dead_rows,
        )?;
        if self.dead_rows != self.view.figures(name::DEAD_ROWS)? {
            batch.writes.record(name::DEAD_ROWS, Some(&self.dead_rows.encode_to_vec()));
        }
        self.commit(batch)
    }

    fn edit<'a>(&self, view: &'a View) -> Edit<'a> {
        Edit::new(view, self.ledger, self.shared.sure_clock.both(), self.shared.marker_retention)
    }

    fn commit(&mut self, batch: Batch) -> Result<(), Fault> {
        let Batch { mut writes, ledger, first_due } = batch;
        if ledger != self.ledger {
            writes.record(name::LEDGER, Some(&ledger.encode_to_vec()));
        }
        if writes.bytes().is_empty() {
            return Ok(());
        }
        self.buffer.store(&writes)?;
        self.ledger = ledger;
        if let Some(entry) = first_due {
            self.sweeper.notice(entry);
        }
        self.publish(&writes);
        Ok(())
    }

    fn publish(&mut self, writes: &Writes) {
        // Held throughout, so that no read begins on a view whose values are not being kept.
        let mut shown = self.shared.view.write();
        *shown = None;
        self.old_views.retain(|old| old.view.strong_count() > 0);
        if Arc::strong_count(&self.view) > 1 {
            let view = Arc::downgrade(&self.view);
            self.old_views.push(OldView { batch: self.view.batch, view });
        }
        self.buffer.show(writes, self.old_views.last().map(|old| old.batch));
        let view = shown.insert(Arc::new(self.buffer.view())).clone();
        drop(shown);
        self.view = view;
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, time::Duration};

    use tidings_proto::{Cell, Clock, ManualClock, Micros, link::Post, micros};

    use super::{
        super::{disk::SystemDisk, engine::Space, memory::Memory, opening},
        *,
    };

    const RETENTION: Micros = 1_000_000;

    const MINUTE: Duration = Duration::from_secs(60);

    fn with_session(test: impl FnOnce(&mut Session, &ManualClock)) {
        let dir = tempfile::TempDir::new().unwrap();
        let clock = Arc::new(ManualClock::new(1));
        test(&mut open(dir.path(), &clock), &clock);
    }

    /// Dropping it leaves what a kill would.
    fn open(dir: &Path, clock: &Arc<ManualClock>) -> Session {
        let memory = Memory::new(64 << 20);
        let folder = opening::claim(dir, Arc::new(SystemDisk), memory, clock.clone());
        Session::open(Shared::new(folder.unwrap(), RETENTION, clock.clone(), memory)).unwrap().0
    }

    fn holds_value(session: &Session, key: &str) -> bool {
        let record = session.view.record(&name::of_field("t", key, "f")).unwrap();
        record.is_some_and(|record| record.head.is_value())
    }

    fn write(session: &mut Session, cells: Vec<Cell>) {
        let post = Work::Posts(vec![Arc::new(Post { topic: "t".into(), cells })]);
        session.write([post].iter(), 0, &mut Vec::new()).unwrap();
    }

    #[test]
    fn overwriting_a_value_that_expires_never_touches_the_index() {
        with_session(|session, _| {
            for ts in 1..100 {
                write(session, vec![Cell::put("k", "f", "v", ts).expiring(1000 + ts)]);
            }
            // This counts removals too.
            assert_eq!(session.buffer.size(Space::Index).keys, 2);
        });
    }

    #[test]
    fn kills_neither_put_destruction_off_nor_let_a_wrong_clock_hasten_it() {
        let dir = tempfile::TempDir::new().unwrap();
        let clock = Arc::new(ManualClock::new(1));
        for life in 1..=5 {
            let right = clock.now();
            let put = |key, lasts| Cell::put(key, "f", "v", life).expiring(right + micros(lasts));
            let mut session = open(dir.path(), &clock);
            write(&mut session, vec![put("brief", MINUTE / 2), put("lasting", 2 * MINUTE)]);
            clock.advance(MINUTE);
            session.sweep(0).unwrap();
            session.tidy().unwrap();
            assert!(!holds_value(&session, "brief"), "in life {life}");
            drop(session);

            clock.set(right + micros(1000 * MINUTE));
            let mut session = open(dir.path(), &clock);
            session.sweep(0).unwrap();
            session.tidy().unwrap();
            assert!(holds_value(&session, "lasting"), "in life {life}");
            clock.set(right + micros(MINUTE));
        }
    }

    #[test]
    fn no_block_of_a_replaced_run_stays_in_memory() {
        const VALUES: usize = 200;
        const VALUE_BYTES: usize = 1000;
        with_session(|session, clock| {
            let put = |key: usize, ts| Cell::put(key.to_string(), "f", "v".repeat(VALUE_BYTES), ts);
            for ts in 1..=8 {
                write(session, (0..VALUES).map(|key| put(key, ts)).collect());
                clock.advance(24 * 60 * MINUTE);
                while session.buffer.tables.manifest().scrubbed_at != clock.now() {
                    session.tidy().unwrap();
                    thread::sleep(POLL);
                }
                while session.buffer.is_working() {
                    thread::sleep(POLL);
                }
                session.tidy().unwrap();
                assert!((0..VALUES).all(|key| holds_value(session, &key.to_string())));
            }
            let cached = session.buffer.tables.engine.caches.most_bytes() as usize;
            assert!((VALUES * VALUE_BYTES..5 * VALUES * VALUE_BYTES).contains(&cached), "{cached}");
        });
    }

    #[test]
    fn a_topic_that_has_died_leaves_nothing_behind() {
        with_session(|session, clock| {
            let values = (0..500).map(|i| Cell::put(i.to_string(), "f", "v", 1 + i % 2 * 2));
            write(session, values.map(|cell| cell.expiring(1000)).collect());
            write(session, vec![Cell::delete_topic(2), Cell::delete_key("1", 3)]);
            write(session, vec![Cell::delete_field("3", "f", 3)]);
            for passed in [0, 999, RETENTION] {
                clock.advance(Duration::from_micros(passed));
                (0..10).for_each(|_| session.sweep(0).unwrap());
            }
            assert_eq!(session.view.everything(Space::Index).count(), 0);
            let records = session.view.everything(Space::Records);
            let names: Vec<_> = records.map(|record| record.unwrap().0).collect();
            assert_eq!(names, [name::LEDGER]);
        });
    }
}
