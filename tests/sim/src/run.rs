//! One seed: a time of faults, then healing, then proof that the cluster works again.

use std::sync::Arc;

use crate::{
    Bug, Feature, Report,
    cells::Cells,
    cluster::{Cluster, LEASE},
    faults::Faults,
    features::Features,
    trace::{self, note},
    workload::{Unsettled, Workload},
    world::{Millis, Phase, World},
};

const FAULT_TIME: Millis = 6000;

/// Enough for a dead router to be evicted and another to join, for that to tend its shards, and for a
/// dead proxy's presence lease to run out.
const RECOVERY_TIME: Millis = 20 * LEASE;

/// An audit may send hundreds of unanswered transactions again, one at a time.
const PROBING_TIME: Millis = 2 * RECOVERY_TIME;

/// How long all must stay settled, so that a late write or read cannot come after the verdict.
const STEADY_TIME: Millis = 700;

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub trace: bool,
    pub bug: Option<Bug>,
    /// The features, in place of plain posts.
    pub features: bool,
    pub only: Option<Feature>,
}

pub fn run(seed: u64, options: Options) -> Report {
    trace::record(seed, options, || {
        let world = World::new(seed, options.bug);
        let workload: Arc<dyn Workload> =
            if options.features { Features::new(&world, options.only) } else { Cells::new(&world) };
        let mut cluster = Cluster::start(&world, workload);
        let mut faults = Faults::new(&world, options.features);
        while world.now() < FAULT_TIME {
            faults.inject(&mut cluster);
            cluster.step();
        }
        faults.heal(&mut cluster);
        if settle(&world, &mut cluster, Phase::Healing, STEADY_TIME) {
            settle(&world, &mut cluster, Phase::Probing, 0);
        }
    })
}

fn settle(world: &World, cluster: &mut Cluster, phase: Phase, steady: Millis) -> bool {
    note!("{phase:?}");
    world.set_phase(phase);
    let time = if phase == Phase::Probing { PROBING_TIME } else { RECOVERY_TIME };
    let (deadline, mut unsettled_at) = (world.now() + time, world.now());
    loop {
        cluster.supervise();
        // Comparing every copy with the store is too dear for every tick.
        (0..5).for_each(|_| cluster.step());
        match cluster.settled() {
            Ok(()) if world.now() >= unsettled_at + steady => return true,
            Ok(()) => {}
            Err(_) if world.now() < deadline => unsettled_at = world.now(),
            Err(Unsettled(check, why)) => {
                trace::violate(check, format!("{phase:?}: {why}"));
                return false;
            }
        }
    }
}
