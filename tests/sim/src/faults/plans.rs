//! The kinds of fault, each as a few timed actions.

use tidings_proto::{RouterName, link::to_router::Call};

use super::{Action, servers};
use crate::{
    cluster::{LEASE, LINK_TIMEOUT},
    database::Trouble,
    world::{BACKENDS, DAY, Dice, Host, MAX_SKEW, Millis, PROXIES, ROUTERS, TICK},
};

/// Gives `None` if no host suits the fault.
pub(super) type Kind = fn(&Planner) -> Option<Plan>;

/// Each action comes with its delay from now.
type Plan = Vec<(Millis, Action)>;

pub(super) const KINDS: [Kind; 17] = [
    crash,
    freeze,
    partition,
    cut,
    congestion,
    outage,
    slow_writes,
    end_while_writing,
    orphan_writes,
    quick_restart,
    lost_witness,
    exile,
    skew,
    join,
    stop,
    hurried_handover,
    order,
];

/// Those that only the features are put through.
pub(super) const ENTITY_KINDS: [Kind; 3] = [stall, split, step_clocks];

pub(super) struct Planner<'a> {
    pub dice: &'a Dice,
    pub running: Vec<Host>,
}

fn crash(planner: &Planner) -> Option<Plan> {
    let host = planner.any(&servers())?;
    let end = if planner.dice.one_in(3) { Action::PowerOff } else { Action::Kill };
    planner.for_a_time(end(host), Action::Boot(host))
}

fn freeze(planner: &Planner) -> Option<Plan> {
    let host = planner.any(&servers())?;
    planner.for_a_time(Action::Freeze(host), Action::Thaw(host))
}

fn partition(planner: &Planner) -> Option<Plan> {
    let (from, to) = planner.route()?;
    planner.for_a_time(Action::Partition(from, to), Action::Mend(from, to))
}

fn cut(planner: &Planner) -> Option<Plan> {
    let (from, to) = planner.route()?;
    Some(vec![(0, Action::Cut(from, to))])
}

/// A link is held up under heavy load, too briefly to be given up as silent.
fn congestion(planner: &Planner) -> Option<Plan> {
    let (from, to, time) = (planner.any(&ROUTERS)?, planner.any(&PROXIES)?, LINK_TIMEOUT / 2);
    let (hold, mend) = (Action::Partition(from, to), Action::Mend(from, to));
    Some(vec![(0, Action::Surge(time)), (0, hold), (time, mend)])
}

fn outage(planner: &Planner) -> Option<Plan> {
    planner.trouble(planner.dice.pick(&[Trouble::Refusing, Trouble::Silent]))
}

fn slow_writes(planner: &Planner) -> Option<Plan> {
    planner.trouble(Trouble::SlowWrites)
}

/// A router is killed or stopped with writes that may still land.
fn end_while_writing(planner: &Planner) -> Option<Plan> {
    let dice = planner.dice;
    let (router, at) = (planner.any(&ROUTERS)?, dice.roll(100..=2 * LEASE));
    let trouble = dice.pick(&[Trouble::SlowWrites, Trouble::Silent]);
    let end = dice.pick(&[Action::Kill, Action::Kill, Action::Stop]);
    Some(vec![
        (0, Action::Trouble(vec![router], trouble)),
        (at, end(router)),
        (at + dice.pick(&[0, LEASE]), Action::Recover(vec![router])),
        (at + planner.time(), Action::Boot(router)),
    ])
}

/// A router dies with writes that no other took. It restarts at once, and may be gone again before
/// they have landed.
fn orphan_writes(planner: &Planner) -> Option<Plan> {
    let (router, at) = (planner.any(&ROUTERS)?, 400);
    let mut plan = vec![
        (0, Action::Trouble(ROUTERS.into(), Trouble::Refusing)),
        (0, Action::Trouble(vec![router], Trouble::Silent)),
        (at, Action::Kill(router)),
        (at, Action::Recover(ROUTERS.into())),
        (at, Action::Boot(router)),
    ];
    plan.extend(
        BACKENDS.into_iter().flat_map(|it| [(at, Action::Kill(it)), (at, Action::Boot(it))]),
    );
    let end = match planner.dice.roll(0..=2) {
        0 => return Some(plan),
        1 => Action::Stop(router),
        _ => planner.order(router),
    };
    plan.extend([(at + planner.dice.roll(50..=200), end), (at + 4 * LEASE, Action::Boot(router))]);
    Some(plan)
}

/// A router dies with deliveries that a proxy has not had, and is back before the list changes.
fn quick_restart(planner: &Planner) -> Option<Plan> {
    let dice = planner.dice;
    let (router, proxy) = (planner.any(&ROUTERS)?, planner.any(&PROXIES)?);
    let at = dice.roll(TICK..=LINK_TIMEOUT / 2);
    Some(vec![
        (0, Action::Partition(router, proxy)),
        (at, Action::PowerOff(router)),
        (at, Action::Mend(router, proxy)),
        (at + dice.roll(TICK..=300), Action::Boot(router)),
    ])
}

/// The same, while the router cannot reach the others, and so writes with no witness.
fn lost_witness(planner: &Planner) -> Option<Plan> {
    let mut plan = quick_restart(planner)?;
    let (at, Action::PowerOff(router)) = plan[1] else { unreachable!("that is its second action") };
    for other in ROUTERS.into_iter().filter(|&other| other != router) {
        plan.extend([(0, Action::Partition(router, other)), (at, Action::Mend(router, other))]);
        plan.extend(planner.dice.one_in(2).then_some((0, Action::Cut(router, other))));
    }
    Some(plan)
}

