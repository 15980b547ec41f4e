//! The router of this process: its store, its address and its task.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::OptionFuture;
use tidings_link::wire;
use tidings_proto::{SystemClock, link::Member};
use tidings_router::{Exit, Router, SoloRegistry};
use tidings_store::{CqlStore, EmbeddedStore, JournalStore, Registry, Store, backup::Source};
use tidings_tls::Tls;
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{Role, bind, system};
use crate::{
    config::{Config, DEFAULT_LINK_PORT},
    data_folder::DataFolder,
};

/// The name and address of a router that is alone with its store.
const SOLO: &str = "embedded";

pub struct Storage {
    store: Arc<dyn Store>,
    journals: Arc<dyn JournalStore>,
    pub source: Arc<dyn Source>,
    /// `None` for the embedded store, which no other router shares.
    registry: Option<Arc<dyn Registry>>,
}

pub struct LocalRouter {
    pub router: Arc<Router>,
    pub address: String,
    leave: CancellationToken,
    /// `None` once it has ended.
    task: Option<JoinHandle<Exit>>,
}

impl Storage {
    pub async fn open(role: Role, config: &Config) -> Result<Self> {
        let clock = Arc::new(SystemClock);
        let Some(url) = &config.store else {
            ensure!(
                role == Role::All,
                "a router needs the cluster's database: --store cql://HOST:PORT/KEYSPACE"
            );
            ensure!(
                config.advertise.is_none() && config.link_listen.is_none(),
                "--advertise and --link-listen are for a cluster, which needs --store cql://HOST:PORT/KEYSPACE"
            );
            let folder = DataFolder(&config.data);
            folder.create()?;
            let store = EmbeddedStore::open(&folder.store(), config.marker_retention, clock)?;
            let store = Arc::new(store);
            return Ok(Self {
                store: store.clone(),
                journals: store.clone(),
                source: store,
                registry: None,
            });
        };
        let cql = config.database(url)?;
        let store = Arc::new(CqlStore::connect(&cql, config.marker_retention, clock).await?);
        Ok(Self {
            store: store.clone(),
            journals: store.clone(),
            source: store.clone(),
            registry: Some(store),
        })
    }
}

impl LocalRouter {
    /// Returns once the router has joined. `serve_port` is the backend port of a `serve`.
    pub async fn start(
        storage: Storage,
        config: &Config,
        serve_port: Option<u16>,
        secret: wire::Secret,
        tls: Tls,
    ) -> Result<Self> {
        let place =
            OptionFuture::from(storage.registry.is_some().then(|| take_place(config, serve_port)))
                .await;
        let (listener, name, address) = match place.transpose()? {
            Some((listener, name, address)) => (Some(listener), name, address),
            None => (None, SOLO.into(), SOLO.into()),
        };
        let me = Member {
            name,
            address: address.clone(),
            epoch: system::random()?,
            secret_check: secret.check().into(),
            ..Member::default()
        };
        let registry = storage.registry.unwrap_or_else(|| Arc::new(SoloRegistry::default()));
        let (router, leave) = (
            Router::new(me, config.cluster.clone(), storage.store, registry),
            CancellationToken::new(),
        );
        router.host_journals(storage.journals, tidings_api::FeatureMachines, Arc::new(SystemClock));
        let task = tokio::spawn({
            let (router, leave) = (router.clone(), leave.clone());
            async move {
                let listen = OptionFuture::from(
                    listener.map(|listener| router.listen(listener, &secret, &tls)),
                );
                tokio::join!(router.run(leave), listen).0
            }
        });
        let mut local = Self { router: router.clone(), address, leave, task: Some(task) };
        tokio::select! {
            () = router.ready() => Ok(local),
            exit = local.exit() => Err(exit.into()),
        }
    }

    pub fn link_address(&self) -> Option<String> {
        (self.address != SOLO).then(|| self.address.clone())
    }

    pub async fn exit(&mut self) -> Exit {
        let Some(task) = &mut self.task else { return Exit::Left };
        let exit = task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.task = None;
        exit
    }

    pub async fn stop(mut self) {
        self.leave.cancel();
        self.exit().await;
    }
}

/// The link listener, the router's name and the address that others dial.
///
/// Several `serve` processes on one host take any free link port. Each is named after its backend
/// port instead, so that it gets its topics back after a restart.
async fn take_place(
    config: &Config,
    serve_port: Option<u16>,
) -> Result<(TcpListener, String, String)> {
    let (host, port) = match &config.advertise {
        Some(text) => split_host(text).map(|(host, port)| (Some(host), port))?,
        None => (None, None),
    };
    let default_port = if serve_port.is_some() { 0 } else { DEFAULT_LINK_PORT };
    let default =
        format!("{}:{}", host.as_deref().unwrap_or("127.0.0.1"), port.unwrap_or(default_port));
    let listener =
        bind(config.link_listen.as_ref().unwrap_or(&default), "--link-listen", config).await?;
    let bound = listener.local_addr()?;
    let host = host.unwrap_or_else(|| bracketed(bound.ip()));
    if host == "0.0.0.0" || host == "[::]" {
        bail!("other routers cannot dial {host}; give this host's address with --advertise");
    }
    let address = format!("{host}:{}", port.unwrap_or(bound.port()));
    Ok((
        listener,
        port.is_none()
            .then_some(serve_port)
            .flatten()
            .map_or(address.clone(), |port| format!("{host}:{port}")),
        address,
    ))
}

fn split_host(text: &str) -> Result<(String, Option<u16>)> {
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        return Ok((bracketed(ip.into()), None));
    }
    let Some((host, port)) = text.rsplit_once(':') else { return Ok((text.into(), None)) };
    let port = port
        .parse()
        .ok()
        .filter(|&port| port != 0)
        .context("--advertise takes HOST or HOST:PORT")?;
    Ok((host.into(), Some(port)))
}

fn bracketed(ip: IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}
