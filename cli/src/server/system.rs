//! What a server needs of the operating system.

use std::{io, net::SocketAddr};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, lookup_host},
    signal::unix::{SignalKind, signal},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// Connections that may wait to be accepted. The kernel lowers it to its own limit.
const BACKLOG: u32 = 65_535;

/// The first SIGTERM or SIGINT asks for a drain; a second ends the process at once.
pub fn cancel_on_signal(stopping: CancellationToken) -> Result<AbortOnDropHandle<()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, writes should fail as on a full disk, not end the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stopping.is_cancelled() {
                std::process::exit(1);
            }
            stopping.cancel();
        }
    })))
}

/// Each client takes a file descriptor, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

pub async fn resolve(address: &str) -> io::Result<SocketAddr> {
    Ok(lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?)
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("the system gives no random numbers")?;
    Ok(u64::from_le_bytes(bytes))
}
