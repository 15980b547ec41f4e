//! Wires the roles of one process together, and stops them in order.

mod banner;
mod credentials;
mod routing;
mod system;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tidings_api::{Api, BackendPort, Gauges, PlayerRules, Readiness, Secrets};
use tidings_link::{Routers, TcpDialer, wire};
use tidings_proto::SystemClock;
use tidings_proxy::Proxy;
use tidings_router::{Exit, LocalDialer};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use self::{
    credentials::Credentials,
    routing::{LocalRouter, Storage},
};
use crate::{
    config::{Config, DEFAULT_API_LISTEN, DEFAULT_LISTEN, Secret},
    data_folder::{Addresses, DataFolder},
    keys_file::KeysFile,
};

/// How long a stopping proxy tries to report that its players have left. Its lease does the rest.
const REPORTING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    All,
    Router,
    Proxy,
    Api,
}

/// What a process listens on.
struct Ports {
    client: Option<SocketAddr>,
    backend: Option<SocketAddr>,
    link: Option<String>,
}

pub async fn run(role: Role, config: Config) -> Result<()> {
    system::raise_file_limit();
    let stopping = CancellationToken::new();
    let _signals = system::cancel_on_signal(stopping.clone())?;
    let Some(server) =
        stopping.run_until_cancelled(Server::start(role, &config, stopping.clone())).await
    else {
        return Ok(());
    };
    let mut server = server?;
    let result = server.serve(role, &config).await;
    server.stop().await;
    result
}

impl Role {
    fn includes(self, part: Self) -> bool {
        self == Self::All || self == part
    }
}

struct Server {
    ports: Ports,
    router: Option<LocalRouter>,
    proxy: Option<Arc<Proxy>>,
    api: Option<Arc<Api>>,
    routers: Option<Arc<Routers>>,
    stopping: CancellationToken,
    close_backend: CancellationToken,
    /// The proxy's and the backend port's. They end by themselves once told to.
    tasks: JoinSet<()>,
    /// The links and the API's own work. They end by being dropped.
    background: JoinSet<()>,
}

impl Server {
    async fn start(role: Role, config: &Config, stopping: CancellationToken) -> Result<Self> {
        // First, so that a second process on the folder is told that, and changes nothing.
        let storage =
            OptionFuture::from(role.includes(Role::Router).then(|| Storage::open(role, config)))
                .await
                .transpose()?;
        let source = storage.as_ref().map(|storage| storage.source.clone());
        let folder = DataFolder(&config.data);
        if role == Role::All {
            folder.generate(Secret::ApiKey)?;
            folder.generate(Secret::TokenSecret)?;
        }
        let link_secret =
            Secret::LinkSecret.read()?.map_or_else(|| folder.secret(Secret::ApiKey), Ok)?;
        let link_secret = wire::Secret::new(&link_secret);
        let Credentials { keys, token_secrets } =
            Credentials::new(role, config, &KeysFile::load(config)?)?;
        let secrets = Secrets { token: None, moderation: Secret::ModerationSecret.read()? };

        let listen =
            role.includes(Role::Proxy).then(|| config.listen.as_deref().unwrap_or(DEFAULT_LISTEN));
        let api_listen =
            config.api_listen.as_deref().or(role.includes(Role::Api).then_some(DEFAULT_API_LISTEN));
        let client_port = OptionFuture::from(listen.map(|address| bind(address, "--listen")))
            .await
            .transpose()?;
        let backend_port =
            OptionFuture::from(api_listen.map(|address| bind(address, "--api-listen")))
                .await
                .transpose()?;
        let address =
            |port: &Option<TcpListener>| port.as_ref().map(TcpListener::local_addr).transpose();
        let (client, backend) = (address(&client_port)?, address(&backend_port)?);

        let serve_port = backend.filter(|_| role == Role::All).map(|backend| backend.port());
        let router = storage
            .map(|storage| LocalRouter::start(storage, config, serve_port, link_secret.clone()));
        let router = OptionFuture::from(router).await.transpose()?;
        let mut server = Self {
            ports: Ports {
                client,
                backend,
                link: router.as_ref().and_then(LocalRouter::link_address),
            },
            routers: (role != Role::Router).then(|| routers(config, router.as_ref(), link_secret)),
            router,
            proxy: None,
            api: None,
            stopping,
            close_backend: CancellationToken::new(),
            tasks: JoinSet::new(),
            background: JoinSet::new(),
        };

        if let Some(routers) = server.routers.clone() {
            let api = Api::new(
                routers.clone(),
                config.limits.clone(),
                config.namespaces.clone(),
                config.features(),
                &secrets,
                Arc::new(SystemClock),
            )?;
            source.iter().for_each(|source| api.offer_backups(source));
            api.set_token_secrets(&token_secrets)?;
            if let Some(listener) = client_port {
                server.start_proxy(config, PlayerRules(api.clone()), routers.clone(), listener)?;
            }
            server.api = Some(api.clone());
            server.background.spawn(routers.run());
            server.background.spawn(async move { api.run().await });
        }
        let keys = Arc::new(keys);
        let api = server.api.clone();
        server.background.spawn(credentials::follow(role, config.clone(), keys.clone(), api));
        if let Some(listener) = backend_port {
            let gauges = server.gauges(config);
            let mut port = BackendPort::new(server.readiness(), gauges, keys, &config.limits);
            if let Some(api) = server.api.as_ref().filter(|_| role.includes(Role::Api)) {
                port = port.with_api(api);
            }
            server.tasks.spawn(port.serve(listener, server.close_backend.clone()));
        }
        Ok(server)
    }

