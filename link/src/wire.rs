//! A pipe over a socket: proof of the shared secret, framing and heartbeats.

use std::{io, time::Duration};

use aws_lc_rs::{hmac, rand};
use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use prost::Message;
use tidings_proto::link::{FromRouter, ToRouter};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::{
    Connection, Settings,
    pipe::{self, Pipe, Receiver, Sender},
};

const GREETING: &[u8; 7] = b"tidings";

/// The oldest and the newest version of the link protocol that this release speaks. A release that
/// adds one keeps the one before, so that it links with its predecessor in a rolling upgrade.
const VERSIONS: Versions = [1, 1];

/// Far above any post or replica that the limits allow. A longer frame resets the link.
const FRAME_BYTES: usize = 1 << 30;

/// How much is read or written in one system call.
const CHUNK_BYTES: usize = 64 << 10;

type Versions = [u8; 2];
/// The versions, then a nonce.
type Offer = [u8; 18];
type Proof = [u8; 32];

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for S {}

/// What both ends of a link must know. It never crosses the wire.
#[derive(Clone)]
pub struct Secret(hmac::Key);

impl Secret {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// Equal for equal secrets, and no use for linking.
    pub fn check(&self) -> Vec<u8> {
        hmac::sign(&self.0, b"check").as_ref()[..8].to_vec()
    }

    /// A key of up to 32 bytes for another purpose, which tells nothing of the secret.
    pub fn derive<const N: usize>(&self, purpose: &str) -> [u8; N] {
        let tag = hmac::sign(&self.0, purpose.as_bytes());
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    fn prove(&self, claim: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, claim)
    }

    async fn expect_proof(&self, socket: &mut impl Socket, claim: &[u8]) -> io::Result<()> {
        let proof: Proof = read_array(socket).await?;
        hmac::verify(&self.0, claim, &proof).map_err(|_| {
            io::Error::other("the other end has a different link secret (by default, the API key)")
        })
    }
}

/// The dialling end.
pub async fn connect(
    mut socket: impl Socket,
    secret: &Secret,
    settings: &Settings,
) -> io::Result<Connection<ToRouter, FromRouter>> {
    let version = timeout(settings.link_timeout, greet(&mut socket, secret, VERSIONS)).await??;
    tracing::trace!(version, "the link's protocol is agreed");
    Ok(stretch(socket, settings))
}

/// The router's end.
pub async fn accept(
    mut socket: impl Socket,
    secret: &Secret,
    settings: &Settings,
) -> io::Result<Connection<FromRouter, ToRouter>> {
    timeout(settings.link_timeout, welcome(&mut socket, secret, VERSIONS)).await??;
    Ok(stretch(socket, settings))
}

/// Returns the version to speak. The proofs cover both offers, so nobody between can lower it.
async fn greet(socket: &mut impl Socket, secret: &Secret, versions: Versions) -> io::Result<u8> {
    if read_array(socket).await? != *GREETING {
        return Err(io::Error::other("this is not the link port of a router"));
    }
    let (theirs, ours) = (read_array(socket).await?, offer(versions)?);
    let proof = secret.prove(&claim("peer", theirs, ours));
    socket.write_all(&[&ours, proof.as_ref()].concat()).await?;
    socket.flush().await?;
    secret.expect_proof(socket, &claim("router", theirs, ours)).await?;
    agree(ours, theirs)
}

/// The router proves itself second, so that a stranger gets nothing to guess against.
async fn welcome(socket: &mut impl Socket, secret: &Secret, versions: Versions) -> io::Result<u8> {
    let ours = offer(versions)?;
    socket.write_all(&[&GREETING[..], &ours].concat()).await?;
    socket.flush().await?;
    let theirs = read_array(socket).await?;
    let verdict = secret.expect_proof(socket, &claim("peer", ours, theirs)).await;
    let proof = secret.prove(&claim("router", ours, theirs));
    // A wrong proof tells the other end why it is refused.
    socket
        .write_all(if verdict.is_ok() { proof.as_ref() } else { &[0; size_of::<Proof>()] })
        .await?;
    socket.flush().await?;
    verdict.and_then(|()| agree(ours, theirs))
}

fn agree([oldest, newest, ..]: Offer, [their_oldest, their_newest, ..]: Offer) -> io::Result<u8> {
    let version = newest.min(their_newest);
    if version < oldest.max(their_oldest) {
        return Err(io::Error::other(format!(
            "the other end speaks link versions {their_oldest} to {their_newest}, and this release \
             {oldest} to {newest}; upgrade one release at a time"
        )));
    }
    Ok(version)
}

fn stretch<Out, In>(socket: impl Socket, settings: &Settings) -> Connection<Out, In>
where
    Out: Message + 'static,
    In: Message + Default + 'static,
{
    let (pipe, Pipe { sender, receiver }) = pipe::pair(settings.link_queue_bytes);
    let silence = settings.link_timeout;
    let driver = async move {
        let (reader, writer) = tokio::io::split(socket);
        tokio::select! {
            biased;
            result = read_frames(reader, &sender, silence) => result,
            result = write_frames(writer, receiver, silence / 4) => result,
            // What was queued before the close gets a moment to leave.
            () = sender.closed().then(|()| tokio::time::sleep(silence)) => Ok(()),
        }
    };
    Connection { pipe, driver: driver.boxed() }
}

