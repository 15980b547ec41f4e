//! Drives [`Membership`] against the registry, and keeps the router's standing in step.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join;
use tidings_link::Ring;
use tidings_metrics::Trouble;
use tidings_proto::{
    RouterReport,
    link::{Lease, Member, Topology},
};
use tidings_store::StoreError;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Exit, Router,
    membership::{Membership, Step},
};

const RENEWALS_PER_LEASE: u32 = 20;

/// How often a router that is leaving looks whether its writes have finished.
const HANDOVER_INTERVAL: Duration = Duration::from_millis(20);

static RENEWALS: Trouble = Trouble::new("cannot renew the lease");

impl Router {
    /// Once told to `stop`, it serves on until its proxies have followed the last change of the
    /// list. A topic that moves twice before its proxy has moved it once must be read again.
    pub(crate) async fn hold_lease(&self, stop: CancellationToken) -> Exit {
        let leave = CancellationToken::new();
        let give_up = async {
            stop.cancelled().await;
            leave.run_until_cancelled(sleep(self.settings.lease / 2)).await;
            leave.cancel();
            sleep(self.settings.lease / 2).await;
            tracing::warn!(
                "stopping with the handover unfinished; the others will time this router out"
            );
            Exit::Left
        };
        tokio::select! {
            biased;
            exit = self.renew(&stop, &leave) => exit,
            exit = give_up => exit,
            never = self.announce_lapses() => never,
            never = self.load_stamps() => never,
        }
    }

    async fn renew(&self, stop: &CancellationToken, leave: &CancellationToken) -> Exit {
        let mut membership =
            Membership::new(self.me.clone(), self.settings.lease, self.store.settle_time());
        let mut meter = Meter { at: Instant::now(), stored: 0 };
        let mut is_failing = false;
        let mut last_mark = 0;
        self.find_predecessor().await;
        for renewals in 0.. {
            if leave.is_cancelled() {
                membership.leave();
                self.standing.send_if_modified(|standing| {
                    standing.fenced = true;
                    false
                });
            }
            let (witness, mark) = self.intents.next_period();
            if std::mem::replace(&mut last_mark, mark) != 0 || mark != 0 {
                self.followers.mark(mark);
            }
            self.forget_old_records();
            let lease = Lease {
                epoch: self.me.epoch,
                renewals,
                report: Some(self.report(&mut meter)),
                clock: self.clock.now(),
                greatest_stamp: self.stamps.greatest(),
                witness,
            };
            if membership.is_fenced() && !self.writes.is_idle() {
                self.host.get().inspect(|host| host.wake_shards());
            }
            let was_told = stop.is_cancelled();
            let result = self.round(&mut membership, &lease).await;
            match &result {
                Ok(Some(exit)) => return exit.clone(),
                Ok(None) if is_failing => tracing::info!("the store answers again"),
                Err(error) => {
                    RENEWALS.report(error);
                    self.intents.note_failed_renewal();
                }
                _ => {}
            }
            is_failing = result.is_err();
            let list = self.standing.borrow().ring.topology().version;
            if was_told && !leave.is_cancelled() && (is_failing || self.followers.all_follow(list))
            {
                leave.cancel();
            } else if was_told {
                sleep(HANDOVER_INTERVAL).await;
            } else {
                let interval = self.settings.lease / RENEWALS_PER_LEASE;
                stop.run_until_cancelled(timeout(interval, self.intents.renewal_wanted())).await;
            }
        }
        unreachable!("the count of renewals outlasts the process")
    }

    async fn round(
        &self,
        membership: &mut Membership,
        lease: &Lease,
    ) -> Result<Option<Exit>, StoreError> {
        // The lease counts from before the list is read, since it vouches for that list.
        let started = Instant::now();
        self.registry.renew_lease(&self.me.name, lease).await?;
        let (mut topology, leases) =
            try_join(self.registry.topology(), self.registry.leases()).await?;
        leases.iter().for_each(|(_, lease)| self.stamps.hear_of(lease.greatest_stamp));
        // It is read back, since the store's own clocks decide which of two renewals is the later.
        let is_stored = leases.iter().any(|(_, stored)| stored == lease);
        if lease.witness.is_none() && is_stored && membership.seat(&topology).is_some() {
            self.intents.note_retracted();
        }
        loop {
            membership.observe(&topology, &leases, Instant::now());
            self.adopt(membership, &topology, started);
            let idle = self.writes.is_idle() && self.host.get().is_none_or(|host| host.is_idle());
            if membership.has_finished(idle, Instant::now()) {
                self.standing.send_if_modified(|standing| {
                    !std::mem::replace(&mut standing.has_finished, true)
                });
            }
            let step = membership.decide(&topology, idle, Instant::now());
            match self.with_shards(step, &topology, membership) {
                Step::Stay => return Ok(None),
                Step::Stop(exit) => return Ok(Some(exit)),
                Step::Propose(next) if self.registry.swap_topology(&next).await? => topology = next,
                // Another router changed the list first.
                Step::Propose(_) => return Ok(None),
            }
        }
    }

