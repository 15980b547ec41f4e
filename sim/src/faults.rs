//! Breaks the cluster and mends it.
//!
//! A seed uses only some kinds of fault, at a pace of its own. Most faults make a proxy read its
//! topics again, so a run that had them all would repair what it is meant to find.

use std::sync::Arc;

use tidings_proto::{RouterName, link::to_router::Call};

use crate::{
    Path,
    cluster::{Cluster, LEASE, LINK_TIMEOUT},
    database::Trouble,
    trace::{self, note},
    world::{BACKENDS, Host, MAX_SKEW, Millis, PROXIES, ROUTERS, TICK, World},
};

pub(crate) struct Faults {
    world: Arc<World>,
    kinds: Vec<Kind>,
    mean_gap: Millis,
    agenda: Vec<(Millis, Action)>,
}

#[derive(Clone, Copy)]
enum Kind {
    Crash,
    Freeze,
    Partition,
    Cut,
    Congestion,
    Outage,
    SlowWrites,
    CrashWhileWriting,
    Skew,
    Join,
    Stop,
    Order,
}

const KINDS: [Kind; 12] = {
    use Kind::*;
    [
        Crash,
        Freeze,
        Partition,
        Cut,
        Congestion,
        Outage,
        SlowWrites,
        CrashWhileWriting,
        Skew,
        Join,
        Stop,
        Order,
    ]
};

#[derive(Debug)]
enum Action {
    Boot(Host),
    Stop(Host),
    Kill(Host),
    PowerOff(Host),
    Freeze(Host),
    Thaw(Host),
    Partition(Host, Host),
    Mend(Host, Host),
    Cut(Host, Host),
    Surge(Millis),
    Trouble(Vec<Host>, Trouble),
    Recover(Vec<Host>),
    Skew(Host, i64),
    Order(Call),
}

impl Faults {
    pub fn new(world: &Arc<World>) -> Self {
        let mut kinds = KINDS.to_vec();
        world.dice.shuffle(&mut kinds);
        kinds.truncate(world.dice.pick(&[2, 3, 4, 6, KINDS.len()]));
        let mean_gap = world.dice.pick(&[250, 500, 1000]);
        Self { world: world.clone(), kinds, mean_gap, agenda: Vec::new() }
    }

    /// Call this once a tick.
    pub fn inject(&mut self, cluster: &mut Cluster) {
        let (now, dice) = (self.world.now(), &self.world.dice);
        if dice.one_in(self.mean_gap / TICK) {
            let plan = self.plan(dice.pick(&self.kinds), &cluster.running()).unwrap_or_default();
            self.agenda.extend(plan.into_iter().map(|(delay, action)| (now + delay, action)));
        }
        // A backend that a workload has made exit is started again.
        if dice.one_in(LEASE / TICK) {
            BACKENDS.into_iter().for_each(|backend| cluster.boot(backend));
        }
        let due: Vec<_> = self.agenda.extract_if(.., |(at, _)| *at <= now).collect();
        due.into_iter().for_each(|(_, action)| self.act(action, cluster));
    }

    /// Ends every fault. Some routers that are down stay down, and must be evicted.
    pub fn heal(mut self, cluster: &mut Cluster) {
        for (_, action) in std::mem::take(&mut self.agenda) {
            match action {
                Action::Boot(_) if self.world.dice.one_in(3) => {}
                Action::Boot(_) | Action::Thaw(_) | Action::Mend(..) | Action::Recover(_) => {
                    self.act(action, cluster);
                }
                _ => {}
            }
        }
        cluster.kill(Host::Operator);
        servers().into_iter().for_each(|host| self.world.skew(host, 0));
    }

