//! The social features on the backend port, over HTTP and gRPC.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{delete, post},
};
use tidings_proto::{
    AccountCommand, ChatCommand, Credentials, Dismissal, FriendCommand, Friendships, GroupCommand,
    LoginRequest, Notification, Outcome, PlayerName, Promotion, PromotionName, friend_command,
    social_server::{Social, SocialServer},
};
use tonic::{Request, Response};

use super::Sender::Backend;
use crate::{
    Api,
    groups::Kind,
    grpc,
    http::{Body, Caller, Names, Reply},
};

/// Each call that takes a message: its path, its gRPC method, and what it does.
macro_rules! calls {
    (|$api:ident, $message:ident| $($path:literal $method:ident($request:ty) -> $reply:ty = $call:expr;)*) => {
        fn posts() -> Router<Arc<Api>> {
            Router::new()$(.route($path, post(
                async |State($api): State<Arc<Api>>, caller: Caller, Body(message): Body<$request>| -> Reply<$reply> {
                    let $message = caller.admit(message)?;
                    Ok(Json($call.await?))
                }
            )))*
        }

        #[tonic::async_trait]
        impl Social for Api {$(
            async fn $method(&self, request: Request<$request>) -> grpc::Reply<$reply> {
                let ($api, $message) = (self, grpc::admit(request)?);
                Ok(Response::new($call.await?))
            }
        )*

            async fn cancel_promotion(&self, request: Request<PromotionName>) -> grpc::Reply<Outcome> {
                Ok(Response::new(self.end_promotion(grpc::admit(request)?.id).await?))
            }

            async fn erase(&self, request: Request<PlayerName>) -> grpc::Reply<Outcome> {
                Ok(Response::new(self.erase_player(&request.into_inner().player).await?))
            }
        }
    };
}

calls! { |api, message|
    "/v1/accounts" account(AccountCommand) -> Outcome = api.manage_account(&Backend, message);
    "/v1/friends" friend(FriendCommand) -> Outcome = api.befriend(&Backend, message);
    "/v1/teams" team(GroupCommand) -> Outcome = api.manage_group(&Backend, Kind::Team, message);
    "/v1/rooms" room(GroupCommand) -> Outcome = api.manage_group(&Backend, Kind::Room, message);
    "/v1/chat" chat(ChatCommand) -> Outcome = api.converse(&Backend, message);
    "/v1/dismissals" dismiss(Dismissal) -> Outcome = api.clear_notices(&Backend, message);
    "/v1/friendships" import_friendships(Friendships) -> Outcome = api.link_friends(message);
    "/v1/notifications" notify(Notification) -> Outcome = api.send_notices(message);
    "/v1/promotions" promote(Promotion) -> Outcome = api.plan_promotion(message);
    "/v1/login" login(LoginRequest) -> Credentials = api.log_in(message, None);
}

pub(crate) fn routes(api: &Arc<Api>) -> Router {
    let service =
        SocialServer::from_arc(api.clone()).max_decoding_message_size(api.limits.post_bytes);
    posts()
        .route("/v1/friendships/{a}/{b}", delete(unfriend))
        .route("/v1/promotions/{id}", delete(cancel_promotion))
        .route("/v1/players/{player}", delete(erase))
        .route_service("/tidings.v1.Social/{method}", service)
        .with_state(api.clone())
}

async fn unfriend(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Names((player, other)): Names<(String, String)>,
) -> Reply<Outcome> {
    let action = friend_command::Action::Remove.into();
    let command = caller.admit(FriendCommand { action, player, other })?;
    Ok(Json(api.befriend(&Backend, command).await?))
}

async fn cancel_promotion(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Names(id): Names<String>,
) -> Reply<Outcome> {
    Ok(Json(api.end_promotion(caller.admit(PromotionName { id })?.id).await?))
}

async fn erase(State(api): State<Arc<Api>>, Names(player): Names<String>) -> Reply<Outcome> {
    Ok(Json(api.erase_player(&player).await?))
}
