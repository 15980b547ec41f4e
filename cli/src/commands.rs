//! The commands that talk to a running server.

pub mod backup;
pub mod cluster;
pub mod config;
pub mod get;
pub mod post;
mod progress;
pub mod restore;
pub mod token;
pub mod wallet;
pub mod watch;

use anyhow::Result;
use tidings_client::Backend;

use crate::{
    config::{Config, DEFAULT_API_LISTEN, Secret},
    data_folder::DataFolder,
};

#[derive(clap::Args)]
pub struct BackendFlags {
    /// The server's backend port [default: that of the server on the data folder, else 127.0.0.1:7701]
    #[arg(long, global = true, value_name = "HOST:PORT", alias = "api-listen")]
    api: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl BackendFlags {
    fn connect(&self, config: &Config) -> Result<Backend> {
        let folder = DataFolder(&config.data);
        let address = match self.api.clone().or(config.api_listen.clone()) {
            Some(address) => address,
            None => folder.addresses()?.map_or(DEFAULT_API_LISTEN.into(), |found| found.api_listen),
        };
        Ok(Backend::new(&url("http", &address), &folder.secret(Secret::ApiKey)?)?)
    }
}

fn url(scheme: &str, address: &str) -> String {
    if address.contains("://") { address.into() } else { format!("{scheme}://{address}") }
}
