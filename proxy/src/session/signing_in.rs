//! A connection's first frame: checking its token, then admitting the player.

use std::{net::IpAddr, sync::Arc};

use tidings_metrics::{Budget, Reservation, Trouble};
use tidings_proto::{
    ClientFrame, Code, Connected, Error, client_frame::Command, connect::Mode, millis,
    server_frame::Body,
};
use tokio::time::{Instant, sleep, timeout};

use super::{Session, subscriptions::Subscriptions, watches::Watches};
use crate::{
    Player, Proxy,
    connections::stopping,
    decode::{Unreadable, decode},
    frame::Format,
    outbox::Outbox,
    rates::Caller,
};

static BAD_TOKENS: Trouble = Trouble::new("players' tokens are being refused");
static UNREAD_RIGHTS: Trouble = Trouble::new("players cannot be admitted");

/// A client that has shown a valid token, and has a seat.
pub(crate) struct SignedIn {
    id: u32,
    mode: Mode,
    player: Box<dyn Player>,
    caller: Caller,
    seat: Reservation,
    token_bytes: usize,
}

impl SignedIn {
    pub fn new(
        proxy: &Proxy,
        first: &[u8],
        format: Format,
        from: IpAddr,
        seat_bytes: usize,
    ) -> Result<Self, Unreadable> {
        let ClientFrame { id, command } = decode(first, format, &proxy.limits, None)?;
        let refused = |error| Unreadable { id, error };
        let Some(Command::Connect(connect)) = command else {
            let error = Error::new(Code::Unauthenticated, "the first frame must be connect");
            return Err(refused(error));
        };
        let now = proxy.clock.now();
        proxy.rates.admit_address(from, now).map_err(refused)?;
        let player = proxy.rules.authenticate(&connect).map_err(|error| {
            // Tokens expire all day long, and clients fetch new ones.
            if error.code() != Code::TokenExpired {
                BAD_TOKENS.report(&error.message);
            }
            refused(error)
        })?;
        let caller = proxy.rates.admit_player(player.id(), from, now).map_err(refused)?;
        let seat = proxy.connections.seat(seat_bytes).map_err(refused)?;
        Ok(Self {
            id,
            mode: connect.mode(),
            player,
            caller,
            seat,
            token_bytes: connect.token.len(),
        })
    }

    /// Answers `connect`, once admission allows and the player's rights are known.
    pub async fn admit(
        self,
        proxy: Arc<Proxy>,
        outbox: Arc<Outbox>,
    ) -> Result<Session, Unreadable> {
        let Self { id, mode, mut player, caller, seat, token_bytes } = self;
        let refused = |error| Unreadable { id, error };
        let watches = load_rights(&proxy, &outbox, &mut *player).await.map_err(refused)?;
        proxy.connections.add(caller.player, outbox.clone()).map_err(refused)?;
        player.arrive();
        let mut session = Session {
            proxy,
            outbox,
            _seat: seat,
            player,
            caller,
            token_bytes,
            watches,
            subscriptions: Subscriptions::default(),
            resumption: None,
        };
        let connected = Connected {
            player: session.player.id().to_owned(),
            expires_in_ms: millis(session.token_life()),
            heartbeat_ms: millis(session.proxy.settings.heartbeat),
        };
        session.reply(id, Ok(Body::Connected(connected)));
        if mode == Mode::Automatic {
            session.begin_following(Vec::new());
        }
        Ok(session)
    }
}

async fn load_rights(
    proxy: &Proxy,
    outbox: &Arc<Outbox>,
    player: &mut dyn Player,
) -> Result<Watches, Error> {
    let busy = || Budget::Admissions.shed("too many clients are connecting; try again");
    let wait = proxy.admission.book(Instant::now()).ok_or_else(busy)?;
    if !wait.is_zero() {
        sleep(wait).await;
    }
    let loading = timeout(proxy.settings.connect_timeout, Watches::load(proxy, outbox, player));
    let loaded =
        proxy.connections.draining.run_until_cancelled(loading).await.ok_or_else(stopping)?;
    loaded.unwrap_or_else(|_| {
        let cause = "the player's rights could not be read in time";
        UNREAD_RIGHTS.report(cause);
        Err(Error::unavailable(cause))
    })
}
