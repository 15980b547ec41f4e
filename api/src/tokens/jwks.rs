//! The keys of a studio's own login, fetched from its JWKS URL.

use std::time::Duration;

use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, jwk::Jwk};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;
use tidings_proto::{Error, Micros};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{Claims, check, validation};
use crate::{SocialSettings, web::Web};

const PATIENCE: Duration = Duration::from_secs(10);

/// The keys are fetched this often, and sooner for a token with an unknown key.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5 * 60);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Jwks {
    web: Web,
    url: String,
    audience: Option<String>,
    issuer: Option<String>,
    /// Each with its id.
    keys: RwLock<Vec<(Option<String>, DecodingKey)>>,
    wanted: Notify,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Jwks {
    pub fn new(url: &str, settings: &SocialSettings) -> Result<Self, Error> {
        let (audience, issuer) = (settings.jwks_audience.clone(), settings.jwks_issuer.clone());
        let (keys, wanted) = Default::default();
        Ok(Self { web: Web::new(PATIENCE)?, url: url.into(), audience, issuer, keys, wanted })
    }

    pub fn verify(&self, token: &str, header: &Header, now: Micros) -> Result<Claims, Error> {
        let keys = self.keys.read();
        let only = keys.first().filter(|_| keys.len() == 1 && header.kid.is_none());
        let Some((_, key)) = keys.iter().find(|(id, _)| *id == header.kid).or(only) else {
            self.wanted.notify_one();
            return Err(Error::unavailable("the token's key is not among those fetched so far"));
        };
        check(token, key, &self.validation(header), now)
    }

    /// After a failure the old keys stay in use.
    pub async fn keep_fresh(&self) {
        loop {
            match Web::call(self.web.client.get(&self.url)).await {
                Ok(KeySet { keys }) => {
                    *self.keys.write() = keys.into_iter().filter_map(usable).collect();
                }
                Err(fault) => {
                    tracing::warn!("cannot fetch the keys at social.jwks_url: {fault}");
                    self.wanted.notify_one();
                }
            }
            sleep(SHORTEST_INTERVAL).await;
            let _ = timeout(LONGEST_INTERVAL, self.wanted.notified()).await;
        }
    }

    fn validation(&self, header: &Header) -> Validation {
        let mut validation = validation(header.alg);
        if let Some(audience) = &self.audience {
            validation.validate_aud = true;
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        if let Some(issuer) = &self.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        validation
    }
}

/// A set may hold kinds of key that are of no use here. A published secret is no secret.
fn usable(key: Value) -> Option<(Option<String>, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(key).ok()?;
    let key =
        DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
    Some((jwk.common.key_id, key))
}