/// A router with writes to retry is away for long enough to lapse, and perhaps to be evicted.
fn exile(planner: &Planner) -> Option<Plan> {
    let (router, at) = (planner.any(&ROUTERS)?, 300);
    let back = at + planner.dice.roll(2 * LEASE..=4 * LEASE);
    let away = match planner.dice.one_in(2) {
        true => Action::Freeze(router),
        false => Action::Trouble(vec![router], Trouble::Refusing),
    };
    Some(vec![
        (0, Action::Trouble(vec![router], Trouble::SlowWrites)),
        (at, away),
        (at, Action::Boot(planner.dice.pick(&ROUTERS))),
        (back, Action::Thaw(router)),
        (back, Action::Recover(vec![router])),
    ])
}

fn skew(planner: &Planner) -> Option<Plan> {
    let skew = planner.dice.roll(0..=2 * MAX_SKEW) as i64 - MAX_SKEW as i64;
    Some(vec![(0, Action::Skew(vec![planner.any(&servers())?], skew))])
}

fn join(planner: &Planner) -> Option<Plan> {
    Some(vec![(0, Action::Boot(planner.dice.pick(&ROUTERS)))])
}

fn stop(planner: &Planner) -> Option<Plan> {
    let host = planner.any(&[&ROUTERS[..], &PROXIES].concat())?;
    Some(vec![(0, Action::Stop(host)), (planner.time() + 200, Action::Boot(host))])
}

/// A router stops while the backends cannot reach another, so a third writes topics that it has
/// only just been given. The proxies' registrations there are late.
fn hurried_handover(planner: &Planner) -> Option<Plan> {
    let mut routers = planner.up(&ROUTERS);
    planner.dice.shuffle(&mut routers);
    let [leaving, unreached, heir, ..] = routers[..] else { return None };
    let time = LINK_TIMEOUT * 2 / 3;
    let mut plan = vec![(0, Action::Stop(leaving)), (planner.time() + time, Action::Boot(leaving))];
    for backend in BACKENDS {
        plan.push((0, Action::Cut(backend, unreached)));
        plan.push((5 * TICK, Action::Partition(backend, unreached)));
        plan.push((time, Action::Mend(backend, unreached)));
    }
    for proxy in PROXIES {
        plan.extend([(0, Action::Partition(proxy, heir)), (time, Action::Mend(proxy, heir))]);
    }
    Some(plan)
}

fn order(planner: &Planner) -> Option<Plan> {
    let router = planner.dice.pick(&ROUTERS);
    Some(vec![(0, planner.order(router)), (planner.time() + 200, Action::Boot(router))])
}

/// An owner holds its commands for long enough that their callers go on at its backup.
fn stall(planner: &Planner) -> Option<Plan> {
    let router = planner.any(&ROUTERS)?;
    let time = planner.dice.roll(LINK_TIMEOUT..=2 * LEASE);
    Some(vec![(0, Action::Freeze(router)), (time, Action::Thaw(router))])
}

/// A router starts, or starts again, with a greater `cluster.shards`.
fn split(planner: &Planner) -> Option<Plan> {
    let router = planner.dice.pick(&ROUTERS);
    let end = planner.dice.pick(&[Action::Kill, Action::Stop]);
    let back = planner.dice.pick(&[0, 300, LEASE]);
    Some(vec![(0, Action::DoubleShards), (0, end(router)), (back, Action::Boot(router))])
}

/// One clock, or every clock at once, is a day off for a time.
fn step_clocks(planner: &Planner) -> Option<Plan> {
    let hosts = if planner.dice.one_in(2) { servers() } else { vec![planner.any(&servers())?] };
    let step = planner.dice.pick(&[1, 1, -1]) * DAY as i64;
    planner.for_a_time(Action::Skew(hosts.clone(), step), Action::Skew(hosts, 0))
}

impl Planner<'_> {
    fn up(&self, hosts: &[Host]) -> Vec<Host> {
        hosts.iter().copied().filter(|host| self.running.contains(host)).collect()
    }

    fn any(&self, hosts: &[Host]) -> Option<Host> {
        self.dice.try_pick(&self.up(hosts))
    }

    /// Around each timeout: unnoticed, a lost link, a lost lease, a lapse and an eviction.
    fn time(&self) -> Millis {
        self.dice.roll(TICK..=self.dice.pick(&[300, LINK_TIMEOUT + 200, 2 * LEASE, 4 * LEASE]))
    }

    fn for_a_time(&self, begin: Action, end: Action) -> Option<Plan> {
        Some(vec![(0, begin), (self.time(), end)])
    }

    fn trouble(&self, trouble: Trouble) -> Option<Plan> {
        let routers = if self.dice.one_in(3) { ROUTERS.into() } else { vec![self.any(&ROUTERS)?] };
        self.for_a_time(Action::Trouble(routers.clone(), trouble), Action::Recover(routers))
    }

    fn order(&self, router: Host) -> Action {
        let order = self.dice.pick(&[Call::Drain, Call::Remove]);
        Action::Order(order(RouterName { name: router.to_string() }))
    }

    /// Two hosts that talk to each other, in either order.
    fn route(&self) -> Option<(Host, Host)> {
        let (a, b) = match self.dice.roll(0..=4) {
            0..=1 => (self.any(&ROUTERS)?, self.any(&PROXIES)?),
            2..=3 => (self.any(&ROUTERS)?, self.any(&BACKENDS)?),
            _ => (self.any(&PROXIES)?, Host::Players),
        };
        Some(self.dice.pick(&[(a, b), (b, a)]))
    }
}
