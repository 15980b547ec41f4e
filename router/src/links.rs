//! The ways that a link reaches a router: a socket, or a pipe within its process.

use std::{io, sync::Arc};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join};
use tidings_link::{
    Connection, Dialer, accept, pipe,
    wire::{self, Secret, Socket},
};
use tidings_proto::link::{FromRouter, ToRouter};
use tidings_tls::Tls;
use tokio::{net::TcpListener, time::timeout};

use crate::Router;

/// Reaches one router directly, and the others as `remote` does.
pub struct LocalDialer<D> {
    pub router: Arc<Router>,
    pub remote: D,
}

impl Router {
    /// Accepts links until the router stops.
    pub async fn listen(self: &Arc<Self>, listener: TcpListener, secret: &Secret, tls: &Tls) {
        while let Some(socket) = self.stopped.run_until_cancelled(accept(&listener)).await {
            let (router, secret, tls) = (self.clone(), secret.clone(), tls.clone());
            self.tasks.spawn(async move {
                match timeout(router.settings.link_timeout, tls.accept(socket)).await {
                    Ok(Ok(socket)) => router.accept(socket, secret),
                    Ok(Err(error)) => tracing::debug!("a link's TLS failed: {error}"),
                    Err(_) => tracing::debug!("a link did not start TLS in time"),
                }
            });
        }
    }

    pub fn accept(self: &Arc<Self>, socket: impl Socket, secret: Secret) {
        let router = self.clone();
        self.tasks.spawn(async move {
            let result = match wire::accept(socket, &secret, &router.settings).await {
                Ok(Connection { pipe, driver }) => join(router.serve(pipe), driver).await.1,
                Err(error) => Err(error),
            };
            // The other end knows who it is and logs the same fault, so a stranger cannot fill this log.
            if let Err(error) = result {
                tracing::debug!("a link ended: {error}");
            }
        });
    }
}

#[async_trait]
impl<D: Dialer> Dialer for LocalDialer<D> {
    async fn dial(&self, address: &str) -> io::Result<Connection<ToRouter, FromRouter>> {
        let router = &self.router;
        if address != router.me.address {
            return self.remote.dial(address).await;
        } else if router.stopped.is_cancelled() {
            return Err(io::Error::other("it has stopped"));
        }
        let (near, far) = pipe::pair(router.settings.link_queue_bytes);
        router.tasks.spawn(router.clone().serve(far));
        Ok(Connection { pipe: near, driver: std::future::ready(Ok(())).boxed() })
    }
}
