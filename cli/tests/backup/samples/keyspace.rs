//! A keyspace as CQL text, a statement to a line. It keeps write times, and leaves out TTLs.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use scylla::client::{session::Session, session_builder::SessionBuilder};
use serde_json::{Map, Value};
use tidings_store::CqlConfig;

pub async fn load(config: &CqlConfig, text: &str) {
    let (session, keyspace) = (connect(config).await, &config.keyspace);
    let cluster = session.get_cluster_state();
    let nodes = cluster.get_nodes_info();
    let (datacenter, copies) = (nodes[0].datacenter.as_ref().unwrap(), nodes.len().min(3));
    let replication = format!("{{'class': 'NetworkTopologyStrategy', '{datacenter}': {copies}}}");
    let create = format!("CREATE KEYSPACE {keyspace} WITH replication = {replication}");
    session.query_unpaged(create, ()).await.unwrap();
    session.use_keyspace(keyspace, false).await.unwrap();
    let (tables, rows): (Vec<_>, Vec<_>) =
        text.lines().partition(|line| line.starts_with("CREATE"));
    for lines in tables.chunks(1).chain(rows.chunks(16)) {
        try_join_all(lines.iter().map(|&line| session.query_unpaged(line, ()))).await.unwrap();
    }
}

/// Cassandra only.
pub async fn dump(config: &CqlConfig) -> String {
    let (session, keyspace) = (connect(config).await, &config.keyspace);
    session.use_keyspace(keyspace, false).await.unwrap();
    let (cluster, mut lines) = (session.get_cluster_state(), BTreeSet::new());
    for (name, table) in &cluster.get_keyspace(keyspace).unwrap().tables {
        let described =
            session.query_unpaged(format!("DESCRIBE TABLE {keyspace}.{name}"), ()).await;
        let described = described.unwrap().into_rows_result().unwrap();
        let (.., create) = described.first_row::<(&str, &str, &str, &str)>().unwrap();
        let create = create.split(" WITH ").next().unwrap().replace(&format!("{keyspace}."), "");
        lines.insert(Vec::from_iter(create.split_whitespace()).join(" ") + ";");

        let keys = [&table.partition_key[..], &table.clustering_key].concat();
        let insert = |row: &Map<_, _>, time: &Value| {
            let row = Value::from(row.clone()).to_string().replace('\'', "''");
            format!("INSERT INTO {name} JSON '{row}' DEFAULT UNSET USING TIMESTAMP {time};")
        };
        let values = Vec::from_iter(table.columns.iter().filter(|(name, _)| !keys.contains(name)));
        let times = values.iter().map(|(name, _)| format!(", writetime({name}) AS {name}_time"));
        let all =
            Vec::from_iter(table.columns.keys().cloned()).join(", ") + &String::from_iter(times);
        let rows = session.query_unpaged(format!("SELECT JSON {all} FROM {name}"), ()).await;
        for row in rows.unwrap().into_rows_result().unwrap().rows::<(&str,)>().unwrap() {
            let row: Value = serde_json::from_str(row.unwrap().0).unwrap();
            let pick = |names: &[String]| {
                Map::from_iter(names.iter().map(|n| (n.clone(), row[n].clone())))
            };
            let mut is_bare = keys.iter().all(|key| !row[key].is_null());
            for (column, about) in values.iter().filter(|(column, _)| !row[column].is_null()) {
                let is_static = about.kind == scylla::cluster::metadata::ColumnKind::Static;
                let mut part = pick(if is_static { &table.partition_key } else { &keys });
                part.insert((*column).clone(), row[column].clone());
                let time = &row[format!("{column}_time")];
                lines.insert(insert(&part, time.get(0).unwrap_or(time)));
                is_bare &= is_static;
            }
            if is_bare {
                lines.insert(insert(&pick(&keys), &0.into()));
            }
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

async fn connect(config: &CqlConfig) -> Session {
    let builder = SessionBuilder::new().known_nodes(&config.hosts);
    builder.keyspaces_to_fetch([&config.keyspace]).build().await.unwrap()
}
