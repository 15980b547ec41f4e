//! How often a connection, a player and an address may ask for something.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    num::NonZeroU32,
    time::Duration,
};

use tidings_proto::{Code, Error, Micros, micros};
use tokio::time::Instant;

use crate::{
    Settings,
    limiter::{Limiter, Rate, network_of},
};

/// A player may make this many reads at once. More are spread out at the player's rate, since a
/// minute's worth together would take a small database from everyone else.
const READ_BURST: u32 = 100;

pub(crate) struct Rates {
    connection_commands: Rate,
    player_commands: Limiter<u64>,
    player_connects: Limiter<u64>,
    /// By the time since `started`.
    player_reads: Limiter<u64>,
    /// What [`READ_BURST`] reads take at that rate.
    read_burst: Duration,
    started: Instant,
    address_commands: Option<Limiter<u64>>,
    address_connects: Option<Limiter<IpAddr>>,
    /// Players are known by a keyed hash, which spares each command a copy of the name.
    hasher: RandomState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PlayerKey(pub u64);

/// One connection, as the limits know it.
pub(crate) struct Caller {
    pub player: PlayerKey,
    /// A keyed hash, as the player is.
    network: u64,
    whole_at: Micros,
}

impl Rates {
    pub fn new(settings: &Settings) -> Self {
        let by_player = |what, limit: NonZeroU32| Limiter::new(what, limit.get());
        Self {
            connection_commands: Rate::new(
                "commands on this connection",
                settings.connection_commands_per_minute.get(),
            ),
            player_commands: by_player(
                "commands from this player",
                settings.player_commands_per_minute,
            ),
            player_connects: by_player(
                "connections from this player",
                settings.player_connects_per_minute,
            ),
            player_reads: by_player("reads from this player", settings.player_commands_per_minute),
            read_burst: READ_BURST * Duration::from_secs(60)
                / settings.player_commands_per_minute.get(),
            started: Instant::now(),
            address_commands: settings
                .address_commands_per_minute
                .map(|limit| Limiter::new("commands from this address", limit.get())),
            address_connects: settings
                .address_connects_per_minute
                .map(|limit| Limiter::new("connections from this address", limit.get())),
            hasher: RandomState::new(),
        }
    }

    /// Call this before the token is checked, which is the costly part.
    pub fn admit_address(&self, from: IpAddr, now: Micros) -> Result<(), Error> {
        let Some(limiter) = &self.address_connects else { return Ok(()) };
        limiter.take(network_of(from), now).map_err(come_back_later)
    }

    pub fn admit_player(&self, player: &str, from: IpAddr, now: Micros) -> Result<Caller, Error> {
        let player = self.hasher.hash_one(player);
        self.player_connects.take(player, now).map_err(come_back_later)?;
        let network = self.hasher.hash_one(network_of(from));
        Ok(Caller { player: PlayerKey(player), network, whole_at: 0 })
    }

    /// From the narrowest limit to the widest, so that what one refuses costs no neighbour.
    pub fn admit_command(&self, caller: &mut Caller, now: Micros) -> Result<(), Error> {
        caller.whole_at = self.connection_commands.spend(caller.whole_at, 1, now)?;
        self.player_commands.take(caller.player.0, now)?;
        self.address_commands.as_ref().map_or(Ok(()), |limiter| limiter.take(caller.network, now))
    }

    /// How long a read that has been admitted must wait.
    pub fn pace_read(&self, player: PlayerKey) -> Result<Duration, Error> {
        let ahead = self.player_reads.spend(player.0, 1, micros(self.started.elapsed()))?;
        Ok(ahead.saturating_sub(self.read_burst))
    }
}

/// To a refused `connect`, any other code says that the token is at fault.
fn come_back_later(error: Error) -> Error {
    Error { code: Code::Unavailable.into(), ..error }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn the_defaults_bear_honest_heavy_use_in_one_instant_and_stop_a_flood() {
        let rates = Rates::new(&Settings::default());
        let from = Ipv4Addr::LOCALHOST.into();
        let now = 1;
        let enter = |player: &str| {
            rates.admit_address(from, now).and_then(|()| rates.admit_player(player, from, now))
        };
        for player in 0..100_000 {
            rates.admit_command(&mut enter(&player.to_string()).unwrap(), now).unwrap();
        }
        assert_eq!((0..10_000).take_while(|_| enter("flapping").is_ok()).count(), 300);
        let mut caller = enter("replay").unwrap();
        let admitted = (0..1_000_000).take_while(|_| rates.admit_command(&mut caller, now).is_ok());
        // Enough to renew every subscription that a connection may have.
        assert_eq!(admitted.count(), 12_000);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_reads_is_spread_out_and_delays_no_other_player() {
        let rates = Rates::new(&Settings::default());
        let wait = |player| rates.pace_read(PlayerKey(player)).unwrap();
        let waits = Vec::from_iter((0..500).map(|_| wait(1)));
        assert_eq!([waits[99], waits[499]], [Duration::ZERO, Duration::from_secs(1)]);
        assert_eq!(wait(2), Duration::ZERO);
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(wait(1), Duration::ZERO);
    }
}
