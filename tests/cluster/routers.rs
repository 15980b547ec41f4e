//! Routers that die, freeze, restart, join and leave.

use rustix::process::Signal;
use tidings_client::{Code, Event, RouterState};

use crate::{
    harness::{Cluster, HASTY, Keyspace, Load, PATIENT, TOPICS, readiness, topic},
    support::{
        metrics::{metric, metric_reaches},
        subscriber::{FORMATS, Subscriber},
        token,
    },
};

const IDLE_TOPICS: usize = 1000;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn changing_one_router_at_a_time_fails_no_post_and_disturbs_no_client() {
    let mut cluster = Cluster::start(Keyspace::shared(), PATIENT).await;
    cluster.settled().await;
    let mut load = cluster.load().await;

    for owner in cluster.owners(&topic(0)) {
        kill_and_restart(&mut cluster, &mut load, owner).await;
    }
    load.during(each_role_has_counted(&cluster)).await;
    restart_under_an_empty_topic(&mut cluster, &mut load).await;
    add_and_remove(&mut cluster, &mut load).await;
    restart_all_in_turn(&mut cluster, &mut load).await;

    assert_eq!(load.failures(), []);
    load.assert_clients_undisturbed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_rolling_restart_reads_no_idle_topic_and_turns_none_stale() {
    let mut cluster = Cluster::start(Keyspace::shared(), PATIENT).await;
    cluster.settled().await;
    let mut load = cluster.load().await;
    let (idle, mut watcher) = load.during(watch_idle_topics(&cluster)).await;

    // A proxy that a busy machine holds up can miss a version of the list, and must then read.
    let mut costs = Vec::new();
    for attempt in 1..=3 {
        let reads = metric(&cluster.proxies[0], "refreshes_total").await;
        let notices = watcher.total(|counts| counts.stale);
        restart_all_in_turn(&mut cluster, &mut load).await;
        post_to_each(&cluster, &mut load, &idle, &mut watcher, attempt).await;

        let reads = metric(&cluster.proxies[0], "refreshes_total").await - reads;
        let notices = watcher.total(|counts| counts.stale) - notices;
        if notices == 0 && reads <= (IDLE_TOPICS / 20) as f64 {
            return assert_eq!(load.failures(), []);
        }
        costs.push((reads, notices));
        load.during(cluster.settled()).await;
    }
    panic!("the reads and stale notices of each rolling restart: {costs:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_router_that_is_killed_and_comes_back_has_few_idle_topics_read() {
    // Nobody can vouch for a router just after a busy machine has held up its witness.
    let mut costs = Vec::new();
    for _ in 0..3 {
        let mut cluster = Cluster::start(Keyspace::shared(), PATIENT).await;
        let mut load = cluster.load().await;
        load.during(cluster.settled()).await;
        let (idle, mut watcher) = load.during(watch_idle_topics(&cluster)).await;
        let reads = metric(&cluster.proxies[0], "refreshes_total").await;

        let [primary, _] = cluster.owners(&topic(0));
        kill_and_restart(&mut cluster, &mut load, primary).await;
        post_to_each(&cluster, &mut load, &idle, &mut watcher, 1).await;
        assert!(watcher.total(|counts| counts.fresh) > 0);
        assert_eq!(load.failures(), []);

        let reads = metric(&cluster.proxies[0], "refreshes_total").await - reads;
        if reads <= (IDLE_TOPICS / 20) as f64 {
            return;
        }
        costs.push(reads);
    }
    panic!("the reads after each kill: {costs:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn routers_that_stay_away_are_timed_out_and_nothing_is_lost() {
    let mut cluster = Cluster::start(Keyspace::shared(), HASTY).await;
    cluster.settled().await;
    let mut load = cluster.load().await;

    freeze(&cluster, &mut load).await;
    kill_both_owners(&mut cluster, &mut load).await;
    load.assert_clients_undisturbed();
}

async fn watch_idle_topics(cluster: &Cluster) -> (Vec<String>, Subscriber) {
    let idle = Vec::from_iter((0..IDLE_TOPICS).map(|number| format!("idle:{number}")));
    let (url, token) = (cluster.proxies[0].ws_url(), token("watcher", &["*"], &[]));
    let watcher = Subscriber::join(&url, FORMATS[0], &token, &idle).await;
    (idle, watcher)
}

/// Gives each topic its `nth` cell, once all are fresh.
async fn post_to_each(
    cluster: &Cluster,
    load: &mut Load,
    topics: &[String],
    watcher: &mut Subscriber,
    nth: usize,
) {
    load.verify().await;
    load.during(metric_reaches(&cluster.proxies[0], "stale_topics", 0.0)).await;
    let put = |topic| Event::put(topic, nth.to_string(), "f", "v");
    load.during(cluster.backend.post(topics.iter().map(put).collect())).await.unwrap();
    let has_all = |watcher: &Subscriber| {
        watcher.copies.values().all(|copy| copy.is_current() && copy.cells.len() == nth)
    };
    load.during(watcher.follow_until("each topic gets its post", has_all)).await;
}

async fn kill_and_restart(cluster: &mut Cluster, load: &mut Load, router: usize) {
    let fresh_notices = load.total(|counts| counts.fresh);
    cluster.routers[router].process.kill();
    turns_stale(load, &topic(0)).await;
    load.flows().await;
    assert!(metric(&cluster.proxies[0], "stale_topics").await > 0.0);
    metric_reaches(&cluster.api, "routers_linked", 2.0).await;

    load.during(cluster.routers[router].process.restart()).await;
    load.verify().await;
    assert!(load.total(|counts| counts.fresh) > fresh_notices);
}

async fn each_role_has_counted(cluster: &Cluster) {
    let spared = (0..3).find(|router| !cluster.owners(&topic(0)).contains(router)).unwrap();
    assert!(metric(&cluster.routers[spared].process, "posts_total").await > 0.0);
    assert!(metric(&cluster.api, "failovers_total").await > 0.0);
    assert!(metric(&cluster.proxies[0], "deliveries_total").await > 0.0);
    metric_reaches(&cluster.proxies[0], "stale_topics", 0.0).await;
}

async fn restart_under_an_empty_topic(cluster: &mut Cluster, load: &mut Load) {
    for subscriber in &mut load.subscribers {
        subscriber.subscribe("empty").await.unwrap();
    }
    let [primary, _] = cluster.owners("empty");
    cluster.routers[primary].process.kill();
    turns_stale(load, "empty").await;
    load.during(cluster.routers[primary].process.restart()).await;
    load.until_each("it is fresh", |subscriber| subscriber.copies["empty"].is_current()).await;

    cluster.backend.post(vec![Event::put("empty", "k", "f", "v")]).await.unwrap();
    load.until_each("the write comes", |subscriber| subscriber.copies["empty"].cells.len() == 1)
        .await;
    load.verify().await;
}

async fn add_and_remove(cluster: &mut Cluster, load: &mut Load) {
    let fourth = load.during(cluster.add_router()).await;
    assert!((0..TOPICS).any(|number| cluster.owners(&topic(number)).contains(&fourth)));
    load.verify().await;
    load.during(cluster.settled()).await;
    load.verify().await;

    let name = cluster.routers[fourth].name.clone();
    let list = load.during(cluster.administer(&["remove", &name])).await.unwrap();
    assert!(!list.contains(&name), "{list}");
    assert!(load.during(cluster.routers.remove(fourth).process.exit()).await.success());
    load.verify().await;
}

/// As an orchestrator would: on to the next as soon as one is ready.
async fn restart_all_in_turn(cluster: &mut Cluster, load: &mut Load) {
    for router in &mut cluster.routers {
        assert!(load.during(router.process.terminate()).await.success());
        load.during(router.process.restart()).await;
        assert_eq!(readiness(&router.process), Some(200));
    }
    load.verify().await;
}

/// First within its lease, then until it is off the list.
async fn freeze(cluster: &Cluster, load: &mut Load) {
    let [primary, _] = cluster.owners(&topic(0));
    for is_timed_out in [false, true] {
        cluster.routers[primary].process.signal(Signal::STOP);
        turns_stale(load, &topic(0)).await;
        load.flows().await;
        if is_timed_out {
            load.during(cluster.reaches(primary, None)).await;
            load.verify().await;
        }
        cluster.routers[primary].process.signal(Signal::CONT);
        load.during(cluster.reaches(primary, Some(RouterState::Active))).await;
        load.verify().await;
    }
}

async fn kill_both_owners(cluster: &mut Cluster, load: &mut Load) {
    let owners = cluster.owners(&topic(0));
    for owner in owners {
        cluster.routers[owner].process.kill();
    }
    turns_stale(load, &topic(0)).await;
    let error = load.failure(&topic(0)).await;
    assert_eq!(error.code(), Code::Unavailable);
    let names_owner = |owner: usize| error.message.contains(&cluster.routers[owner].name);
    assert!(owners.into_iter().all(names_owner), "{error}");

    // The third router takes over by itself.
    load.verify().await;
    for owner in owners {
        load.during(cluster.routers[owner].process.restart()).await;
    }
    load.verify().await;
}

async fn turns_stale(load: &mut Load, topic: &str) {
    load.until_each("the topic is stale", |subscriber| subscriber.copies[topic].is_stale).await;
}
