//! A player's posts: what they may write, and how much.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tidings_proto::{
    Code, Error, Event, PostRequest, Requirement, Transact, TransactionResult,
    link::{Post, Quota, Terms},
    namespace,
};
use tidings_proxy::Player;
use tokio::sync::RwLock;

use super::Bearer;
use crate::{Api, Stamps};

/// The quota of a namespace that sets none, unless half of `limits.replica_bytes` is less.
const DEFAULT_QUOTA_BYTES: u32 = 1 << 20;

impl Bearer {
    /// `order` is shared by the connection's posts and transactions.
    pub(super) fn post(
        &self,
        mut request: PostRequest,
        order: Arc<RwLock<()>>,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        self.admit_events(&mut request.events)?;
        // A deletion of nothing is dropped, so it must not overtake the post that it undoes. A guard
        // orders posts as they arrive.
        let must_wait =
            |event: &Event| event.delete || self.api.namespaces.is_guarded(&event.topic);
        let goes_alone = request.events.iter().any(must_wait);
        // Stamped here and now, so that a player's posts win in the order sent.
        let prepared = self.api.prepare_post(Some(self.connection.player()), request)?;
        self.admit_posts(&prepared.posts)?;
        let api = self.api.clone();
        Ok(async move {
            let _alone = if goes_alone { Some(order.write().await) } else { None };
            let _together = if goes_alone { None } else { Some(order.read().await) };
            let (posts, stamps) = prepared.fix_times(&api).await?;
            api.post_within_quotas(&posts, &stamps).await
        })
    }

    pub(super) fn transact(
        &self,
        Transact { id, require, mut events }: Transact,
        order: Arc<RwLock<()>>,
    ) -> Result<impl Future<Output = Result<TransactionResult, Error>> + use<>, Error> {
        // A requirement tells of its cell and holds its topic for a moment, so it takes both rights.
        for (index, Requirement { topic, key, field, .. }) in require.iter().enumerate() {
            let admitted = self
                .admit(&mut Event::put(topic, key, field, ""))
                .and_then(|()| self.check_read(topic));
            admitted.map_err(|error| error.at(format_args!("require[{index}].")))?;
        }
        self.admit_events(&mut events)?;
        let draft = self.api.draft(id, require, events, 0)?.by_player(self.connection.player());
        self.admit_posts(&draft.posts())?;
        let api = self.api.clone();
        Ok(async move {
            let _alone = order.write().await;
            Ok(api.transact(vec![draft]).await?.pop().expect("each has a result"))
        })
    }

    fn admit_events(&self, events: &mut [Event]) -> Result<(), Error> {
        for (index, event) in events.iter_mut().enumerate() {
            self.admit(event).map_err(|error| error.at(format_args!("events[{index}].")))?;
        }
        Ok(())
    }

    fn admit_posts(&self, posts: &[Post]) -> Result<(), Error> {
        let mut features = self.api.features.iter().rev();
        let claims = self.connection.claims();
        features.try_for_each(|it| it.admit_posts(&self.api, &claims, posts))
    }
}

impl Api {
    async fn post_within_quotas(&self, posts: &[Post], stamps: &Stamps) -> Result<(), Error> {
        // So that one full topic stops the whole request before any of it is stored.
        if posts.len() > 1 {
            try_join_all(posts.iter().map(|post| self.try_quota(post))).await?;
        }
        try_join_all(posts.iter().map(|post| self.post_within_quota(post, stamps))).await.map(drop)
    }

    /// For a post that a guard may go on to make.
    pub(crate) async fn reserve_quota(&self, post: &Post) -> Result<(), Error> {
        self.weigh(post, Quota { is_reservation: true, ..self.quota_of(&post.topic) }).await
    }

    async fn try_quota(&self, post: &Post) -> Result<(), Error> {
        self.weigh(post, Quota { is_trial: true, ..self.quota_of(&post.topic) }).await
    }

    async fn weigh(&self, post: &Post, quota: Quota) -> Result<(), Error> {
        let terms = Terms { quota: Some(quota), ..Terms::default() };
        let result = self.routers.post_on(terms, [post.clone()]).await;
        result.map(drop).map_err(|error| self.explain(error, &post.topic))
    }

    async fn post_within_quota(&self, post: &Post, stamps: &Stamps) -> Result<(), Error> {
        let quota = Some(self.quota_of(&post.topic));
        let result = self.deliver(vec![post.clone()], stamps, quota).await;
        // A guarded topic's refusal comes from `weigh`.
        match self.namespaces.is_guarded(&post.topic) {
            true => result,
            false => result.map_err(|error| self.explain(error, &post.topic)),
        }
    }

    fn quota_of(&self, topic: &str) -> Quota {
        let usual = DEFAULT_QUOTA_BYTES.min(self.limits.replica_bytes / 2);
        Quota { bytes: self.namespace(topic).quota_bytes.unwrap_or(usual), ..Quota::default() }
    }

    /// A router knows a quota, but not where it came from.
    fn explain(&self, error: Error, topic: &str) -> Error {
        if error.code() != Code::LimitExceeded {
            return error;
        }
        let setting = match self.namespaces.of(topic).defaults.quota {
            Some((_, setting)) => setting.into(),
            None => format!("namespaces.{}.quota_bytes", namespace(topic)),
        };
        let message =
            format!("topic: {topic:?} has no room for this post; {} ({setting})", error.message);
        Error { message, ..error }
    }
}
