//! What every scenario is given, and how its runs are interleaved.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::builder::RangedU64ValueParser;

use crate::{
    graph::Graph,
    host::Host,
    peer::{
        Bun, Centrifugo, Channels, Cluster, KEYSPACE, Kind, Nats, Peer, Program, Tidings,
        open_database,
    },
    report::{Sample, Table},
    scenario::{game, interfaces, overload, wallet_spike},
};

pub struct Bench {
    pub host: Host,
    pub programs: Vec<Program>,
    pub runs: usize,
    /// About how long a run measures.
    pub length: Duration,
    /// Whether subscribers connect as `BARE`, and not as players.
    pub is_bare: bool,
    pub charts: PathBuf,
    pub graph: Option<PathBuf>,
    pub sizes: Sizes,
    pub cql: Option<String>,
    pub game: game::Flags,
    pub interfaces: interfaces::Flags,
    pub overload: overload::Flags,
    pub wallet_spike: wallet_spike::Flags,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Sizes {
    #[arg(long, default_value_t = 1000, value_parser = at_least(50))]
    pub topics: usize,
    #[arg(long, default_value_t = 10_000, value_parser = at_least(1))]
    pub connections: usize,
    /// Posts a second in `spread`
    #[arg(long, default_value_t = 2000, value_parser = at_least(1))]
    pub rate: usize,
    /// Posts in `spread` that are due at the same moment
    #[arg(long, default_value_t = 1, value_parser = at_least(1))]
    pub burst: usize,
    /// Players in `counters`
    #[arg(long, default_value_t = 600_000, value_parser = at_least(1))]
    pub counters: usize,
    /// Players on the large board in `ranking`
    #[arg(long, default_value_t = 1_000_000, value_parser = board_size())]
    pub ranked: usize,
    /// Players on the small board in `ranking` [default: a tenth of the large]
    #[arg(long, value_parser = board_size())]
    pub ranked_small: Option<usize>,
    /// Posts a second in `failover`, which has twice as many topics and connections
    #[arg(long, default_value_t = 500, value_parser = at_least(1))]
    pub failover_rate: usize,
    /// Connections in `comeback`, each with 100 topics of its own
    #[arg(long, default_value_t = 1500, value_parser = at_least(10))]
    pub comeback_connections: usize,
    /// How long each turn of `post-rate` lasts
    #[arg(long, default_value_t = 3000, value_parser = at_least(1))]
    pub post_rate_ms: usize,
    /// Cells in the larger store of `sustained`
    #[arg(long, default_value_t = 10_000_000, value_parser = RangedU64ValueParser::<usize>::from(1000..))]
    pub cells: usize,
    /// Deleted keys in the larger topic of `churn`
    #[arg(long, default_value_t = 1_200_000)]
    pub deleted: usize,
}

impl Bench {
    /// Subjects take turns, and turns at going first, so that drift in the machine falls on all alike.
    pub fn turns(&self, subjects: usize) -> impl Iterator<Item = usize> {
        (0..self.runs).flat_map(move |run| {
            eprintln!("run {} of {}", run + 1, self.runs);
            (0..subjects).map(move |turn| (run + turn) % subjects)
        })
    }

    pub fn program(&self, kind: Kind) -> Result<&Path> {
        let program = self.programs.iter().find(|program| program.kind == kind);
        Ok(&program.with_context(|| format!("it needs {} among --peers", kind.name()))?.path)
    }

    pub async fn tidings(&self) -> Result<Tidings> {
        let server = Tidings::start(&self.host, self.program(Kind::Tidings)?).await?;
        Ok(if self.is_bare { server.bare() } else { server })
    }

    /// One server on an empty keyspace of the database, or else on the embedded store.
    pub async fn tidings_on(&self, cql: Option<&str>, toml: &str) -> Result<Tidings> {
        let mut store = String::new();
        if let Some(cql) = cql {
            open_database(cql).await?;
            store = format!("store = 'cql://{cql}/{KEYSPACE}'\n");
        }
        Tidings::with_config(&self.host, self.program(Kind::Tidings)?, &(store + toml)).await
    }

    pub async fn cluster(&self) -> Result<Cluster<'_>> {
        self.cluster_with("").await
    }

    pub async fn cluster_with(&self, toml: &'static str) -> Result<Cluster<'_>> {
        let cql = self.cql.as_ref().context("it needs a database: --cql HOST:PORT")?;
        Cluster::start(&self.host, self.program(Kind::Tidings)?, cql, toml).await
    }

    pub fn graph(&self) -> Result<Graph> {
        self.graph.as_deref().map_or_else(|| Ok(Graph::made_up()), Graph::read)
    }

    pub fn routers(&self) -> Vec<&Program> {
        self.among_peers(&Kind::ROUTERS)
    }

    pub fn among_peers(&self, kinds: &[Kind]) -> Vec<&Program> {
        let find = |&kind| self.programs.iter().find(|program| program.kind == kind);
        kinds.iter().filter_map(find).collect()
    }

    pub fn router_table(&self, scenario: &'static str, setting: String) -> Table {
        Table::new(scenario, setting, self.routers().iter().map(|one| one.kind.name()).collect())
    }

    /// Each peer in its cheapest mode, which stores nothing.
    pub async fn start_router(&self, program: &Program) -> Result<Box<dyn Peer>> {
        let (host, path) = (&self.host, &program.path);
        let start = async {
            let peer: Box<dyn Peer> = match program.kind {
                Kind::Tidings => Box::new(self.tidings().await?),
                Kind::Bun => Box::new(Bun::start(host, path).await?),
                Kind::Centrifugo => Box::new(Centrifugo::start(host, path, Channels::Plain).await?),
                Kind::Nats => Box::new(Nats::start(host, path, "").await?),
                Kind::Valkey => bail!("Valkey has no WebSocket clients"),
            };
            anyhow::Ok(peer)
        };
        start.await.context(program.kind.name())
    }

    /// Each run gets a new server.
    pub async fn on_routers(
        &self,
        table: &mut Table,
        measure: impl AsyncFn(&dyn Peer) -> Result<Vec<Sample>>,
    ) -> Result<()> {
        let routers = self.routers();
        for subject in self.turns(routers.len()) {
            let peer = self.start_router(routers[subject]).await?;
            for sample in measure(&*peer).await.context(routers[subject].kind.name())? {
                table.add(subject, sample);
            }
        }
        Ok(())
    }

    pub fn save_chart(&self, name: &str, svg: &str) -> Result<()> {
        let file = self.charts.join(format!("{name}.svg"));
        fs::write(&file, svg).with_context(|| format!("cannot write {}", file.display()))?;
        eprintln!("drew {}", file.display());
        Ok(())
    }
}

pub fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    (least..=1_000_000).into()
}

fn board_size() -> RangedU64ValueParser<usize> {
    (1..=1_000_000_000).into()
}
