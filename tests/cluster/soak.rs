//! Half an hour of posts, expiring cells, connection churn and random kills.
//!
//! A kill resets a process's memory, so there is none in the middle half of the run, and that is
//! when memory and descriptors must stay level. Disk use must stay level throughout.

use std::{fs, path::Path, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use tidings_client::{Backend, Cell, Client, ClientOptions, Event, Publisher};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::{
    harness::{Cluster, Keyspace, PATIENT},
    support::{Server, players::*, token, until},
};

const MINUTES: usize = 30;
const CALM: std::ops::Range<usize> = 8..23;

const TOPICS: usize = 20;
const PLAYERS: usize = 100;

/// Short, so that markers are purged many times over.
const CONFIG: &str = "marker_retention = '2m'";

#[tokio::test]
#[ignore = "takes half an hour"]
async fn soak_one_server() {
    let mut server = Server::with_config(CONFIG).await;
    let (backend, urls) = (server.backend(), vec![server.ws_url()]);
    soak(backend, urls, &mut [&mut server], 25).await;
}

#[tokio::test]
#[ignore = "takes half an hour"]
async fn soak_a_cluster() {
    let mut cluster = Cluster::start(Keyspace::shared(), &format!("{CONFIG}\n{PATIENT}")).await;
    let urls = cluster.proxies.iter().map(Server::ws_url).collect();
    let routers = cluster.routers.iter_mut().map(|router| &mut router.process);
    let mut servers = Vec::from_iter(routers.chain(&mut cluster.proxies).chain([&mut cluster.api]));
    soak(cluster.backend.clone(), urls, &mut servers, 5).await;
}

/// `posts` are made ten times a second.
async fn soak(backend: Backend, urls: Vec<String>, servers: &mut [&mut Server], posts: usize) {
    let mut rng = Rng::with_seed(1);
    let topics = Vec::from_iter((0..TOPICS).map(|number| format!("match:{number}")));
    let ids = Vec::from_iter((0..PLAYERS).map(|number| format!("p{number}")));
    let ring = Vec::from_iter((0..PLAYERS).map(|n| (&*ids[n], &*ids[(n + 1) % PLAYERS])));
    befriend(&backend, &ring).await.unwrap();
    let join = async |number: usize| {
        let (url, token) = (&urls[number % urls.len()], token(&ids[number], &["match:*"], &[]));
        let (client, _) = Client::connect_with(url, token, ClientOptions::default()).unwrap();
        client.subscribe(&topics[number % TOPICS]).await.unwrap();
        client
    };
    let mut clients = join_all((0..PLAYERS).map(join)).await;
    let (publisher, mut samples, mut kills) = (Publisher::new(backend.clone()), Vec::new(), 0);

    for minute in 0..MINUTES {
        let (end, mut ticks) =
            (Instant::now() + Duration::from_secs(55), interval(Duration::from_millis(100)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (victim, delay) = (rng.usize(..servers.len()), Duration::from_secs(rng.u64(..40)));
        let kill = async {
            if !CALM.contains(&minute) {
                sleep(delay).await;
                servers[victim].restart().await;
                kills += 1;
            }
        };
        let load = async {
            let mut receipts = Vec::new();
            while ticks.tick().await < end {
                for _ in 0..posts {
                    receipts.push(publisher.enqueue(vec![event(&topics, &mut rng)]).await.unwrap());
                }
                // The first half never leave, so their copies have seen everything.
                let number = rng.usize(PLAYERS / 2..PLAYERS);
                clients[number] = join(number).await;
            }
            for receipt in receipts {
                receipt.await.unwrap();
            }
        };
        tokio::join!(kill, load);

        for (number, client) in clients.iter().enumerate() {
            let (topic, friend) =
                (&topics[number % TOPICS], format!("player:{}", ids[(number + 1) % PLAYERS]));
            until(&format!("{} is exact in minute {minute}", ids[number]), async || {
                let stored = backend.read(page(topic)).await.ok()?.cells;
                let held = Vec::<Cell>::from_iter(client.topic(topic)?.cells().cloned());
                let is_online = client.topic(&friend)?.value("status", "online") == Some("true");
                (held == stored && is_online).then_some(())
            })
            .await;
        }
        let usage = servers.iter().map(|server| usage(server));
        let sample = usage.fold([0; 3], |sum, one| [0, 1, 2].map(|index| sum[index] + one[index]));
        println!(
            "{} servers, minute {minute}, {kills} kills: [MiB, descriptors, disk MiB] = {sample:?}",
            servers.len()
        );
        samples.push(sample);
    }

    let peak = |minutes: std::ops::Range<usize>, index: usize| {
        samples[minutes].iter().map(|sample| sample[index]).max().unwrap()
    };
    // A merge under way doubles the disk for a moment, so only what lasts counts as its growth.
    let lasting_disk = samples[MINUTES - 3..].iter().map(|sample| sample[2]).min().unwrap();
    let late = [peak(CALM.end - 5..CALM.end, 0), peak(CALM.end - 5..CALM.end, 1), lasting_disk];
    for (index, name) in ["memory", "descriptors", "disk"].into_iter().enumerate() {
        let (early, late) = (peak(CALM.start..CALM.end - 5, index), late[index]);
        assert!(late <= early + early / 5, "{name} grew from {early} to {late}");
    }
}

fn event(topics: &[String], rng: &mut Rng) -> Event {
    let (topic, value) =
        (&topics[rng.usize(..TOPICS)], String::from_iter((0..1000).map(|_| rng.alphanumeric())));
    let key = format!("unit-{}", rng.u8(..20));
    match rng.u8(..10) {
        0 => Event::delete_key(topic, key),
        1..5 => Event::put(topic, key, "state", value),
        _ => Event::put(topic, format!("spark-{}", rng.u64(..)), "state", value)
            .with_ttl(Duration::from_millis(rng.u64(500..4000))),
    }
}

/// Resident MiB, open descriptors, and MiB on disk.
fn usage(server: &Server) -> [u64; 3] {
    let process = Path::new("/proc").join(server.pid().to_string());
    let pages = fs::read_to_string(process.join("statm")).unwrap();
    let pages: u64 = pages.split(' ').nth(1).unwrap().parse().unwrap();
    let du = std::process::Command::new("du").arg("-sm").arg(server.path("tidings-data")).output();
    let disk = String::from_utf8(du.unwrap().stdout).unwrap();
    [
        (pages * rustix::param::page_size() as u64) >> 20,
        fs::read_dir(process.join("fd")).unwrap().count() as u64,
        disk.split('\t').next().and_then(|size| size.parse().ok()).unwrap_or(0),
    ]
}
