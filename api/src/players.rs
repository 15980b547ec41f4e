//! What a player may read and do.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tidings_proto::{
    Code, Error, Event, Micros, Posted, check_name, client_frame::Command, server_frame::Body,
};
use tidings_proxy::{Player, Rules};

use crate::{Access, Api, Claims, Tokens, boards, tokens::grants};

pub struct PlayerRules {
    pub api: Arc<Api>,
    pub tokens: Tokens,
}

struct Bearer {
    api: Arc<Api>,
    claims: Claims,
}

impl Rules for PlayerRules {
    fn authenticate(&self, token: &str) -> Result<Box<dyn Player>, Error> {
        let claims = self.tokens.verify(token, self.api.stamper.now())?;
        Ok(Box::new(Bearer { api: self.api.clone(), claims }))
    }

    fn window(&self, topic: &str) -> Option<usize> {
        self.api.namespaces.window(topic)
    }
}

impl Player for Bearer {
    fn id(&self) -> &str {
        &self.claims.sub
    }

    fn expires_at(&self) -> Micros {
        self.claims.expires_at()
    }

    fn check_read(&self, topic: &str) -> Result<(), Error> {
        self.check("read", self.api.namespaces.of(topic).read, &self.claims.read, topic)
    }

    fn start(&self, command: Command) -> Result<BoxFuture<'static, Result<Body, Error>>, Error> {
        let api = self.api.clone();
        Ok(match command {
            Command::Read(request) => {
                self.check_read(&request.topic)?;
                async move { api.read(request).await.map(Body::Page) }.boxed()
            }
            Command::Post(mut post) => {
                for (index, event) in post.events.iter_mut().enumerate() {
                    self.admit(event)
                        .map_err(|error| error.at(format_args!("events[{index}].")))?;
                }
                // Stamped here and now, so that a player's posts win in the order sent.
                let posts = api.prepare(post.events)?;
                async move { api.routers.post(posts).await.map(|()| Body::Posted(Posted {})) }
                    .boxed()
            }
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
            _ => return Err(Error::invalid("this server does not offer that command")),
        })
    }
}

impl Bearer {
    /// A device's clock is not trusted with either time.
    fn admit(&self, event: &mut Event) -> Result<(), Error> {
        self.check(
            "write",
            self.api.namespaces.of(&event.topic).write,
            &self.claims.write,
            &event.topic,
        )?;
        if event.expires_at.is_some() {
            return Err(Error::invalid("expiresAt: only backends may set it; use ttl"));
        }
        event.ts = None;
        Ok(())
    }

    fn check(
        &self,
        action: &str,
        access: Option<Access>,
        patterns: &[String],
        topic: &str,
    ) -> Result<(), Error> {
        check_name("topic", topic, &self.api.limits)?;
        let allowed = match access.unwrap_or_default() {
            Access::Granted => grants(patterns, topic),
            Access::Owner => {
                grants(patterns, topic)
                    || topic.split_once(':').is_some_and(|(_, id)| id == self.id())
            }
            Access::Everyone => true,
            Access::Nobody => false,
        };
        let denied = || {
            Error::new(
                Code::PermissionDenied,
                format!("topic: this token may not {action} {topic:?}"),
            )
        };
        allowed.then_some(()).ok_or_else(denied)
    }
}
