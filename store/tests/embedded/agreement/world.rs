//! Drives a replica as a proxy does, one step at a time.

use std::cmp::Reverse;

use tidings_proto::{
    Cell, Clock, Micros,
    link::{Query, Slice},
    replica::{Diff, Replica},
};

use super::{
    Step, model,
    subscriber::{History, Subscriber},
};
use crate::conformance::{Subject, Topic};

const REPLICA_BYTES: u32 = 1 << 20;

pub struct World {
    subject: Subject,
    topic: Topic,
    window: Option<usize>,
    /// Expiries in steps count from here.
    start: Micros,
    replica: Replica,
    subscriber: Option<Subscriber>,
    posts: Vec<Vec<Cell>>,
    on_the_way: Vec<Vec<Cell>>,
    delivered: Vec<Cell>,
    read: Option<(Query, Option<Slice>)>,
    lost_since_read_began: bool,
}

impl World {
    pub fn new(subject: &Subject, window: Option<usize>) -> Self {
        Self {
            subject: subject.clone(),
            topic: subject.topic(),
            window,
            start: subject.clock.now(),
            replica: Replica::new(window, REPLICA_BYTES),
            subscriber: None,
            posts: Vec::new(),
            on_the_way: Vec::new(),
            delivered: Vec::new(),
            read: None,
            lost_since_read_began: false,
        }
    }

    pub async fn step(&mut self, step: Step) {
        let waiting = self.on_the_way.len();
        let diff = match step {
            Step::Post { mut cells, at_once } => {
                cells
                    .iter_mut()
                    .flat_map(|cell| &mut cell.expires_at)
                    .for_each(|at| *at += self.start);
                self.posts.push(cells.clone());
                self.store(cells).await;
                if at_once { self.deliver(waiting) } else { None }
            }
            Step::Repeat(which) => {
                self.store(which.get(&self.posts).clone()).await;
                None
            }
            Step::Deliver(which) if waiting > 0 => self.deliver(which.index(waiting)),
            Step::Lose(which) if waiting > 0 => {
                self.on_the_way.remove(which.index(waiting));
                self.lost_since_read_began = true;
                None
            }
            Step::Deliver(_) | Step::Lose(_) => None,
            Step::Tick => self.tick(),
            Step::Read { markers } => self.advance_read(markers).await,
            Step::AbandonRead => {
                self.read = None;
                self.replica.abandon_read();
                None
            }
        };
        self.observe(diff);
    }

    /// Lets everything arrive, reads only while a proxy would, and demands agreement.
    pub async fn settle(&mut self) {
        while !self.on_the_way.is_empty() {
            let diff = self.deliver(0);
            self.observe(diff);
        }
        let mut stages = 0;
        while !self.is_settled() {
            self.step(Step::Read { markers: 1 }).await;
            stages += 1;
            assert!(stages <= 5, "one read begun after the last post was not enough");
        }
        assert_eq!(self.topic.live().await, self.live());
        self.subscriber.as_ref().unwrap().assert_was_told_of(&self.delivered);

        let mut fresh = Replica::new(self.window, REPLICA_BYTES);
        let query = fresh.begin_read(&self.topic.name);
        fresh.finish_read(self.topic.read(query).await, self.now()).unwrap();
        assert!(fresh.version().unwrap().same_cells(self.replica.version().unwrap()));
    }

    async fn store(&mut self, post: Vec<Cell>) {
        self.topic.post(&post).await;
        self.on_the_way.push(post);
    }

    fn deliver(&mut self, which: usize) -> Option<Diff> {
        let post = self.on_the_way.remove(which);
        self.delivered.extend_from_slice(&post);
        self.replica.apply(post, self.now()).unwrap()
    }

    fn tick(&mut self) -> Option<Diff> {
        let now = self.now() + 2;
        self.subject.clock.set(now);
        self.replica.next_expiry().filter(|&at| at <= now)?;
        self.replica.expire(now).unwrap()
    }

    async fn advance_read(&mut self, markers: usize) -> Option<Diff> {
        self.read = match self.read.take() {
            None => {
                self.lost_since_read_began = false;
                Some((self.replica.begin_read(&self.topic.name), None))
            }
            Some((query, None)) => {
                let mut slice = self.topic.read(query.clone()).await;
                slice.markers.sort_by_key(|marker| Reverse(marker.ts));
                slice.floor = slice.floor.max(slice.markers.get(markers).map_or(0, |m| m.ts));
                slice.markers.truncate(markers);
                Some((query, Some(slice)))
            }
            Some((_, Some(slice))) => return self.replica.finish_read(slice, self.now()).unwrap(),
        };
        None
    }

    fn observe(&mut self, diff: Option<Diff>) {
        let history = History { posts: &self.posts, now: self.now() };
        match &mut self.subscriber {
            Some(subscriber) => subscriber.follow(diff, &self.replica, &history),
            None => {
                assert!(diff.is_none());
                self.subscriber = self.replica.version().map(|_| Subscriber::new(&self.replica));
            }
        }
        if self.is_settled() {
            let held = (self.replica.cells().collect(), self.replica.more());
            assert_eq!(held, model::window(self.live(), self.window));
        }
    }

    fn is_settled(&self) -> bool {
        let is_quiet = self.on_the_way.is_empty() && self.read.is_none();
        is_quiet && !self.lost_since_read_began && !self.replica.needs_read()
    }

    fn live(&self) -> Vec<Cell> {
        model::live(&self.posts.concat(), self.now())
    }

    fn now(&self) -> Micros {
        self.subject.clock.now()
    }
}