    /// Each action comes with its delay. `None` if no host suits the fault.
    fn plan(&self, kind: Kind, running: &[Host]) -> Option<Vec<(Millis, Action)>> {
        let dice = &self.world.dice;
        let any = |hosts: &[Host]| {
            let up: Vec<_> = hosts.iter().copied().filter(|host| running.contains(host)).collect();
            dice.try_pick(&up)
        };
        // Around each timeout: unnoticed, a lost link, a lost lease, a lapse and an eviction.
        let time = dice.roll(TICK..=dice.pick(&[300, LINK_TIMEOUT + 200, 2 * LEASE, 4 * LEASE]));
        let during = |begin, end| vec![(0, begin), (time, end)];
        Some(match kind {
            Kind::Crash => {
                let host = any(&servers())?;
                let end = if dice.one_in(3) { Action::PowerOff } else { Action::Kill };
                during(end(host), Action::Boot(host))
            }
            Kind::Freeze => any(&servers()).map(|h| during(Action::Freeze(h), Action::Thaw(h)))?,
            Kind::Partition => {
                let (from, to) = self.route(any(&ROUTERS)?);
                during(Action::Partition(from, to), Action::Mend(from, to))
            }
            Kind::Cut => {
                let (from, to) = self.route(any(&ROUTERS)?);
                vec![(0, Action::Cut(from, to))]
            }
            Kind::Congestion => {
                // Too short for the link to be given up as silent.
                let (from, to, time) = (any(&ROUTERS)?, any(&PROXIES)?, LINK_TIMEOUT / 2);
                let hold = Action::Partition(from, to);
                vec![(0, Action::Surge(time)), (0, hold), (time, Action::Mend(from, to))]
            }
            Kind::Outage | Kind::SlowWrites => {
                let routers = if dice.one_in(3) { ROUTERS.into() } else { vec![any(&ROUTERS)?] };
                let trouble = match kind {
                    Kind::Outage => dice.pick(&[Trouble::Refusing, Trouble::Silent]),
                    _ => Trouble::SlowWrites,
                };
                during(Action::Trouble(routers.clone(), trouble), Action::Recover(routers))
            }
            Kind::CrashWhileWriting => {
                let (router, at) = (any(&ROUTERS)?, dice.roll(100..=2 * LEASE));
                let trouble = dice.pick(&[Trouble::SlowWrites, Trouble::Silent]);
                let end = dice.pick(&[Action::Kill, Action::Kill, Action::Stop]);
                vec![
                    (0, Action::Trouble(vec![router], trouble)),
                    (at, end(router)),
                    (at + dice.pick(&[0, LEASE]), Action::Recover(vec![router])),
                    (at + time, Action::Boot(router)),
                ]
            }
            Kind::Skew => {
                let skew = dice.roll(0..=2 * MAX_SKEW) as i64 - MAX_SKEW as i64;
                vec![(0, Action::Skew(any(&servers())?, skew))]
            }
            Kind::Join => vec![(0, Action::Boot(dice.pick(&ROUTERS)))],
            Kind::Stop => {
                let host = any(&[&ROUTERS[..], &PROXIES].concat())?;
                vec![(0, Action::Stop(host)), (time + 200, Action::Boot(host))]
            }
            Kind::Order => {
                let (router, order) =
                    (dice.pick(&ROUTERS), dice.pick(&[Call::Drain, Call::Remove]));
                let order = Action::Order(order(RouterName { name: router.to_string() }));
                vec![(0, order), (time + 200, Action::Boot(router))]
            }
        })
    }

    /// Two hosts that talk to each other, in either order.
    fn route(&self, router: Host) -> (Host, Host) {
        let dice = &self.world.dice;
        let (proxy, backend) = (dice.pick(&PROXIES), dice.pick(&BACKENDS));
        let (a, b) = dice.pick(&[
            (router, proxy),
            (router, proxy),
            (router, backend),
            (router, backend),
            (proxy, Host::Players),
        ]);
        dice.pick(&[(a, b), (b, a)])
    }

    fn act(&self, action: Action, cluster: &mut Cluster) {
        note!("fault: {action:?}");
        let (world, running) = (&self.world, cluster.running());
        match action {
            Action::Kill(host) | Action::PowerOff(host) if !running.contains(&host) => {}
            Action::Kill(host) | Action::PowerOff(host) => {
                if matches!(action, Action::PowerOff(_)) {
                    trace::reach(Path::PowerLost);
                    world.net.lock().power_off(host);
                }
                reach_for(host, [Path::RouterCrashed, Path::ProxyCrashed, Path::BackendCrashed]);
                cluster.kill(host);
            }
            Action::Boot(host) => cluster.boot(host),
            Action::Stop(host) => cluster.stop(host),
            Action::Freeze(host) => world.set_frozen(host, true),
            Action::Thaw(host) if !world.is_frozen(host) => {}
            Action::Thaw(host) => {
                reach_for(host, [Path::RouterThawed, Path::ProxyThawed, Path::BackendThawed]);
                world.set_frozen(host, false);
            }
            Action::Partition(from, to) => world.net.lock().partition(from, to),
            Action::Mend(from, to) => world.net.lock().mend(from, to),
            Action::Cut(a, b) => world.net.lock().cut(a, b),
            Action::Surge(time) => world.surge(time),
            Action::Trouble(routers, trouble) => {
                let path = if routers.len() == 1 { Path::OutageForOne } else { Path::OutageForAll };
                trace::reach_if(trouble != Trouble::SlowWrites, path);
                world.database.lock().troubles.extend(routers.iter().map(|&host| (host, trouble)));
            }
            Action::Recover(routers) => {
                world.database.lock().troubles.retain(|router, _| !routers.contains(router));
            }
            Action::Skew(host, millis) => {
                trace::reach(Path::ClockSkewed);
                world.skew(host, millis);
            }
            Action::Order(call) => cluster.order(call),
        }
    }
}

fn servers() -> Vec<Host> {
    [&ROUTERS[..], &PROXIES, &BACKENDS].concat()
}

fn reach_for(host: Host, [router, proxy, backend]: [Path; 3]) {
    trace::reach(match host {
        Host::Router(_) => router,
        Host::Proxy(_) => proxy,
        _ => backend,
    });
}
