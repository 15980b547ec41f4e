//! Signing in with a secret that the device keeps.

use std::{fmt::Display, time::Duration};

use futures_util::FutureExt;
use reqwest::{Url, redirect::Policy};
use tidings_proto::{Code, Credentials, Error, ErrorReply, LoginRequest};

use super::Tokens;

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
        // No proxy, as for the socket; no redirect, which would pass the secret on.
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT);
        let (game, device_secret) = (game.into(), secret.into());
        Ok(Self {
            http: http.build().map_err(failed)?,
            url: login_url(url)
                .ok_or_else(|| Error::invalid("url: must look like ws://HOST:PORT"))?,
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

fn login_url(url: &str) -> Option<Url> {
    let url = Url::parse(&format!("http{}", url.strip_prefix("ws")?)).ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
    url.join(if url.path() == "/" { "v1/login" } else { "login" }).ok().filter(|_| is_plain)
}

fn failed(cause: impl Display) -> Error {
    Error::unavailable(format!("cannot sign in: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_beside_the_socket() {
        let login = |url| login_url(url).map(String::from);
        assert_eq!(login("ws://a:1").unwrap(), "http://a:1/v1/login");
        assert_eq!(login("wss://a/game/v1/ws").unwrap(), "https://a/game/v1/login");
        assert_eq!(["a:1", "wsx://a", "ws://me:secret@a"].map(login), [None, None, None]);
    }
}
