//! Where a server's port is, and how a TCP connection to it is made.

use std::{io, net::SocketAddr};

use hyper::Uri;
use tidings_proto::Error;
use tidings_tls::{Stream, Trust};
use tokio::net::TcpStream;
use tokio_util::either::Either;

#[derive(Clone)]
pub(crate) struct Address {
    /// An IPv6 address keeps its brackets.
    pub host: String,
    /// The host, with the port if the URL has one.
    pub authority: String,
    /// Without a lone `/`.
    pub path: String,
    pub trust: Trust,
    pub is_secure: bool,
    port: u16,
}

impl Address {
    /// `schemes` are the plain ones. Each may have an `s` added.
    pub fn parse(url: &str, schemes: &[&str], trust: Trust) -> Result<Self, Error> {
        let parse = || {
            let uri: Uri = url.parse().ok()?;
            let (scheme, authority, host) = (uri.scheme_str()?, uri.authority()?, uri.host()?);
            let is_secure = !schemes.contains(&scheme);
            if host.is_empty() || (is_secure && !schemes.contains(&scheme.strip_suffix('s')?)) {
                return None;
            }
            let port = match authority.as_str().strip_prefix(host)? {
                "" if is_secure => 443,
                "" => 80,
                _ => uri.port_u16()?,
            };
            let path = uri.path_and_query()?.as_str();
            let path = if path == "/" { "" } else { path }.into();
            let (host, authority) = (host.into(), authority.to_string());
            Some(Self { host, authority, path, trust, is_secure, port })
        };
        parse().ok_or_else(|| Self::wrong(schemes[0]))
    }

    pub fn wrong(scheme: &str) -> Error {
        Error::invalid(format!("url: must look like {scheme}://HOST:PORT or {scheme}s://HOST:PORT"))
    }

    /// With `scheme` made secure if the address is.
    pub fn url(&self, scheme: &str, path: &str) -> String {
        format!("{scheme}{}://{}{path}", if self.is_secure { "s" } else { "" }, self.authority)
    }

    /// Also gives the address that answered. `protocol` is named to a server that has TLS.
    pub async fn connect(&self, protocol: &str) -> io::Result<(Stream<TcpStream>, SocketAddr)> {
        let tcp = TcpStream::connect(format!("{}:{}", self.host, self.port)).await?;
        tcp.set_nodelay(true)?;
        let peer = tcp.peer_addr()?;
        if self.is_secure {
            return Ok((self.trust.connect(&self.host, &[protocol], tcp).await?, peer));
        }
        Ok((Either::Left(tcp), peer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_port_and_other_urls_are_refused() {
        let parse = |url| Address::parse(url, &["ws", "http"], Trust::default());
        for (given, port, url) in [
            ("ws://a:1", 1, "ws://a:1"),
            ("http://[::1]:1/", 1, "ws://[::1]:1"),
            ("ws://a/game/v1/ws", 80, "ws://a/game/v1/ws"),
            ("wss://a", 443, "wss://a"),
            ("https://a:1", 1, "wss://a:1"),
        ] {
            let address = parse(given).unwrap();
            assert_eq!((address.port, &*address.url("ws", &address.path)), (port, url));
        }
        for url in ["", "a:1", "ftp://a:1", "wsss://a", "ws://a:99999", "ws://me:secret@a:1"] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
