//! The record of a run. It belongs to the run's thread, so that logs and panics reach it too.

mod path;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt::{self, Write},
    hash::{DefaultHasher, Hash, Hasher},
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use clap::ValueEnum;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

pub use self::path::Path;
use crate::{
    Options,
    world::{Host, Millis},
};

/// Paths that only the product's own log tells of.
const LOGGED: [(&str, Path); 7] = [
    ("fresh again with no read", Path::FreshWithNoRead),
    ("the witness is lost", Path::WitnessLost),
    ("nobody knows this router's last writes", Path::LastWritesUnknown),
    ("the handover unfinished", Path::MemoryLost),
    ("a link overflowed", Path::LinkOverflowed),
    ("the lease ran out", Path::LeaseRanOut),
    ("the other end fell silent", Path::LinkFellSilent),
];

#[derive(Debug, Default)]
pub struct Report {
    pub seed: u64,
    pub options: Options,
    /// The first violation of each check, and when it happened.
    pub violations: BTreeMap<Check, (Millis, String)>,
    pub paths: BTreeMap<Path, u64>,
    /// Covers the time and size of every segment, every stored post and every frame to a client.
    pub digest: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    StoredBeforeAck,
    StoredBeforeSeen,
    Convergence,
    NoGoingBack,
    WholePosts,
    NoSilentGap,
    Linearizable,
    CountedOnce,
    BoardsEqualFeeds,
    LastAcknowledged,
    Mutual,
    Sizes,
    ShownOnce,
    OneAccount,
    Presence,
    Timers,
    Erased,
    Serializable,
    FirstAnswer,
    Conserved,
    Durable,
    OnlyCommitted,
    Unlocked,
    FeedComplete,
    FeedExact,
    /// A reply, a frame or an exit that the protocol does not allow.
    Protocol,
    NoPanic,
}

#[derive(Default)]
struct Trace {
    report: Report,
    digest: DefaultHasher,
    now: Millis,
    host: Option<Host>,
}

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// Prints a line if the run is traced. Its arguments are not evaluated otherwise.
macro_rules! note {
    ($($text:tt)*) => {
        if $crate::trace::is_printing() {
            $crate::trace::print(&format!($($text)*));
        }
    };
}
pub(crate) use note;

pub(crate) fn record(seed: u64, options: Options, run: impl FnOnce()) -> Report {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(listen_to_logs_and_panics);
    let report = Report { seed, options, ..Report::default() };
    TRACE.set(Some(Trace { report, ..Trace::default() }));
    // The panic hook has recorded it.
    let _ = panic::catch_unwind(AssertUnwindSafe(run));
    let trace = TRACE.take().expect("it was set above");
    Report { digest: trace.digest.finish(), ..trace.report }
}

pub(crate) fn reach(path: Path) {
    with(|trace| *trace.report.paths.entry(path).or_default() += 1);
}

pub(crate) fn reach_if(condition: bool, path: Path) {
    if condition {
        reach(path);
    }
}

pub(crate) fn times(path: Path) -> u64 {
    with(|trace| trace.report.paths.get(&path).copied()).flatten().unwrap_or(0)
}

pub(crate) fn violate(check: Check, what: String) {
    note!("VIOLATION of {check:?}: {what}");
    with(|trace| _ = trace.report.violations.entry(check).or_insert((trace.now, what)));
}

pub(crate) fn digest(event: impl Hash) {
    with(|trace| (trace.now, event).hash(&mut trace.digest));
}

pub(crate) fn set_time(now: Millis) {
    with(|trace| trace.now = now);
}

pub(crate) fn set_host(host: Option<Host>) {
    with(|trace| trace.host = host);
}

pub(crate) fn is_printing() -> bool {
    with(|trace| trace.report.options.trace) == Some(true)
}

pub(crate) fn print(line: &str) {
    if let Some((now, host)) = with(|trace| (trace.now, trace.host)) {
        println!("{now:>6} {:<9}{line}", host.map(|host| host.to_string()).unwrap_or_default());
    }
}

fn with<T>(change: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    TRACE.with_borrow_mut(|trace| trace.as_mut().map(change))
}

fn listen_to_logs_and_panics() {
    tracing_subscriber::registry()
        .with(Logs.with_filter(Targets::new().with_target("tidings", Level::DEBUG)))
        .init();
    // A runtime swallows the panics of its tasks.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        violate(Check::NoPanic, panic.to_string());
        print_panic(panic);
    }));
}

struct Logs;

impl<S: Subscriber> Layer<S> for Logs {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(line, " {value:?}"));
        note!("log:{line}");
        LOGGED.iter().for_each(|(text, path)| reach_if(line.contains(text), *path));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.seed;
        for (check, (at, what)) in &self.violations {
            writeln!(f, "seed {seed} broke {check:?} at {at} ms: {what}")?;
        }
        let Options { bug, features, only, .. } = self.options;
        write!(f, "  rerun: cargo run -p tidings-sim -- --seeds 1 --first {seed} --trace")?;
        if features {
            f.write_str(" --features")?;
        }
        let only = only.and_then(|feature| feature.to_possible_value());
        let bug = bug.and_then(|bug| bug.to_possible_value());
        for (flag, value) in [("only", only), ("plant", bug)] {
            value.iter().try_for_each(|value| write!(f, " --{flag} {}", value.get_name()))?;
        }
        writeln!(f)
    }
}
