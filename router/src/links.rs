//! The ways that a link reaches a router: a socket, or a pipe within its process.

use std::{io, sync::Arc};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join};
use tidings_link::{
    Connection, Dialer, accept, pipe,
    wire::{self, Secret, Socket},
};
use tidings_proto::link::{FromRouter, ToRouter};
use tokio::net::TcpListener;

use crate::Router;

/// Reaches one router directly, and the others as `remote` does.
pub struct LocalDialer<D> {
    pub router: Arc<Router>,
    pub remote: D,
}

impl Router {
    /// Accepts links until the router stops.
    pub async fn listen(self: &Arc<Self>, listener: TcpListener, secret: &Secret) {
        while let Some(socket) = self.stopped.run_until_cancelled(accept(&listener)).await {
            self.accept(socket, secret.clone());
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
