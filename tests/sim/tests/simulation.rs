use tidings_sim::{Bug, Check, Feature, Options, Path, run, run_seeds};

/// Too rare to count on in two dozen seeds. A batch of the command's default size demands them too.
const RARE: [Path; 4] = [Path::Lapsed, Path::Rejoined, Path::Evicted, Path::WriteBehindLost];

const FEATURES: Options = Options { features: true, only: None, bug: None, trace: false };

#[test]
fn the_promises_hold_under_every_fault() {
    let summary = run_seeds(0..24, Options::default());
    assert!(summary.failures.is_empty(), "{summary}");
    assert!(summary.unreached().iter().all(|path| RARE.contains(path)), "{summary}");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let digests = || [0, 1, 2, 3, 4, 5].map(|seed| run(seed, Options::default()).digest);
    let first = digests();
    assert_eq!(first, digests());
    assert!(first.array_windows().all(|[a, b]| a != b));
}

#[test]
fn fan_out_before_the_write_is_caught() {
    assert_caught(Options::default(), Bug::FanOutBeforeWrite, Check::StoredBeforeSeen);
    assert_caught(Options::default(), Bug::FanOutBeforeWrite, Check::StoredBeforeAck);
}

#[test]
fn no_refresh_after_a_new_epoch_is_caught() {
    assert_caught(Options::default(), Bug::NoRefreshAfterNewEpoch, Check::NoSilentGap);
}

#[test]
fn no_registration_at_the_backup_is_caught() {
    assert_caught(Options::default(), Bug::NoRegistrationAtBackup, Check::NoSilentGap);
}

#[test]
fn no_read_after_late_writes_is_caught() {
    assert_caught(Options::default(), Bug::NoReadAfterSettling, Check::NoSilentGap);
}

#[test]
fn a_handover_that_forgets_a_topic_in_doubt_is_caught() {
    assert_caught_from(300, Options::default(), Bug::ForgottenDoubt, Check::Convergence);
}

#[test]
fn a_witness_that_forgets_a_topic_in_doubt_is_caught() {
    assert_caught_from(190, Options::default(), Bug::ForgetfulWitness, Check::NoSilentGap);
}

#[test]
fn the_features_hold_under_every_fault() {
    let summary = run_seeds(0..24, FEATURES);
    assert!(summary.failures.is_empty(), "{summary}");
    assert!(summary.unreached().iter().all(|path| RARE.contains(path)), "{summary}");
    assert!((0..4).all(|seed| run(seed, FEATURES).digest == run(seed, FEATURES).digest));
}

#[test]
fn a_wallet_read_from_memory_alone_is_caught() {
    let planted = Options { bug: Some(Bug::NoHeadCheckOnReads), ..only(Feature::Wallets) };
    let is_caught = |seed| {
        let violation = run(seed, planted).violations.remove(&Check::Linearizable);
        violation.is_some_and(|(_, why)| why.contains("not linearizable"))
    };
    // About one seed in 150 catches it, so the search starts near one that has.
    assert!((30..1030).any(is_caught));
}

#[test]
fn a_late_replay_is_caught() {
    assert_caught(only(Feature::Registers), Bug::LateReplay, Check::LastAcknowledged);
}

#[test]
fn a_dropped_effect_is_caught() {
    assert_caught(only(Feature::Wallets), Bug::DroppedEffect, Check::BoardsEqualFeeds);
    assert_caught(only(Feature::Friends), Bug::DroppedEffect, Check::Mutual);
}

#[test]
fn transactions_and_the_feed_hold_under_faults() {
    let summary = run_seeds(0..12, only(Feature::Transactions));
    assert!(summary.failures.is_empty(), "{summary}");
}

#[test]
fn a_lost_commit_is_caught() {
    assert_caught(only(Feature::Transactions), Bug::LostCommit, Check::Conserved);
}

#[test]
fn a_dropped_requirement_is_caught() {
    assert_caught(only(Feature::Transactions), Bug::DroppedRequirement, Check::Serializable);
}

#[test]
fn an_uncommitted_value_is_caught() {
    assert_caught(only(Feature::Transactions), Bug::PostedWhenHeld, Check::OnlyCommitted);
}

#[test]
fn a_post_that_the_feed_lacks_is_caught() {
    assert_caught(only(Feature::Transactions), Bug::UnrecordedPost, Check::FeedComplete);
}

fn only(feature: Feature) -> Options {
    Options { only: Some(feature), ..FEATURES }
}

/// By a seed that passes without the bug.
fn assert_caught(options: Options, bug: Bug, check: Check) {
    assert_caught_from(0, options, bug, check);
}

/// For a bug that few seeds catch, `first` is near one that has.
fn assert_caught_from(first: u64, options: Options, bug: Bug, check: Check) {
    let planted = Options { bug: Some(bug), ..options };
    let seed =
        (first..first + 1000).find(|&seed| run(seed, planted).violations.contains_key(&check));
    let clean = run(seed.expect("no seed caught it"), options);
    assert!(clean.violations.is_empty(), "{clean}");
}
