use futures_util::{FutureExt, future::join_all};
use tidings_proto::link::{Delivery, FromRouter, ToRouter, from_router::Body};

use super::*;

const MIB: usize = 1 << 20;

type Ends = (Pipe<FromRouter, ToRouter>, Pipe<ToRouter, FromRouter>);

#[tokio::test]
async fn overflow_closes_the_pipe_and_leaves_no_hole() {
    let (near, mut far) = pooled(10_000, &Arc::default());
    near.sender.send(reply(1, 100));
    assert_eq!(ids(&mut far).await, [1]);
    (2..100).for_each(|id| near.sender.send(reply(id, 1000)));
    assert!(far.sender.is_closed());
    assert!(!far.receiver.receive(&mut Vec::new()).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn senders_that_are_ready_together_share_a_batch() {
    let (near, mut far) = pooled(MIB, &Arc::default());
    let sender = near.sender.clone();
    let receiving = tokio::spawn(async move {
        for id in 0..10 {
            let sender = sender.clone();
            tokio::spawn(async move { sender.send(reply(id, 1)) });
        }
        ids(&mut far).await.len()
    });
    assert_eq!(receiving.await.unwrap(), 10);
}

#[tokio::test]
async fn a_burst_of_replies_larger_than_the_queue_never_overflows_it() {
    let (near, mut far) = pooled(4 * MIB, &Arc::default());
    let sizes = [5 * MIB, 3 * MIB, 200 << 10, 100].repeat(25);
    let send = async |(id, &bytes)| {
        near.sender.send_when_room(reply(id, bytes)).await;
        near.sender.send(reply(0, 100));
    };
    let receive = async {
        let mut count = 0;
        while count < 2 * sizes.len() {
            count += ids(&mut far).await.len();
        }
    };
    tokio::join!(join_all((1..).zip(&sizes).map(send)), receive);
    assert!(!near.sender.is_closed());
}

#[tokio::test]
async fn a_small_reply_does_not_wait_for_large_ones() {
    let (near, mut far) = pooled(32 * MIB, &Arc::default());
    near.sender.send_when_room(reply(1, 2 * MIB)).await;
    let mut large = Box::pin(near.sender.send_when_room(reply(2, 2 * MIB)));
    assert!((&mut large).now_or_never().is_none());
    near.sender.send_when_room(reply(3, 100)).now_or_never().unwrap();

    assert_eq!(ids(&mut far).await, [1, 3]);
    large.await;
    assert_eq!(ids(&mut far).await, [2]);
}

#[tokio::test]
async fn large_replies_on_all_links_share_one_room() {
    let pool = Arc::default();
    let [stalled, other] = [(); 2].map(|()| pooled(4 * MIB, &pool));
    stalled.0.sender.send_when_room(reply(1, 2 * MIB)).await;
    let mut waiting = Box::pin(other.0.sender.send_when_room(reply(2, MIB)));
    assert!((&mut waiting).now_or_never().is_none());
    drop(stalled);
    waiting.now_or_never().unwrap();
}

#[test]
fn the_heaviest_link_of_a_full_pool_is_reset_and_not_the_sender() {
    let pool = Arc::default();
    let links = [(); 4].map(|()| pooled(MIB, &pool));
    for ((near, _), tenths) in links.iter().zip([6, 9, 4, 2]) {
        near.sender.send(reply(0, tenths * MIB / 10));
    }
    assert_eq!(
        links.each_ref().map(|(near, _)| near.sender.is_closed()),
        [false, true, false, false]
    );
    drop(links);
    assert_eq!(pool.bytes(), 0);
}

#[test]
fn a_payload_that_goes_to_many_links_is_charged_once() {
    let pool = Arc::<Pool>::default();
    let links = [(); 20].map(|()| pooled(MIB, &pool));
    let post = pool.share(vec![0; MIB / 2].into());
    let body = Some(Body::Delivery(Delivery { post, ..Delivery::default() }));
    for (near, _) in &links {
        near.sender.send_shared(FromRouter { id: 0, body: body.clone() }, MIB / 2);
    }
    assert!(links.iter().all(|(near, _)| !near.sender.is_closed()));
    assert!((MIB / 2..MIB).contains(&pool.bytes()));
    drop((links, body));
    assert_eq!(pool.bytes(), 0);
}

fn pooled(limit_bytes: usize, pool: &Arc<Pool>) -> Ends {
    let ends: Ends = pair(limit_bytes);
    ends.0.sender.join(pool);
    ends
}

fn reply(id: u64, bytes: usize) -> FromRouter {
    let delivery = Delivery { post: vec![0; bytes].into(), ..Delivery::default() };
    FromRouter { id, body: Some(Body::Delivery(delivery)) }
}

async fn ids(end: &mut Pipe<ToRouter, FromRouter>) -> Vec<u64> {
    let mut batch = Vec::new();
    assert!(end.receiver.receive(&mut batch).await, "the pipe has closed");
    batch.iter().map(|message| message.id).collect()
}
