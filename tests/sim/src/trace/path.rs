//! What runs are meant to exercise. Each is counted where it is seen to happen, not where planned.

use crate::Options;

macro_rules! paths {
    ($($name:ident)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Path {
            $($name),*
        }

        impl Path {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

paths! {
    // Processes and the network
    RouterCrashed ProxyCrashed BackendCrashed PowerLost RouterThawed ProxyThawed BackendThawed
    ProxyDrained ClockSkewed HeldByPartition ConnectionCut LinkFellSilent LinkOverflowed

    // The store
    OutageForOne OutageForAll WriteFailed WriteTimedOut LandedLate LandedAfterCrash ReadFailed
    FloorRaised StoredByBackup LeaseRanOut

    // The router list
    Restarted Joined Left Drained Removed Lapsed Rejoined Evicted
    WitnessLost FreshWithNoRead LastWritesUnknown

    // Posts
    Acknowledged Retried GaveUp DiedAfterError Repeated PostedByPlayer Tied
    FieldDeleted KeyDeleted TopicDeleted

    // Subscribers
    Updated Expired WindowSlid WindowRefilled ToldStale ToldFresh Stalled SkippedAhead Unsubscribed
    ResumedUnchanged ResumedByUpdates ResumedBySnapshot ResumedElsewhere GapChecked
    ResumedTogether LeftByResume

    // Entities
    RaceLost AppendedByBackup AppendTimedOut EntryLandedLate EntryLandedAfterCrash
    EntryFinishedByReader MemoryLost ShardsSplit ClockStepped HungUp DiedInCall CallRepeated

    // Features
    DebitRefused UnansweredButApplied UnansweredAndNotApplied WriteBehindLost BoardFed
    CommandChecked LoginBanned FriendsFull GroupFull MessageRemoved WentOffline PromotionStarted
    PlayerErased TransactionConflicted TransactionUnfunded CommitSeen
}

impl Path {
    /// Those that a batch of this kind must reach.
    pub fn wanted(options: Options) -> impl Iterator<Item = Self> {
        use Path::*;
        Self::ALL.iter().copied().filter(move |&path| match path {
            RouterCrashed | RouterThawed | HeldByPartition | LeaseRanOut | Drained | Evicted
            | ResumedTogether | LeftByResume | WitnessLost | FreshWithNoRead => true,
            _ => (path >= RaceLost) == options.features,
        })
    }
}
