//! Which datacenter to use, and how many replicas are safe there.

use scylla::cluster::{ClusterState, metadata::Strategy};

use super::{CqlConfig, CqlError};

const DEFAULT_REPLICAS: usize = 3;

pub struct Placement {
    pub datacenter: String,
    nodes: usize,
    replicas: usize,
}

impl Placement {
    pub fn new(cluster: &ClusterState, config: &CqlConfig) -> Result<Self, CqlError> {
        let nodes = cluster.get_nodes_info().iter();
        Self::among(nodes.filter_map(|node| node.datacenter.as_deref()).collect(), config)
    }

    /// The `replication` option of a keyspace.
    pub fn to_cql(&self) -> String {
        let datacenter = self.datacenter.replace('\'', "''");
        format!("{{'class': 'NetworkTopologyStrategy', '{datacenter}': {}}}", self.replicas)
    }

    pub fn check(&self, keyspace: &str, strategy: &Strategy) -> Result<(), CqlError> {
        let Self { datacenter, nodes, replicas } = self;
        let fault = match strategy {
            Strategy::NetworkTopologyStrategy { datacenter_repfactors } => {
                let held = datacenter_repfactors.get(datacenter).copied().unwrap_or(0);
                if held >= *replicas && held / 2 < *nodes {
                    return Ok(());
                }
                format!(
                    "has replication factor {held} in {datacenter}, where {nodes} node(s) call for \
                     {replicas} (see `replication_factor`)"
                )
            }
            _ => "does not use NetworkTopologyStrategy".into(),
        };
        Err(CqlError::Keyspace(format!(
            "keyspace {keyspace} {fault}. Run ALTER KEYSPACE {keyspace} WITH replication = {}, \
             keeping any other datacenter, and then a full repair",
            self.to_cql()
        )))
    }

    /// Takes the datacenter of each node.
    fn among(mut all: Vec<&str>, config: &CqlConfig) -> Result<Self, CqlError> {
        let datacenter = config.datacenter.as_deref().or(all.first().copied()).unwrap_or_default();
        let nodes = all.iter().filter(|&&name| name == datacenter).count();
        if nodes == 0 || (config.datacenter.is_none() && nodes < all.len()) {
            all.sort_unstable();
            all.dedup();
            let names = all.join(", ");
            return Err(CqlError::Config(format!("set `datacenter` to one of: {names}")));
        }
        let replicas = config.replication_factor.unwrap_or(nodes.min(DEFAULT_REPLICAS));
        if replicas > nodes {
            return Err(CqlError::Config(format!(
                "`replication_factor` is {replicas}, but {datacenter} has only {nodes} node(s)"
            )));
        }
        Ok(Self { datacenter: datacenter.into(), nodes, replicas })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_follow_the_nodes_of_one_datacenter() {
        let east = CqlConfig { datacenter: Some("east".into()), ..CqlConfig::default() };
        for (nodes, replicas) in [(1, 1), (2, 2), (3, 3), (9, 3)] {
            let mut all = vec!["east"; nodes];
            assert_eq!(
                Placement::among(all.clone(), &CqlConfig::default()).unwrap().replicas,
                replicas
            );
            all.insert(0, "west");
            assert_eq!(Placement::among(all.clone(), &east).unwrap().replicas, replicas);
            let error = Placement::among(all, &CqlConfig::default()).err().unwrap();
            assert!(error.to_string().ends_with("one of: east, west"), "{error}");
        }
    }

    #[test]
    fn an_existing_keyspace_needs_enough_replicas_and_a_quorum() {
        let accepts = |nodes, replication_factor, held| {
            let config = CqlConfig { replication_factor, ..CqlConfig::default() };
            let datacenter_repfactors = [("east".into(), held)].into();
            let strategy = Strategy::NetworkTopologyStrategy { datacenter_repfactors };
            Placement::among(vec!["east"; nodes], &config).unwrap().check("k", &strategy).is_ok()
        };
        assert!(accepts(1, None, 1) && accepts(5, None, 3) && accepts(5, None, 5));
        assert!(accepts(2, None, 3) && accepts(3, Some(1), 1));
        assert!(!accepts(3, None, 1) && !accepts(1, None, 3) && !accepts(1, None, 0));
    }
}
