//! The scenarios.

mod beside_bun;
mod broadcast;
mod changes;
mod churn;
mod comeback;
mod counters;
mod crowd;
mod failover;
mod first_subscribe;
mod friends;
pub mod game;
mod growth;
mod hot_wallet;
pub mod interfaces;
mod latency;
mod memory;
mod operations;
pub mod overload;
mod post_rate;
mod ranking;
mod revocation;
mod rolling;
mod spread;
mod sustained;
mod topic_memory;
mod transfers;
mod transports;
mod wallet;
pub mod wallet_spike;
mod write;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{
    bench::{Bench, Sizes, at_least},
    peer::Kind,
    report::Table,
};

/// How long a server may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// The next nine, and the chart of their targets
    Compare,
    /// CPU, a lone post's latency and memory with nothing gathered, beside Bun, NATS and a send loop
    BesideBun,
    /// Memory for each topic that has one subscriber
    TopicMemory,
    /// CPU for one topic with many subscribers, with 1, 16 and 256 posts in flight
    Broadcast,
    /// Memory for each connection, with 1 and with 50 subscriptions
    Memory,
    /// A friend graph connects at once, and loads its snapshots
    Subscribe,
    /// The bytes that it takes to come back after a restart
    Reconnect,
    /// The greatest rate of fsynced posts
    Write,
    /// The greatest rate of debits from one wallet
    Wallet,
    /// `wallet` with one debit in each request
    WalletSingles,
    /// CPU and latency with paced posts over many topics
    Spread,
    /// The greatest such load with p99 under 50 ms
    Latency,
    /// Each feature through each interface, on a small and a large input
    Interfaces,
    /// `write` on ten times the cells
    WriteLarge,
    /// The greatest rate of transfers between wallets (with --cql, on the database too)
    Transfers,
    /// What the change feed takes off `write` (with --cql, on the database too)
    Changes,
    /// Costs at ten times the topics, subscribers, stored keys and chat history
    Growth,
    /// Posts to 10 million cells, through flushes and compactions, beside those of `write`
    Sustained,
    /// The cost of TLS, gRPC and QUIC
    Transports,
    /// Loading a topic that was just overwritten many times, against a quiet one
    FirstSubscribe,
    /// Many counters at saturation, durable and written behind
    Counters,
    /// The cost of a score, a rank, memory and a restart on a large board, against a small one
    Ranking,
    /// A friend graph connects with presence and automatic subscriptions, and reconnects
    Friends,
    /// Callers that hoard or flood, beside a bystander, within 1 GiB (one load needs --cql)
    Overload,
    /// A rising load on one wallet, beside one conditional write for each debit (needs --cql)
    WalletSpike,
    /// The longest delivery stall when a cluster's router is killed or frozen (needs --cql)
    Failover,
    /// How long 100,000 subscriptions take to come back on a restarted router (needs --cql)
    Comeback,
    /// The reads and stale notices when each router restarts in good order (needs --cql)
    Rolling,
    /// A cluster's greatest post rate, beside the bare driver's (needs --cql)
    PostRate,
    /// How soon unfriending, kicking, banning and a proxy's death show on another (needs --cql)
    Revocation,
    /// Reading a topic with very many deleted keys, against one with few (needs --cql)
    Churn,
    /// The database operations of each kind of call, and the greatest rate of chat (needs --cql)
    Operations,
    /// A whole game on a cluster, and what a million players would take (needs --cql)
    Game,
}

impl Scenario {
    pub fn parts(self) -> Vec<Self> {
        use Scenario::*;
        match self {
            Compare => {
                vec![
                    BesideBun,
                    TopicMemory,
                    Broadcast,
                    Memory,
                    Subscribe,
                    Reconnect,
                    Write,
                    Wallet,
                    WalletSingles,
                ]
            }
            one => vec![one],
        }
    }

    pub fn uses(self, kind: Kind) -> bool {
        let rivals: &[_] = match self {
            Self::Spread | Self::Latency | Self::Broadcast | Self::Memory => &Kind::ROUTERS,
            Self::BesideBun => &[Kind::Bun, Kind::Nats],
            Self::Subscribe => &[Kind::Centrifugo],
            Self::Reconnect => &[Kind::Centrifugo, Kind::Valkey],
            Self::Write => &[Kind::Valkey, Kind::Nats],
            Self::Wallet | Self::Transfers | Self::WriteLarge | Self::WalletSingles => {
                &[Kind::Valkey]
            }
            _ => &[],
        };
        kind == Kind::Tidings || rivals.contains(&kind)
    }

    pub async fn run(self, bench: &Bench) -> Result<Vec<Table>> {
        let name = self.to_possible_value().expect("none is hidden").get_name().to_owned();
        eprintln!("{name}");
        let table = match self {
            Self::Compare => unreachable!("it is run by its parts"),
            Self::Spread => spread::run(bench).await,
            Self::Latency => latency::run(bench).await,
            Self::Broadcast => broadcast::run(bench).await,
            Self::Memory => memory::run(bench).await,
            Self::Subscribe => crowd::subscribe(bench).await,
            Self::Reconnect => crowd::reconnect(bench).await,
            Self::Write => return write::run(bench).await.context(name),
            Self::Wallet => hot_wallet::run(bench, "wallet", &hot_wallet::BATCHED).await,
            Self::WalletSingles => {
                hot_wallet::run(bench, "wallet-singles", &hot_wallet::SINGLE).await
            }
            Self::BesideBun => return beside_bun::run(bench).await.context(name),
            Self::TopicMemory => topic_memory::run(bench).await,
            Self::Rolling => rolling::run(bench).await,
            Self::WriteLarge => write::run_large(bench).await,
            Self::Transfers => return transfers::run(bench).await.context(name),
            Self::Changes => return changes::run(bench).await.context(name),
            Self::Growth => growth::run(bench).await,
            Self::Sustained => sustained::run(bench).await,
            Self::Transports => transports::run(bench).await,
            Self::FirstSubscribe => first_subscribe::run(bench).await,
            Self::Counters => counters::run(bench).await,
            Self::Ranking => ranking::run(bench).await,
            Self::Friends => friends::run(bench).await,
            Self::Overload => return overload::run(bench).await.context(name),
            Self::WalletSpike => wallet_spike::run(bench).await,
            Self::Failover => failover::run(bench).await,
            Self::Comeback => comeback::run(bench).await,
            Self::PostRate => post_rate::run(bench).await,
            Self::Revocation => revocation::run(bench).await,
            Self::Churn => churn::run(bench).await,
            Self::Operations => operations::run(bench).await,
            Self::Game => return game::run(bench).await.context(name),
            Self::Interfaces => return interfaces::run(bench).await.context(name),
        };
        Ok(vec![table.context(name)?])
    }
}
