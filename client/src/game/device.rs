//! Signing in with a secret that the device keeps.

use std::{fmt::Display, time::Duration};

use futures_util::FutureExt;
use reqwest::{Url, redirect::Policy};
use tidings_proto::{Code, Credentials, Error, ErrorReply, LoginRequest};
use tidings_tls::Trust;

use super::Tokens;
use crate::address::Address;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A token source: give it to [`Client::connect`](super::Client::connect).
#[derive(Clone)]
pub struct Device {
    http: reqwest::Client,
    url: Url,
    request: LoginRequest,
}

impl Device {
    /// `url` is the one that the client connects to. A secret that is new makes a new account.
    pub fn new(url: &str, game: &str, secret: &str) -> Result<Self, Error> {
        Self::with_trust(url, game, secret, &Trust::default())
    }

    /// For a server whose certificate the operating system does not accept.
    pub fn with_trust(url: &str, game: &str, secret: &str, trust: &Trust) -> Result<Self, Error> {
        // No proxy, as for the socket; no redirect, which would pass the secret on.
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT);
        let tls = trust.config(&["http/1.1"]).map_err(failed)?;
        let (game, device_secret) = (game.into(), secret.into());
        Ok(Self {
            http: http.tls_backend_preconfigured(tls).build().map_err(failed)?,
            url: login_url(url)?,
            request: LoginRequest { game, device_secret, ..LoginRequest::default() },
        })
    }

    /// For the first run. Keep it, in the keychain if there is one.
    pub fn new_secret() -> Result<String, Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)
            .map_err(|error| Error::new(Code::Internal, error.to_string()))?;
        Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
    }

    /// Moves this device to the account that made a recovery code, and gives that player's id.
    pub async fn recover(&self, code: &str, remove_other_devices: bool) -> Result<String, Error> {
        let request =
            LoginRequest { code: code.into(), remove_other_devices, ..self.request.clone() };
        Ok(self.log_in(&request).await?.player)
    }

    async fn log_in(&self, request: &LoginRequest) -> Result<Credentials, Error> {
        let response =
            self.http.post(self.url.clone()).json(request).send().await.map_err(failed)?;
        let status = response.status();
        if status.is_success() {
            // The parser's complaint could quote a token.
            return response.json().await.map_err(|_| failed("the reply could not be read"));
        }
        let refusal = response.json().await.ok().and_then(|reply: ErrorReply| reply.error);
        Err(refusal.unwrap_or_else(|| failed(format_args!("the server answered {status}"))))
    }
}

impl From<Device> for Tokens {
    fn from(device: Device) -> Self {
        Self::renewable(move || {
            let device = device.clone();
            async move { Ok(device.log_in(&device.request).await?.token) }.boxed()
        })
    }
}

fn login_url(url: &str) -> Result<Url, Error> {
    let address = Address::parse(url, &["ws", "http"], Trust::default())?;
    let socket =
        address.url("http", if address.path.is_empty() { "/v1/ws" } else { &address.path });
    Url::parse(&socket).and_then(|url| url.join("login")).map_err(|_| Address::wrong("ws"))
}

fn failed(cause: impl Display) -> Error {
    Error::unavailable(format!("cannot sign in: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_beside_the_socket() {
        let login = |url| login_url(url).ok().map(String::from);
        assert_eq!(login("ws://a:1").unwrap(), "http://a:1/v1/login");
        assert_eq!(login("wss://a/game/v1/ws").unwrap(), "https://a/game/v1/login");
        assert_eq!(["a:1", "wsx://a", "ws://me:secret@a"].map(login), [None, None, None]);
    }
}
