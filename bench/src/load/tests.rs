//! The generator against a relay that can be told to misbehave.

use std::{net::SocketAddr, thread};

use async_trait::async_trait;
use futures_util::SinkExt;
use tokio::{net::TcpListener, sync::broadcast};
use tokio_tungstenite::tungstenite::{Bytes, Message};

use super::*;
use crate::peer::{Heard, Listener, Poster, Speaker};

const POSTS: usize = 20;

/// What to send in place of a post, given its number.
type Fault = fn(&Plan, usize) -> Vec<Post>;

#[derive(Clone)]
struct Relay {
    address: SocketAddr,
    feed: broadcast::Sender<Bytes>,
    plan: Plan,
    fault: Fault,
}

#[tokio::test]
async fn only_decoded_deliveries_after_the_warm_up_count() {
    let faithful = run(PATIENT, |plan, n| vec![plan.post(n)]).await.unwrap();
    assert_eq!(faithful.latency.len(), 3 * 16);

    let merging = |plan: &Plan, n| if n == 5 { vec![] } else { vec![plan.post(n)] };
    let outcome = run(PATIENT, merging).await.unwrap();
    assert_eq!((outcome.latency.len(), outcome.merged), (3 * 15, 3));
    assert_eq!(outcome.share_within(PATIENT), 15.0 / 16.0);
}

#[tokio::test]
async fn a_post_is_in_flight_until_every_subscriber_has_it() {
    let faithful = run_at(Pace::InFlight(2), PATIENT, |plan, n| vec![plan.post(n)]).await;
    assert_eq!(faithful.unwrap().latency.len(), 3 * 16);

    let losing = |plan: &Plan, n| if n == 5 { vec![] } else { vec![plan.post(n)] };
    let stuck = run_at(Pace::InFlight(2), Duration::from_millis(300), losing).await;
    assert!(stuck.err().expect("it passed").to_string().contains("stalled"));
}

#[tokio::test]
async fn a_stall_is_charged_to_every_post_that_it_delays() {
    let stalling = |plan: &Plan, n| {
        thread::sleep(Duration::from_millis(if n == 4 { 200 } else { 0 }));
        vec![plan.post(n)]
    };
    assert!(run(PATIENT, stalling).await.unwrap().latency.min() > 150_000);
}

#[tokio::test]
async fn a_lost_last_value_fails_the_run() {
    let losing = |plan: &Plan, n| if n == POSTS - 1 { vec![] } else { vec![plan.post(n)] };
    let error = run(Duration::from_millis(300), losing).await.err().expect("it passed");
    assert!(error.to_string().contains("cells ended wrong"), "{error:#}");
}

#[tokio::test]
async fn a_wrong_delivery_fails_the_run() {
    let faults: [(&str, Fault); 4] = [
        ("delivered twice", |plan, n| vec![plan.post(n), plan.post(n)]),
        ("went back", |plan, n| vec![plan.post(if n == POSTS - 1 { 3 } else { n })]),
        ("never posted", |plan, n| vec![Post { key: "z".into(), ..plan.post(n) }]),
        ("never posted", |plan, n| {
            vec![Post { payload: plan.post(n).payload.to_lowercase(), ..plan.post(n) }]
        }),
    ];
    for (expected, fault) in faults {
        let error = run(PATIENT, fault).await.err().expect("it passed");
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}

#[test]
fn a_snapshot_may_repeat_a_key_but_not_lose_one() {
    let plan = Arc::new(plan(PATIENT));
    let mut ledger = Ledger::new(plan.clone());
    ledger.expect(1);
    let Post { topic, key, payload } = plan.post(0);
    ledger.value(0, &topic, &key, payload.as_bytes()).unwrap();
    ledger.snapshot(0, &topic, &[(&key, payload.as_bytes())]).unwrap();
    assert!(ledger.snapshot(0, &topic, &[]).is_err());
}

const PATIENT: Duration = Duration::from_secs(60);

/// Every connection follows every topic, so the relay need not route.
fn plan(patience: Duration) -> Plan {
    Plan { patience, ..Plan::even(2, 3, 2) }
}

async fn run(patience: Duration, fault: Fault) -> Result<Outcome> {
    run_at(Pace::Rate { per_second: 1000, burst: 1 }, patience, fault).await
}

async fn run_at(pace: Pace, patience: Duration, fault: Fault) -> Result<Outcome> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, feed) = (listener.local_addr()?, broadcast::Sender::new(2 * POSTS));
    let relay = Relay { address, feed, plan: plan(patience), fault };
    let feed = relay.feed.clone();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let mut feed = feed.subscribe();
            tokio::spawn(async move {
                let mut socket = tokio_tungstenite::accept_async(tcp).await?;
                socket.send(Message::binary("ready")).await?;
                while let Ok(message) = feed.recv().await {
                    socket.send(Message::Binary(message)).await?;
                }
                anyhow::Ok(())
            });
        }
    });
    let stage = Stage { posts: POSTS, warm_up_posts: 4, pace };
    Load::subscribed(&relay, &relay.plan).await?.post(&relay, stage).await
}

#[async_trait]
impl Peer for Relay {
    fn pid(&self) -> u32 {
        std::process::id()
    }

    fn websocket_url(&self) -> String {
        format!("ws://{}", self.address)
    }

    fn speaker(&self, _: usize, _: Vec<String>) -> Result<Box<dyn Speaker>> {
        Ok(Box::new(self.clone()))
    }

    async fn poster(&self) -> Result<Box<dyn Poster>> {
        Ok(Box::new(self.clone()))
    }
}

impl Speaker for Relay {
    fn hello(&mut self) -> Vec<Bytes> {
        Vec::new()
    }

    fn decode(&mut self, message: Bytes, heard: Listener) -> Result<()> {
        heard(match str::from_utf8(&message)?.split('/').collect::<Vec<_>>()[..] {
            [topic, key, payload] => Heard::Value { topic, key, payload: payload.as_bytes() },
            _ => Heard::Ready,
        })
    }
}

#[async_trait]
impl Poster for Relay {
    async fn send(&mut self, posts: Vec<Post>) -> Result<()> {
        for post in posts {
            let number = Post::number_in(post.payload.as_bytes())?;
            for Post { topic, key, payload } in (self.fault)(&self.plan, number) {
                self.feed.send(format!("{topic}/{key}/{payload}").into())?;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
