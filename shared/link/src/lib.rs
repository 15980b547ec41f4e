//! How the other roles reach routers: topology, persistent links and failover.

mod encoder;
mod give_way;
mod link;
pub mod pipe;
mod ring;
mod routers;
mod settings;
mod shards;
mod tcp;
mod view;
pub mod watch;
pub mod wire;

pub use encoder::Encoder;
pub use give_way::give_way;
pub use link::{Link, LinkId};
pub use ring::Ring;
pub use routers::{Connection, Dialer, NEW_GENERATION, Routers, Sink};
pub use settings::Settings;
pub use shards::{FIRST_SHARDS, MOST_SHARDS, shard_name, shard_of};
pub use tcp::{TcpDialer, accept};
pub use view::{Route, View};
