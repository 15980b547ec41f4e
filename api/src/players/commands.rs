//! Starting a player's commands.

use std::sync::{Arc, OnceLock};

use futures_util::{FutureExt, future::BoxFuture};
use tidings_proto::{
    Error, Event, Outcome, Posted, Scope, client_frame::Command, namespace, server_frame::Body,
};
use tidings_proxy::Player;
use tokio::sync::Mutex;

use super::Bearer;
use crate::{
    Api, boards,
    groups::Kind,
    presence::Allowance,
    social::{Sender, topic},
    tokens::grants,
};

type Reply = BoxFuture<'static, Result<Body, Error>>;

/// What a connection's commands share. Most connections send none, so it is made on first use.
#[derive(Default)]
pub(super) struct Shared(OnceLock<Arc<Common>>);

#[derive(Default)]
struct Common {
    /// Social commands take effect one at a time, in the order sent.
    turn: Arc<Mutex<()>>,
    own_data: Allowance,
}

impl Bearer {
    pub(super) fn begin(&self, command: Command) -> Result<Reply, Error> {
        let api = self.api.clone();
        Ok(match command {
            Command::Read(request) => {
                self.check_read(&request.topic)?;
                async move { api.read(request).await.map(Body::Page) }.boxed()
            }
            Command::Post(post) => self.post(post.events)?,
            Command::Increment(request) => {
                let player = self.id().to_owned();
                async move {
                    api.add_all(request.increments, Some(&player)).await.map(Body::Incremented)
                }
                .boxed()
            }
            Command::ReadBoard(request) => {
                self.check_read(&[boards::PREFIX, &request.board].concat())?;
                async move { api.read_board(request, true).await.map(Body::Ranking) }.boxed()
            }
            command => self.socialise(command)?,
        })
    }

    fn post(&self, mut events: Vec<Event>) -> Result<Reply, Error> {
        for (index, event) in events.iter_mut().enumerate() {
            self.admit(event).map_err(|error| error.at(format_args!("events[{index}].")))?;
        }
        // Stamped here and now, so that a player's posts win in the order sent.
        let posts: Vec<_> = self.api.prepare(events)?.collect();
        let own = Some(topic("player", self.id())).filter(|own| !grants(&self.claims.write, own));
        let (api, common) = (self.api.clone(), self.common());
        Ok(async move {
            if let Some(post) = posts.iter().find(|post| Some(&post.topic) == own.as_ref()) {
                common.own_data.spend(&api, post).await?;
            }
            api.routers.post(posts).await.map(|()| Body::Posted(Posted {}))
        }
        .boxed())
    }

    /// A device's clock is not trusted with either time.
    fn admit(&self, event: &mut Event) -> Result<(), Error> {
        let access = self.api.namespaces.of(&event.topic).write;
        self.check("write", access, &event.topic, grants(&self.claims.write, &event.topic))?;
        let covers_status = event.key == "status" || event.scope() == Scope::Topic;
        if covers_status && namespace(&event.topic) == "player" {
            return Err(Error::denied("key: only the server writes `status`"));
        } else if event.expires_at.is_some() {
            return Err(Error::invalid("expiresAt: only backends may set it; use ttl"));
        }
        event.ts = None;
        Ok(())
    }

    fn socialise(&self, command: Command) -> Result<Reply, Error> {
        let (api, turn) = (self.api.clone(), self.common().turn.clone());
        api.social.commands.take(self.id().into(), api.stamper.now())?;
        let sender = Sender::Player {
            id: self.id().into(),
            game: self.claims.game().into(),
            device: self.claims.device.clone().unwrap_or_default(),
            issued_at: self.claims.issued_at(),
        };
        Ok(async move {
            let turn = turn.lock_owned().await;
            // In a task, so that hanging up does not leave its chores to wait for a claim.
            let work = tokio::spawn(async move { (api.obey(&sender, command).await, turn).0 });
            let done = work.await.map_err(|_| Error::unavailable("the command was broken off"))?;
            done.map(Body::Done)
        }
        .boxed())
    }

    fn common(&self) -> Arc<Common> {
        self.shared.0.get_or_init(Arc::default).clone()
    }
}

impl Api {
    async fn obey(&self, sender: &Sender, command: Command) -> Result<Outcome, Error> {
        match command {
            Command::Account(command) => self.manage_account(sender, command).await,
            Command::Friend(command) => self.befriend(sender, command).await,
            Command::Team(command) => self.manage_group(sender, Kind::Team, command).await,
            Command::Room(command) => self.manage_group(sender, Kind::Room, command).await,
            Command::Chat(command) => self.converse(sender, command).await,
            Command::Dismiss(command) => self.clear_notices(sender, command).await,
            _ => Err(Error::invalid("this server does not offer that command")),
        }
    }
}
