//! Starting a player's commands.

use std::sync::{Arc, OnceLock};

use futures_util::{FutureExt, TryFutureExt};
use tidings_proto::{
    Error, Invoke, Invoked, Json, Posted, client_frame::Command, invoke, invoked,
    server_frame::Body,
};
use tidings_proxy::{Player, Started};
use tokio::sync::{Mutex, RwLock};

use super::Bearer;
use crate::{calls::AnyCall, keys::Action};

/// What a connection's commands share. Most connections send none, so it is made on first use.
#[derive(Default)]
pub(super) struct Shared(OnceLock<Arc<Common>>);

#[derive(Default)]
struct Common {
    /// Held by a command that is `in_order`.
    turn: Arc<Mutex<()>>,
    post_order: Arc<RwLock<()>>,
}

impl Bearer {
    pub(super) fn begin(&self, command: Command) -> Result<Started, Error> {
        let calls = &self.api.features.calls;
        let unknown = || Error::invalid("this server does not offer that command");
        match command {
            Command::Read(request) => {
                self.check_read(&request.topic)?;
                let api = self.api.clone();
                let reply = async move { api.read(request).await.map(Body::Page) };
                Ok(Started { reply: reply.boxed(), is_read: true })
            }
            Command::Post(post) => {
                let posted = self.post(post, self.common().post_order.clone())?;
                let reply = posted.map_ok(|()| Body::Posted(Posted {}));
                Ok(Started { reply: reply.boxed(), is_read: false })
            }
            Command::Transact(transact) => {
                let result = self.transact(transact, self.common().post_order.clone())?;
                Ok(Started { reply: result.map_ok(Body::Transacted).boxed(), is_read: false })
            }
            Command::Invoke(Invoke { name, request }) => {
                let call = calls.on_socket(&name).ok_or_else(|| unknown().at("name: "))?;
                let request =
                    request.unwrap_or_else(|| invoke::Request::Json(Json { text: "{}".into() }));
                self.call(call, request, |reply| Body::Invoked(Invoked { reply: Some(reply) }))
            }
            command => {
                let (call, fields, request) = calls.in_frame(&command).ok_or_else(unknown)?;
                self.call(call, request, move |reply| fields.body_of(reply))
            }
        }
    }

    fn call(
        &self,
        call: &Arc<dyn AnyCall>,
        request: invoke::Request,
        body_of: impl FnOnce(invoked::Reply) -> Body + Send + 'static,
    ) -> Result<Started, Error> {
        let declaration = call.declaration();
        let is_read = declaration.action == Action::Read;
        let claims = Arc::new(self.connection.claims());
        let check_read = |topic: &str| self.check_read(topic);
        let work = call.clone().socket(self.api.clone(), claims, &check_read, request)?;
        if !declaration.options.in_order {
            return Ok(Started { reply: work.map_ok(body_of).boxed(), is_read });
        }
        let turn = self.common().turn.clone();
        let reply = async move {
            let turn = turn.lock_owned().await;
            // In a task, so that a command of several steps is finished even if the player hangs up.
            let task = tokio::spawn(work.inspect(|_| drop(turn)));
            let reply = task.await.map_err(|_| Error::unavailable("the command was broken off"))?;
            reply.map(body_of)
        };
        Ok(Started { reply: reply.boxed(), is_read })
    }

    fn common(&self) -> Arc<Common> {
        self.shared.0.get_or_init(Arc::default).clone()
    }
}