    /// A list that gains a router gains its shards and its kinds of entity in the same version.
    fn with_shards(&self, step: Step, topology: &Topology, membership: &Membership) -> Step {
        let Some(host) = self.host.get() else { return step };
        match step {
            Step::Propose(next) => Step::Propose(host.grown(&next).unwrap_or(next)),
            Step::Stay if membership.may_serve(topology) => match host.grown(topology) {
                Some(next) => Step::Propose(Topology { version: next.version + 1, ..next }),
                None => Step::Stay,
            },
            step => step,
        }
    }

    fn adopt(&self, membership: &Membership, topology: &Topology, started: Instant) {
        self.standing.send_if_modified(|standing| {
            let had_lease = standing.has_lease();
            let is_new = topology != standing.ring.topology();
            if is_new {
                log_list(standing.ring.topology(), topology);
                standing.ring = Arc::new(Ring::new(topology.clone()));
            }
            standing.seat = membership.seat(topology);
            standing.fenced = membership.is_fenced();
            standing.lease_until =
                membership.may_serve(topology).then(|| started + self.settings.lease);
            let fault = membership.clock_fault(self.clock.now(), Instant::now());
            match (std::mem::replace(&mut standing.clock_fault, fault), fault) {
                (None, Some(fault)) => tracing::warn!("{fault}; routing no writes until it is set"),
                (Some(_), None) => tracing::info!("the clock is right again; writes resume"),
                _ => {}
            }
            standing.status = membership.status(topology, Instant::now());
            is_new || had_lease != standing.has_lease()
        });
    }

    /// A lease runs out by itself, perhaps while a round hangs. This wakes those who care.
    async fn announce_lapses(&self) -> Exit {
        let mut standing = self.standing.subscribe();
        loop {
            let lease_until = standing.borrow_and_update().lease_until;
            match lease_until {
                Some(until) if Instant::now() < until => sleep_until(until).await,
                Some(_) => {
                    tracing::warn!("the lease ran out; serving nothing until the store answers");
                    self.standing.send_modify(|standing| standing.lease_until = None);
                }
                None => drop(standing.changed().await),
            }
        }
    }

    /// Early, so that the ceiling has passed when posts come. If it fails, the first post loads it.
    async fn load_stamps(&self) -> Exit {
        let _ = self.stamps.load(&*self.store).await;
        std::future::pending().await
    }

    fn report(&self, meter: &mut Meter) -> RouterReport {
        let (journal_entries, journal_rows) = self.host.get().map_or((0, 0), |host| host.written());
        RouterReport {
            journal_entries,
            journal_rows,
            version: self.standing.borrow().ring.topology().version,
            release: env!("CARGO_PKG_VERSION").into(),
            links: self.followers.server_count() as u32,
            topics: self.followers.topic_count() as u32,
            hottest: self.followers.hottest.report(Instant::now()),
            write_rate: meter.rate(self.writes.stored()),
        }
    }
}

/// A server that is alone has nothing to tell.
fn log_list(old: &Topology, new: &Topology) {
    if old.members.len().max(new.members.len()) > 1 {
        let describe = |member: &Member| {
            format!("{} {}", member.name, member.state().as_str_name().to_lowercase())
        };
        let routers: Vec<_> = new.members.iter().map(describe).collect();
        tracing::info!("router list version {}: {}", new.version, routers.join(", "));
    }
}

struct Meter {
    at: Instant,
    stored: u64,
}

impl Meter {
    fn rate(&mut self, stored: u64) -> u32 {
        let rate = (stored - self.stored) as f64 / self.at.elapsed().as_secs_f64();
        *self = Self { at: Instant::now(), stored };
        rate as u32
    }
}
