//! What the social features share: their settings, their checks and the limits on players' rates.

mod names;
pub mod permits;
mod reserved;
mod settings;
pub mod table;
mod timer;
mod watchers;

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
pub use tidings_api::topic;
use tidings_api::{
    Api, Caller, Claims, Feature, Limiter, OldRow, OldRows, Provider, Setup, async_trait,
    check_size, entities::Import,
};
use tidings_proto::{Cell, Code, Error, Ttl, link::Post};

pub(crate) use self::names::Names;
pub use self::{
    reserved::check_unreserved,
    settings::SocialSettings,
    timer::Timer,
    watchers::{Watch, Watchers},
};
use crate::format_1;

/// The commands that are sent at once.
pub const BATCH: usize = 1000;

/// Each social feature requires it.
pub struct Social {
    pub settings: SocialSettings,
    commands: Limiter<String>,
    /// In KiB.
    posted: Limiter<String>,
}

#[async_trait]
impl Feature for Social {
    fn new(setup: &mut Setup) -> Result<Self, String> {
        let settings: SocialSettings = setup.settings("social")?;
        settings.check().map_err(|fault| format!("social.{fault}"))?;
        if let Some(url) = &settings.jwks_url {
            setup.accept_tokens_from(Provider {
                section: "social",
                url: url.clone(),
                audience: settings.jwks_audience.clone(),
                issuer: settings.jwks_issuer.clone(),
            });
        }
        Ok(Self {
            commands: Limiter::new("commands", settings.commands_per_minute),
            posted: Limiter::new("KiB posted", settings.post_kib_per_minute),
            settings,
        })
    }

    /// Quotas are for each topic, so only this bounds a player who may write many.
    fn admit_posts(&self, api: &Api, claims: &Claims, posts: &[Post]) -> Result<(), Error> {
        const SETTING: &str = "social.post_kib_per_minute";
        let kib = posts.iter().map(kib_of).sum();
        let limit = self.settings.post_kib_per_minute;
        if kib > u64::from(limit) {
            let fault = format!("events: weigh {kib} KiB; a player may post {limit} a minute");
            return Err(blame(Error::limit(fault), SETTING));
        }
        let taken = self.posted.take_many(claims.sub.clone(), kib, api.now());
        taken.map_err(|error| blame(error, SETTING))
    }

    async fn migrate(
        &self,
        rows: &[OldRow],
        _: &dyn OldRows,
        import: &mut Import,
    ) -> Result<(), Error> {
        format_1::import_shared(rows, import)
    }
}

impl Social {
    /// For `Call::admit_players`, on each social command that players may send.
    pub fn admit_command(api: &Api, claims: &Claims) -> Result<(), Error> {
        api.feature::<Self>().commands.take(claims.sub.clone(), api.now())
    }
}

pub fn settings(api: &Api) -> &SocialSettings {
    &api.feature::<Social>().settings
}

/// Fills in a command's `player`, which stays empty only for a backend acting as itself.
pub fn identify(api: &Api, caller: &Caller, player: &mut String) -> Result<(), Error> {
    match caller {
        Caller::Backend if player.is_empty() => Ok(()),
        Caller::Backend => api.check_player("player", player),
        Caller::Player(claims) if player.is_empty() || *player == claims.sub => {
            player.clone_from(&claims.sub);
            Ok(())
        }
        _ => Err(Error::denied("player: players act only as themselves")),
    }
}

pub fn check_players(api: &Api, players: &[String]) -> Result<(), Error> {
    check_size("players", players.len(), "players", api.limits().post_events)?;
    let check =
        |(index, player): (_, &String)| api.check_player(&format!("players[{index}]"), player);
    players.iter().enumerate().try_for_each(check)
}

/// Each with the name of its field.
pub fn check_pair(api: &Api, one: (&str, &str), two: (&str, &str)) -> Result<(), Error> {
    api.check_player(one.0, one.1)?;
    api.check_player(two.0, two.1)?;
    if one.1 == two.1 {
        return Err(Error::invalid(format!("{}: is the same as {}", two.0, one.0)));
    }
    Ok(())
}

pub fn check_text(api: &Api, what: &str, text: &str) -> Result<(), Error> {
    check_size(what, text.len(), "bytes", settings(api).message_bytes)
}

/// Zero if it is left out.
pub fn length_of(what: &str, duration: Option<Ttl>) -> Result<Duration, Error> {
    let duration = duration.unwrap_or_default();
    let checked = Duration::try_from(duration).ok().filter(|_| duration.nanos >= 0);
    checked.ok_or_else(|| Error::invalid(format!("{what}: must not be negative")))
}

/// A digest of several texts, which the byte 0xFF keeps apart.
pub fn hash(parts: &[&str]) -> Vec<u8> {
    let parts: Vec<_> = parts.iter().map(|part| part.as_bytes()).collect();
    digest(&SHA256, &parts.join(&0xff)).as_ref().to_vec()
}

/// Retryable, so that an effect from a later release waits for a router that knows it.
pub fn unknown_command() -> Error {
    Error::new(Code::Internal, "this router does not know that command")
}

/// Says whether that changed it.
pub(crate) fn replace<T: PartialEq>(held: &mut T, new: T) -> bool {
    let differs = *held != new;
    *held = new;
    differs
}

pub(crate) fn kib_of(post: &Post) -> u64 {
    post.cells.iter().map(Cell::weight).sum::<usize>().div_ceil(1024) as u64
}

/// Names the setting that would cure a refusal.
pub(crate) fn blame(error: Error, setting: &str) -> Error {
    Error { message: format!("{} ({setting})", error.message), ..error }
}
