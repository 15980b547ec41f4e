//! The router list of a server that is alone with its store.

use async_trait::async_trait;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use tidings_proto::link::{Lease, Topology};
use tidings_store::{Registry, StoreError};

/// Kept in memory, so that one server runs the same logic as a cluster.
#[derive(Default)]
pub struct SoloRegistry {
    topology: Mutex<Topology>,
    leases: Mutex<BTreeMap<String, Lease>>,
}

#[async_trait]
impl Registry for SoloRegistry {
    async fn topology(&self) -> Result<Topology, StoreError> {
        Ok(self.topology.lock().clone())
    }

    async fn swap_topology(&self, next: &Topology) -> Result<bool, StoreError> {
        let mut topology = self.topology.lock();
        let follows = topology.version + 1 == next.version;
        if follows {
            topology.clone_from(next);
        }
        Ok(follows)
    }

    async fn renew_lease(&self, router: &str, lease: &Lease) -> Result<(), StoreError> {
        self.leases.lock().insert(router.to_owned(), lease.clone());
        Ok(())
    }

    async fn leases(&self) -> Result<Vec<(String, Lease)>, StoreError> {
        Ok(self.leases.lock().clone().into_iter().collect())
    }
}
