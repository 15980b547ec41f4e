//! Social calls. After a retryable error, send the same one again.

use tidings_proto::{
    AccountCommand, ChatCommand, Credentials, Dismissal, Error, FriendCommand, Friendships,
    GroupCommand, LoginRequest, Notification, Outcome, PlayerName, Promotion, PromotionName,
    social_client::SocialClient,
};

use super::Backend;

macro_rules! calls {
    ($($method:ident($request:ty) -> $reply:ty;)*) => {
        impl Backend {$(
            pub async fn $method(&self, request: $request) -> Result<$reply, Error> {
                let mut social = SocialClient::new(self.channel.clone());
                self.call(social.$method(self.request(request))).await
            }
        )*}
    };
}

calls! {
    account(AccountCommand) -> Outcome;
    friend(FriendCommand) -> Outcome;
    team(GroupCommand) -> Outcome;
    room(GroupCommand) -> Outcome;
    chat(ChatCommand) -> Outcome;
    dismiss(Dismissal) -> Outcome;
    import_friendships(Friendships) -> Outcome;
    notify(Notification) -> Outcome;
    promote(Promotion) -> Outcome;
    cancel_promotion(PromotionName) -> Outcome;
    erase(PlayerName) -> Outcome;
    login(LoginRequest) -> Credentials;
}
