//! What a server prints once it is ready.

use std::path::Path;

use super::{Ports, Role};
use crate::{
    config::{Config, Secret},
    data_folder::DataFolder,
    output::print,
};

const SAMPLE_EVENT: &str = r#"{"topic":"match:7","key":"score","field":"red","value":"1"}"#;

pub(super) fn show(role: Role, config: &Config, ports: &Ports) {
    let folder = DataFolder(&config.data);
    let backend = if role.includes(Role::Api) {
        ("backends", " (HTTP and gRPC)")
    } else {
        ("health", "/readyz")
    };
    let store = config.store.clone().unwrap_or_else(|| folder.store().display().to_string());
    let source = |secret: Secret| match secret.read() {
        Ok(Some(_)) => format!("from {}", secret.variable()),
        _ => format!("in {}", folder.secret_file(secret).display()),
    };
    let facts = [
        ("clients", ports.client.map(|address| format!("ws://{address}/v1/ws"))),
        (backend.0, ports.backend.map(|address| format!("http://{address}{}", backend.1))),
        (
            "console",
            ports
                .backend
                .filter(|_| role.includes(Role::Api))
                .map(|at| format!("http://{at}/console/")),
        ),
        ("keys", config.keys_file.as_ref().map(|path| format!("in {}", path.display()))),
        ("links", ports.link.clone()),
        ("store", role.includes(Role::Router).then_some(store)),
        ("API key", role.includes(Role::Api).then(|| source(Secret::ApiKey))),
        ("token secret", role.includes(Role::Proxy).then(|| source(Secret::TokenSecret))),
    ];
    let mut text = format!("Tidings {} is ready.\n", env!("CARGO_PKG_VERSION"));
    for (name, fact) in facts {
        text.extend(fact.map(|fact| format!("  {name:14}{fact}\n")));
    }
    if role == Role::All {
        text += &suggestions(config, ports);
    }
    // A server carries on without a reader.
    let _ = print(text);
}

fn suggestions(config: &Config, ports: &Ports) -> String {
    let mut tidings = quote(&std::env::args_os().next().unwrap_or("tidings".into()));
    if config.data != Config::default().data {
        tidings += &format!(" --data {}", quote(&config.data));
    }
    // The commands find the ports in the data folder, but a cluster's servers may have none.
    let (mut proxy, mut api) = Default::default();
    if let (Some(_), Some(client), Some(backend)) = (&config.store, ports.client, ports.backend) {
        (proxy, api) = (format!(" --proxy {client}"), format!(" --api {backend}"));
    }
    format!(
        "\nTry these in other terminals:\n  {tidings} watch match:7{proxy}\n  \
         echo '{SAMPLE_EVENT}' | {tidings} post -{api}\n  {tidings} get match:7{api}\n  \
         {tidings} token alice --read 'match:*'\n"
    )
}

fn quote(path: &impl AsRef<Path>) -> String {
    shlex::try_quote(&path.as_ref().to_string_lossy()).map(Into::into).unwrap_or_default()
}