async fn read_frames<T: Message + Default>(
    mut socket: impl AsyncRead + Unpin,
    sender: &Sender<T>,
    silence: Duration,
) -> io::Result<()> {
    let mut codec = LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES).new_codec();
    let mut buffer = BytesMut::new();
    loop {
        if buffer.capacity() - buffer.len() < CHUNK_BYTES / 16 {
            buffer.reserve(CHUNK_BYTES);
        }
        let read = timeout(silence, socket.read_buf(&mut buffer)).await;
        if read.map_err(|_| io::Error::other("the other end fell silent"))?? == 0 {
            return Ok(());
        }
        while let Some(frame) = codec.decode(&mut buffer)? {
            // An empty frame is a heartbeat.
            if !frame.is_empty() {
                // Decoding from a slice copies, so that a kept message does not pin the buffer.
                sender.send_when_room(T::decode(&frame[..])?).await;
            }
        }
    }
}

async fn write_frames<T: Message>(
    mut socket: impl AsyncWrite + Unpin,
    mut receiver: Receiver<T>,
    heartbeat: Duration,
) -> io::Result<()> {
    let (mut batch, mut buffer) = (Vec::new(), Vec::new());
    loop {
        match timeout(heartbeat, receiver.receive(&mut batch)).await {
            Ok(true) => {}
            Ok(false) => return socket.shutdown().await,
            Err(_) => buffer.put_u32(0),
        }
        for message in batch.drain(..) {
            buffer.put_u32(message.encoded_len().try_into().map_err(io::Error::other)?);
            message.encode(&mut buffer)?;
            if buffer.len() >= CHUNK_BYTES {
                socket.write_all(&buffer).await?;
                buffer.clear();
            }
        }
        socket.write_all(&buffer).await?;
        socket.flush().await?;
        buffer.clear();
        buffer.shrink_to(2 * CHUNK_BYTES);
    }
}

fn claim(role: &str, routers: Offer, peers: Offer) -> Vec<u8> {
    [role.as_bytes(), &routers, &peers].concat()
}

fn offer(versions: Versions) -> io::Result<Offer> {
    let mut offer = Offer::default();
    rand::fill(&mut offer).map_err(io::Error::other)?;
    offer[..2].copy_from_slice(&versions);
    Ok(offer)
}

async fn read_array<const N: usize>(socket: &mut impl Socket) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    type Ends = (
        io::Result<Connection<ToRouter, FromRouter>>,
        io::Result<Connection<FromRouter, ToRouter>>,
    );

    async fn link(peers: &str, routers: &str) -> Ends {
        let ((near, far), settings) = (duplex(64), Settings::default());
        let (peers, routers) = (Secret::new(peers), Secret::new(routers));
        tokio::join!(connect(near, &peers, &settings), accept(far, &routers, &settings))
    }

    #[tokio::test]
    async fn different_secrets_do_not_link_and_both_ends_say_why() {
        let (peer, router) = link("one", "other").await;
        for error in [peer.err(), router.err()] {
            assert!(error.unwrap().to_string().contains("different link secret"));
        }
    }

    #[tokio::test]
    async fn releases_speak_the_newest_version_that_they_share() {
        let secret = Secret::new("same");
        let cases = [([1, 1], [1, 2], Some(1)), ([1, 3], [2, 4], Some(3)), ([1, 1], [2, 3], None)];
        for (a, b, expected) in cases.into_iter().flat_map(|(a, b, v)| [(a, b, v), (b, a, v)]) {
            let (mut near, mut far) = duplex(64);
            let ends = tokio::join!(greet(&mut near, &secret, a), welcome(&mut far, &secret, b));
            for end in <[_; 2]>::from(ends) {
                assert_eq!(end.as_ref().ok(), expected.as_ref());
                assert!(end.err().is_none_or(|error| error.to_string().contains("2 to 3")));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn heartbeats_keep_an_idle_link_open() {
        let (peer, router) = link("same", "same").await;
        let (peer, mut router) = (peer.unwrap(), router.unwrap());
        tokio::spawn(peer.driver);
        tokio::spawn(router.driver);
        tokio::time::advance(Duration::from_millis(1)).await;
        assert!(timeout(Duration::from_secs(60), peer.pipe.sender.closed()).await.is_err());

        peer.pipe.sender.send(ToRouter { id: 7, call: None });
        let mut batch = Vec::new();
        router.pipe.receiver.receive(&mut batch).await;
        assert_eq!(batch, [ToRouter { id: 7, call: None }]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_end_is_given_up() {
        let (peer, _frozen) = link("same", "same").await;
        let peer = peer.unwrap();
        assert!(peer.driver.await.unwrap_err().to_string().contains("silent"));
        assert!(peer.pipe.sender.is_closed());
    }
}