    fn start_proxy(
        &mut self,
        config: &Config,
        rules: PlayerRules,
        routers: Arc<Routers>,
        listener: TcpListener,
    ) -> Result<()> {
        let (mut settings, limits) = (config.proxy.clone(), config.limits.clone());
        settings.connections = settings.connections.min(system::files_for_clients());
        let proxy = Proxy::new(
            settings,
            limits,
            Arc::new(rules),
            routers,
            Arc::new(SystemClock),
            system::random()?,
        );
        self.proxy = Some(proxy.clone());
        self.tasks.spawn(async move {
            tokio::join!(proxy.run(), proxy.listen(listener));
        });
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        let (stopping, routers) = (self.stopping.clone(), self.routers.clone());
        let router = self.router.as_ref().map(|local| local.router.clone());
        Arc::new(move || match (&routers, &router) {
            _ if stopping.is_cancelled() => Err("the server is stopping"),
            (Some(routers), _) if !routers.is_linked() => Err("no router can be reached"),
            (None, Some(router)) if !router.is_ready() => {
                Err("the router is draining or holds no lease")
            }
            _ => Ok(()),
        })
    }

    fn gauges(&self, config: &Config) -> Gauges {
        let (proxy, routers) = (self.proxy.clone(), self.routers.clone());
        let router = self.router.as_ref().map(|local| local.router.clone());
        let embedded = (router.is_some() && config.store.is_none()).then(|| config.data.clone());
        Arc::new(move || {
            proxy.iter().for_each(|proxy| proxy.measure());
            routers.iter().for_each(|routers| routers.measure());
            router.iter().for_each(|router| router.measure());
            embedded.iter().for_each(|folder| system::measure_disk(folder));
        })
    }

    /// Returns when the process should stop.
    async fn serve(&mut self, role: Role, config: &Config) -> Result<()> {
        let announce = async {
            if let Some(routers) = &self.routers {
                routers.linked().await;
            }
            if let (Role::All, Some(client), Some(backend)) =
                (role, self.ports.client, self.ports.backend)
                && config.data.exists()
            {
                DataFolder(&config.data).record(&Addresses {
                    listen: client.to_string(),
                    api_listen: backend.to_string(),
                })?;
            }
            banner::show(role, config, &self.ports);
            self.stopping.cancelled().await;
            Ok(())
        };
        let router_ends = async {
            let Some(router) = &mut self.router else { return std::future::pending().await };
            match router.exit().await {
                Exit::Removed if role == Role::All => {
                    tracing::info!("{}; still serving clients and backends", Exit::Removed);
                    std::future::pending().await
                }
                exit @ (Exit::Removed | Exit::Left) => {
                    tracing::info!("{exit}");
                    Ok(())
                }
                exit => Err(exit.into()),
            }
        };
        let outdated = async {
            let Some(routers) = &self.routers else { return std::future::pending().await };
            routers.outdated().await;
            anyhow::anyhow!(tidings_link::NEW_GENERATION)
        };
        tokio::select! {
            error = outdated => Err(error),
            result = announce => result,
            result = router_ends => result,
            () = self.stopping.cancelled() => Ok(()),
        }
    }

    /// Clients move first, then backends' calls finish, and only then does the router leave.
    async fn stop(self) {
        self.stopping.cancel();
        tracing::info!("draining");
        OptionFuture::from(self.proxy.as_ref().map(|proxy| proxy.drain())).await;
        self.close_backend.cancel();
        self.tasks.join_all().await;
        if let Some(api) = &self.api {
            let _ = timeout(REPORTING_TIME, api.finish_reporting()).await;
        }
        drop(self.background);
        OptionFuture::from(self.router.map(LocalRouter::stop)).await;
        tracing::info!("stopped");
    }
}

fn routers(config: &Config, local: Option<&LocalRouter>, secret: wire::Secret) -> Arc<Routers> {
    let remote = TcpDialer { secret, settings: config.cluster.clone() };
    match local {
        Some(local) => Routers::new(
            LocalDialer { router: local.router.clone(), remote },
            vec![local.address.clone()],
        ),
        None => Routers::new(remote, config.routers.clone()),
    }
}

async fn bind(address: &str, flag: &str) -> Result<TcpListener> {
    system::listen(address)
        .await
        .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
}
