//! The WebTransport transport: one stream of frames each way, with large snapshots set aside.

mod asides;
mod port;
mod runtime;
mod window;

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::BufMut;
use hyper::StatusCode;
use tidings_proto::Error;
use tokio::{io::AsyncWriteExt, time::timeout};
use web_transport_quinn::{RecvStream, Request, SendStream, quinn};

pub(crate) use self::port::Offer;
pub use self::port::WebTransportPort;
use self::{asides::Asides, window::Window};
use crate::{
    Proxy,
    connection::{self, Activity, Arrival, Inlet, Input, Outlet, Received, Transport},
    origins,
    outbox::{Next, Outbox},
    port::take_turn_after_light_work,
};

const PATH: &str = "/v1/wt";

const PREFIX_BYTES: usize = 4;

/// HTTP/3's code for a close that is no fault of the protocol.
const NO_ERROR: quinn::VarInt = quinn::VarInt::from_u32(0x100);

/// What a connection takes while it is idle.
const SEAT_BYTES: usize = 64 << 10;

struct WebTransport {
    /// First, so that dropping the rest does not end a stream as though it were whole.
    closer: Closer,
    inlet: Inlet<RecvStream>,
    outlet: Outlet<SendStream>,
    asides: Asides,
    window: Window,
}

/// The library has a task that would keep a dropped connection open.
struct Closer(quinn::Connection);

async fn greet(proxy: Arc<Proxy>, incoming: quinn::Incoming) {
    let holder = proxy.connections.entrance.strangers.holder();
    let usual_bytes = SEAT_BYTES + port::STRANGER_RECEIVE_BYTES as usize;
    holder.set_usual_bytes(usual_bytes);
    let arrival = Box::new(Arrival {
        from: incoming.remote_address().ip(),
        seat_bytes: SEAT_BYTES,
        charge: holder.charge(usual_bytes),
    });
    let opening = timeout(proxy.settings.connect_timeout, open(&proxy, incoming, holder.number()));
    let opening = holder.unless_evicted(opening);
    let opened = proxy.connections.draining.run_until_cancelled(opening).await;
    if let Some(Some(Ok(Some(transport)))) = opened {
        let tasks = proxy.connections.tasks.clone();
        tasks.spawn(connection::serve(proxy.clone(), transport, arrival));
    }
}

async fn open(proxy: &Proxy, incoming: quinn::Incoming, taker: u64) -> Option<WebTransport> {
    // Accepting exchanges keys and signs.
    let turns = proxy.connections.entrance.input_turns.clone();
    let turn = take_turn_after_light_work(turns, taker).await;
    let connecting = incoming.accept().ok()?;
    drop(turn);
    let closer = Closer(connecting.await.ok()?);
    let request = Request::accept(closer.0.clone()).await.ok()?;
    if let Err(error) = admit(proxy, &request) {
        request.reject(StatusCode::from_u16(error.http_status()).ok()?).await.ok()?;
        closer.0.closed().await;
        return None;
    }
    let session = request.ok().await.ok()?;
    let (output, input) = session.accept_bi().await.ok()?;
    Some(WebTransport {
        closer,
        inlet: Inlet::new(input, PREFIX_BYTES, proxy.limits.post_bytes),
        outlet: Outlet::new(output),
        asides: Asides::new(session),
        window: Window::default(),
    })
}

fn admit(proxy: &Proxy, request: &Request) -> Result<(), Error> {
    origins::check(&proxy.settings.origins, &request.headers, request.url.host_str())?;
    if request.url.path() != PATH {
        return Err(Error::not_found("this port has no such path"));
    }
    proxy.connections.check_room(SEAT_BYTES)
}

impl Transport for WebTransport {
    /// The window is charged instead.
    const OUTPUT_BACKLOG_BYTES: usize = 0;

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Received> {
        self.inlet.poll_receive(cx)
    }

    fn input(&self) -> Input {
        self.inlet.input()
    }

    fn sign_in(&mut self) {
        self.closer.0.set_receive_window(port::RECEIVE_BYTES.into());
        self.inlet.lift_allowance();
    }

    fn poll_send(&mut self, outbox: &Outbox, cx: &mut Context<'_>) -> Poll<io::Result<Next>> {
        let header = |batch: &mut Vec<u8>, length| batch.put_uint(length as u64, PREFIX_BYTES);
        if self.asides.is_overdue() {
            self.asides.advance(cx);
        }
        let next = self.outlet.poll_send(outbox, cx, header, |frame| self.asides.divert(frame));
        // Last, so that they get only the room that the main stream leaves.
        if !matches!(next, Poll::Ready(Ok(Next::TakeMore | Next::CatchUp(_)))) {
            self.asides.advance(cx);
        }
        if let Some(bytes) = self.asides.take_new_size() {
            outbox.set_aside_bytes(bytes);
        }
        match next {
            Poll::Ready(Ok(Next::Wait)) if self.asides.is_empty() => {
                self.window.narrow(&self.closer.0, &mut self.outlet.socket, cx);
            }
            Poll::Ready(Ok(Next::Wait)) | Poll::Pending => {
                self.window.widen(&self.closer.0, &outbox.holder);
            }
            Poll::Ready(_) => {}
        }
        next
    }

    fn take_activity(&mut self) -> Activity {
        let stuck = self.outlet.take_activity().stuck | self.asides.take_stuck();
        // QUIC's own pings find a client that has vanished.
        Activity { heard: true, stuck }
    }

    async fn close(&mut self, _: Option<Error>) -> io::Result<()> {
        self.outlet.socket.shutdown().await?;
        // Closing the connection may discard what the client has not read, so it goes first.
        self.inlet.discard().await
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close(NO_ERROR, b"");
    }
}
