//! Friends: requests, blocks and imports.

mod list;
#[cfg(test)]
mod tests;

use tidings_proto::{Error, FriendCommand, Friendship, Friendships, Outcome, friend_command};

use crate::{
    Api,
    records::{BATCH, messages::order::Action, order},
    social::Sender,
};

impl Api {
    pub(crate) async fn befriend(
        &self,
        sender: &Sender,
        mut command: FriendCommand,
    ) -> Result<Outcome, Error> {
        self.identify(sender, &mut command.player)?;
        self.check_pair(("player", &command.player), ("other", &command.other))?;
        if command.action() == friend_command::Action::Unspecified {
            return Err(Error::invalid("action: is missing or unknown"));
        }
        self.carry_out(order(command.player.clone(), Action::Befriend(command))).await?;
        Ok(Outcome::default())
    }

    /// A malformed pair applies nothing. One that is refused does not stop the others.
    pub(crate) async fn link_friends(
        &self,
        Friendships { friendships }: Friendships,
    ) -> Result<Outcome, Error> {
        let place = |index: usize| format!("friendships[{index}]");
        for (index, Friendship { a, b }) in friendships.iter().enumerate() {
            self.check_pair(("a", a), ("b", b)).map_err(|error| error.at(place(index) + "."))?;
        }
        let (mut results, link) =
            (Vec::new(), |pair: &Friendship| order(&pair.a, Action::Link(pair.b.clone())));
        for batch in friendships.chunks(4 * BATCH) {
            results.extend(self.carry_out_all(batch.iter().map(link).collect()).await?);
        }
        let errors = results
            .into_iter()
            .enumerate()
            .filter_map(|(index, result)| Some(result.err()?.at(place(index) + ": ")));
        let errors: Vec<_> = errors.collect();
        // One that may pass comes first, so that the caller tries again.
        let Some(error) = errors.iter().min_by_key(|error| !error.is_retryable()) else {
            return Ok(Outcome::default());
        };
        let message = format!("{}; {} refused, the others made", error.message, errors.len());
        Err(Error { message, ..error.clone() })
    }

    /// Fails if either has blocked the other.
    pub(crate) async fn check_unblocked(&self, player: &str, other: &str) -> Result<(), Error> {
        let consult = |owner, about: &str| order(owner, Action::Consult(about.into()));
        let results = self.carry_out_all(vec![consult(player, other), consult(other, player)]);
        results.await?.into_iter().try_for_each(|result| result.map(drop))
    }

    pub(crate) fn check_pair(&self, one: (&str, &str), two: (&str, &str)) -> Result<(), Error> {
        self.check_player(one.0, one.1)?;
        self.check_player(two.0, two.1)?;
        if one.1 == two.1 {
            return Err(Error::invalid(format!("{}: is the same as {}", two.0, one.0)));
        }
        Ok(())
    }
}
