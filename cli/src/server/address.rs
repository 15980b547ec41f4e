//! Where this process's router listens, and what others call it.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;

use super::listeners::bind;
use crate::config::{Config, DEFAULT_LINK_PORT};

/// The link listener, the router's name and the address that others dial.
///
/// Several `serve` processes on one host take any free link port. Each is named after its backend
/// port instead, so that it gets its topics back after a restart.
pub async fn take_place(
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
