//! A session driven by hand, with the test as the server and as the clock.

mod automatic;
mod calls;
mod connection;
mod events;
mod resuming;
mod tokens;
mod topics;

use std::{iter, time::Duration};

use tidings_proto::{
    Cell, Code, Connected, Page, ReadRequest, ServerFrame, Snapshot, Subscribe, Subscribed, Update,
    client_frame::Command, server_frame::Body,
};

use super::*;
use crate::Changes;

const SECOND: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(100);
const TOKEN_LIFE: Duration = Duration::from_secs(3600);

type Answer<T, E = Error> = oneshot::Receiver<Result<T, E>>;

struct Rig {
    session: Session,
    now: Instant,
    tokens_given: u32,
}

impl Rig {
    fn new(options: ClientOptions, renewable: bool, seed: u64) -> Self {
        let now = Instant::now();
        Self { session: Session::new(&options, renewable, seed, now), now, tokens_given: 0 }
    }

    fn connected() -> Self {
        Self::connected_with(ClientOptions::default(), true)
    }

    fn connected_with(options: ClientOptions, renewable: bool) -> Self {
        let mut rig = Self::new(options, renewable, 1);
        rig.connect();
        rig.events();
        rig
    }

    /// Follows topic `t`, whose snapshot has seq 1 and version `v1`.
    fn following(cells: Vec<Cell>) -> Self {
        let mut rig = Self::connected();
        rig.load(snapshot(1, cells));
        rig
    }

    fn load(&mut self, snapshot: Snapshot) {
        let mut answer = self.subscribe(&snapshot.topic);
        self.accept_subscribe(0);
        self.give(0, Body::Snapshot(snapshot));
        assert_eq!(self.events(), [ClientEvent::Loaded(answer.try_recv().unwrap().unwrap())]);
    }

    /// Lets time pass until the session asks for something.
    fn next_action(&mut self) -> Action {
        loop {
            self.session.tick(self.now);
            match self.session.poll_action() {
                Some(action) => return action,
                None => self.now = self.session.deadline().expect("the session went quiet"),
            }
        }
    }

    /// Goes as far as `connect`, and gives its id and token.
    fn dial(&mut self) -> (u32, String) {
        loop {
            match self.next_action() {
                Action::FetchToken => self.give_token(),
                Action::HangUp => {}
                Action::Dial => break,
            }
        }
        self.session.opened();
        let (id, Command::Connect(connect)) = self.sent_one() else { panic!("not connect") };
        (id, connect.token)
    }

    fn connect(&mut self) -> String {
        let (id, token) = self.dial();
        let connected = Connected {
            player: "ann".into(),
            expires_in_ms: TOKEN_LIFE.as_millis() as u32,
            heartbeat_ms: HEARTBEAT.as_millis() as u32,
        };
        self.give(id, Body::Connected(connected));
        token
    }

    fn give_token(&mut self) {
        self.tokens_given += 1;
        self.session.token_fetched(Ok(format!("token{}", self.tokens_given)), self.now);
    }

    fn give(&mut self, id: u32, body: Body) {
        self.session.receive(ServerFrame { id, body: Some(body) }, self.now);
        self.session.tick(self.now);
    }

    fn refuse(&mut self, id: u32, code: Code) {
        self.give(id, Body::Error(error(code)));
    }

    fn cut(&mut self) {
        self.session.lost(error(Code::Unavailable), self.now);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.session.tick(self.now);
    }

    fn subscribe(&mut self, topic: &str) -> Answer<TopicCopy> {
        let (reply, answer) = oneshot::channel();
        self.session.subscribe(topic, reply);
        answer
    }

    /// Gives the version that the session asked with.
    fn accept_subscribe(&mut self, catch_up: u32) -> String {
        let (id, Command::Subscribe(Subscribe { version, .. })) = self.sent_one() else {
            panic!("not subscribe")
        };
        self.give(id, Body::Subscribed(Subscribed { catch_up }));
        version
    }

    fn read(&mut self) -> Answer<Body> {
        let (reply, answer) = oneshot::channel();
        self.session.ask(Command::Read(ReadRequest::default()), reply, self.now);
        answer
    }

    fn post(&mut self, value: &str) -> Answer<(), PostError> {
        let (reply, answer) = oneshot::channel();
        self.session.post(vec![Event::put("t", "k", "f", value)], reply, self.now);
        answer
    }

    fn sent(&mut self) -> Vec<(u32, Command)> {
        let frames = iter::from_fn(|| self.session.poll_transmit());
        frames.map(|frame| (frame.id, frame.command.unwrap())).collect()
    }

    fn sent_one(&mut self) -> (u32, Command) {
        let [only] = self.sent().try_into().expect("one frame");
        only
    }

    fn events(&mut self) -> Vec<ClientEvent> {
        iter::from_fn(|| self.session.poll_event()).collect()
    }

    fn cells(&self) -> Vec<Cell> {
        self.session.copy("t").unwrap().cells().cloned().collect()
    }
}

fn error(code: Code) -> Error {
    Error::new(code, "why")
}

fn cell(key: &str, ts: u64) -> Cell {
    Cell::put(key, "f", format!("value{ts}"), ts)
}

fn snapshot(seq: u64, cells: Vec<Cell>) -> Snapshot {
    Snapshot { topic: "t".into(), seq, cells, version: format!("v{seq}"), ..Snapshot::default() }
}

fn update(seq: u64, cells: Vec<Cell>) -> Update {
    Update { topic: "t".into(), seq, cells, version: format!("v{seq}"), ..Update::default() }
}

fn setting(set: Vec<Cell>) -> Changes {
    Changes { topic: "t".into(), set, ..Changes::default() }
}

fn connected() -> ClientEvent {
    ClientEvent::Connected { player: "ann".into() }
}

fn disconnected(code: Code) -> ClientEvent {
    ClientEvent::Disconnected { reason: error(code) }
}

fn stale() -> ClientEvent {
    ClientEvent::Stale { topic: "t".into() }
}

fn fresh() -> ClientEvent {
    ClientEvent::Fresh { topic: "t".into() }
}
