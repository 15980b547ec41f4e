//! Promotions, for some players' inboxes or for everyone in a game.

mod campaign;
mod format_1;

use tidings_api::{
    Api, Caller, Connection, Feature, OldRow, OldRows, Rights, Setup, async_trait, entities::Import,
};
use tidings_proto::{Error, Outcome, Promotion, PromotionName, check_time};

use self::campaign::{Action, Campaign, audience};
use crate::{
    inbox::Inbox,
    social::{check_players, check_text, topic},
};

pub struct Promotions;

/// Each player follows the promotions of their game.
struct OfGame;

#[async_trait]
impl Feature for Promotions {
    fn new(setup: &mut Setup) -> Result<Self, String> {
        setup.require::<Inbox>()?;
        setup.entity::<Campaign>();
        // Its id too, since it replaces whichever promotion has that.
        setup.call("tidings.v1.Social.Promote", Self::plan).topics(|promotion| {
            [vec![topic("promotions", &promotion.id)], audience(promotion)].concat()
        });
        setup
            .call("tidings.v1.Social.CancelPromotion", Self::cancel)
            .topics(|name| vec![topic("promotions", &name.id)]);
        Ok(Self)
    }

    fn rights(&self, _: &Connection) -> Option<Box<dyn Rights>> {
        Some(Box::new(OfGame))
    }

    async fn migrate(
        &self,
        rows: &[OldRow],
        old: &dyn OldRows,
        import: &mut Import,
    ) -> Result<(), Error> {
        let found = crate::format_1::read(rows, old).await?;
        found.into_iter().for_each(|old| format_1::convert(old, import));
        Ok(())
    }
}

impl Promotions {
    async fn plan(&self, api: &Api, _: &Caller, promotion: Promotion) -> Result<Outcome, Error> {
        let Promotion { id, game, players, body, starts_at, ends_at } = &promotion;
        api.check_id("id", id)?;
        check_text(api, "body", body)?;
        check_players(api, players)?;
        if *starts_at != 0 {
            check_time("startsAt", *starts_at)?;
        }
        check_time("endsAt", *ends_at)?;
        if game.is_empty() == players.is_empty() {
            return Err(Error::invalid("game: give either it or players"));
        } else if *ends_at <= api.now().max(*starts_at) {
            return Err(Error::invalid("endsAt: must be after startsAt and after now"));
        } else if players.is_empty() {
            api.check_id("game", game)?;
        }
        let id = id.clone();
        api.send(Action::Plan(promotion).to(&id)).await?;
        Ok(Outcome::default())
    }

    async fn cancel(&self, api: &Api, _: &Caller, name: PromotionName) -> Result<Outcome, Error> {
        api.check_id("id", &name.id)?;
        api.send(Action::Cancel(()).to(&name.id)).await?;
        Ok(Outcome::default())
    }
}

impl Rights for OfGame {
    fn may_read(&self, connection: &Connection, topic: &str) -> bool {
        topic.strip_prefix("promotions:") == Some(connection.game())
    }

    fn followed(&self, connection: &Connection) -> Vec<String> {
        vec![topic("promotions", connection.game())]
    }
}
