//! Takes a connection from its arrival, as a stranger, to its session.

use std::{
    future::poll_fn,
    net::IpAddr,
    sync::Arc,
    task::{Poll, ready},
};

use bytes::Bytes;
use tidings_metrics::Charge;
use tidings_proto::{Code, Error};
use tokio::time::timeout;

use super::{CONNECT_BYTES, End, Transport, ending::close, intake::Intake};
use crate::{
    Proxy,
    connections::stopping,
    decode::Unreadable,
    frame::Format,
    outbox::Outbox,
    session::{Session, SignedIn},
};

pub(crate) struct Arrival {
    pub from: IpAddr,
    /// What it will take while it is idle, once it has signed in.
    pub seat_bytes: usize,
    /// Among the strangers.
    pub charge: Charge,
}

/// `None` if the connection has been closed.
pub(super) async fn open<T: Transport>(
    proxy: &Arc<Proxy>,
    transport: &mut T,
    arrival: Arrival,
) -> Option<Session> {
    let queue_bytes = proxy.settings.client_queue_bytes;
    let stranger = arrival.charge.holder().clone();
    let mut buffer = stranger.charge(0);
    let first = stranger.unless_evicted(first_frame(proxy, transport, &mut buffer)).await;
    let first = first.unwrap_or(Err(End::Evicted));
    let format = first.as_ref().map_or(T::FORMAT, |(_, format)| *format);
    let signed_in = first.and_then(|(frame, _)| {
        SignedIn::new(proxy, &frame, format, arrival.from, arrival.seat_bytes).map_err(refusal)
    });
    let signed_in = match signed_in {
        Ok(signed_in) => signed_in,
        Err(end) => {
            close(transport, &Outbox::new(stranger, format, queue_bytes), end).await;
            return None;
        }
    };
    transport.sign_in();
    drop((arrival, buffer, stranger));

    let outbox = Outbox::new(proxy.connections.clients.holder(), format, queue_bytes);
    match signed_in.admit(proxy.clone(), outbox.clone()).await {
        Ok(session) => Some(session),
        Err(unreadable) => {
            close(transport, &outbox, refusal(unreadable)).await;
            None
        }
    }
}

async fn first_frame(
    proxy: &Proxy,
    transport: &mut impl Transport,
    buffer: &mut Charge,
) -> Result<(Bytes, Format), End> {
    let mut intake = Intake::default();
    let patience = proxy.settings.connect_timeout;
    let first = poll_fn(|cx| {
        let turns = &proxy.connections.entrance.input_turns;
        let slice = ready!(intake.poll_slice(cx, turns, buffer.holder().number()));
        while let Poll::Ready(message) = transport.poll_receive(cx) {
            if let Some(first) = message.transpose() {
                return Poll::Ready(first);
            } else if !intake.may_go_on(&slice) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        intake.run_dry(transport.input(), patience);
        let bytes = transport.input().bytes;
        if bytes > 4 * CONNECT_BYTES {
            let message = format!("the first frame may have {CONNECT_BYTES} bytes");
            return Poll::Ready(Err(Error::limit(message).into()));
        }
        buffer.resize(bytes);
        Poll::Pending
    });
    match proxy.connections.draining.run_until_cancelled(timeout(patience, first)).await {
        Some(Ok(first)) => first,
        Some(Err(_)) => {
            let message = format!("no connect frame came within {patience:?}");
            Err(Error::new(Code::Unauthenticated, message).into())
        }
        None => Err(stopping().into()),
    }
}

fn refusal(Unreadable { id, error }: Unreadable) -> End {
    End::Refused(id, error)
}
