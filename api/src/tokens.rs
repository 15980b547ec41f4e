//! Players' tokens: JWTs that a studio signs, and those that Tidings issues.

mod jwk;
mod jwks;
mod keyring;

use std::sync::Arc;

use aws_lc_rs::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use tidings_proto::{Code, Error, Micros, likely_unit};

pub use self::jwks::Provider;
pub(crate) use self::{
    jwks::Jwks,
    keyring::{Keyring, SignedWith},
};
use crate::Api;

/// The game of a token or a call that names none.
pub const DEFAULT_GAME: &str = "default";

const MALFORMED: &str = "is not a JWT";

/// Some libraries set `nbf` to the present, by a clock that may be a little ahead of the server's.
const NBF_LEEWAY_SECONDS: f64 = 60.0;

pub struct Tokens {
    signing: EncodingKey,
    checking: DecodingKey,
    issuing: EncodingKey,
    checking_issued: DecodingKey,
    key_id: String,
    public: String,
}

/// In `read` and `write`, a final `*` matches any ending.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Claims {
    pub sub: String,
    /// Seconds since 1970. JWT allows a fraction, and some libraries write one.
    #[serde(serialize_with = "whole_seconds")]
    pub exp: f64,
    #[serde(default, skip_serializing)]
    pub nbf: f64,
    #[serde(
        serialize_with = "whole_past_seconds",
        skip_serializing_if = "Option::is_none",
        default
    )]
    pub iat: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub game: Option<String>,
    /// Its place among the player's revocations, if Tidings issued it.
    #[serde(rename = "tidings_stamp", skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Micros>,
    #[serde(rename = "tidings_device", skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(default, deserialize_with = "list_or_null", skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(default, deserialize_with = "list_or_null", skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
}

impl Tokens {
    pub fn new(secret: &str) -> Result<Self, Error> {
        let unusable = |_| Error::invalid("the token secret is empty");
        // Derived, so that a cluster has one key without another secret to share.
        let derivation = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let seed = hmac::sign(&derivation, b"tidings signing key");
        let pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).expect("it has 32 bytes");
        let private = pair.to_pkcs8v1().expect("the key has its seed");
        let public = URL_SAFE_NO_PAD.encode(pair.public_key());
        Ok(Self {
            signing: EncodingKey::from_secret(secret.as_bytes()).map_err(unusable)?,
            checking: DecodingKey::from_secret(secret.as_bytes()).map_err(unusable)?,
            issuing: EncodingKey::from_ed_der(private.as_ref()),
            checking_issued: DecodingKey::from_ed_der(pair.public_key().as_ref()),
            key_id: format!("tidings-{}", &public[..8]),
            public,
        })
    }

    /// With HS256, as a backend would.
    pub fn sign(&self, claims: &Claims) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &self.signing)
            .expect("the key is one for HS256, and claims are plain JSON")
    }

    /// With EdDSA, so that game servers can verify it without being able to make one.
    pub fn issue(&self, claims: &Claims) -> String {
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.key_id.clone());
        jsonwebtoken::encode(&header, claims, &self.issuing)
            .expect("the key is one for EdDSA, and claims are plain JSON")
    }

    pub(crate) fn public_key(&self) -> Value {
        let x = &self.public;
        let kid = &self.key_id;
        json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "x": x, "kid": kid})
    }
}

impl Api {
    /// The first signs, and all are accepted. Connections that rest on any other are closed.
    pub fn set_token_secrets(&self, secrets: &[String]) -> Result<(), Error> {
        self.keyring.replace(secrets)
    }

    /// It fails if the server has no token secret.
    pub fn signer(&self) -> Result<Arc<Tokens>, Error> {
        Ok(self.keyring.listed()?[0].clone())
    }

    pub(crate) fn verify(&self, token: &str) -> Result<(Claims, SignedWith), Error> {
        let (claims, signed_with) =
            self.keyring.verify(token, self.jwks.as_ref(), self.stamper.now())?;
        let names = self.check_player("sub", &claims.sub).and(self.check_id("game", claims.game()));
        names.map_err(bad_claim)?;
        Ok((claims, signed_with))
    }

    /// The JWKS for the tokens that the server issues.
    pub(crate) fn key_set(&self) -> Result<Value, Error> {
        let listed =
            if self.features.issues_tokens() { self.keyring.listed()? } else { Arc::default() };
        Ok(json!({"keys": Vec::from_iter(listed.iter().map(|tokens| tokens.public_key()))}))
    }
}

impl Claims {
    /// From a token whose signature is good.
    fn read(signed: Value, now: Micros) -> Result<Self, Error> {
        let claims: Self = tidings_proto::json::from_value(signed).map_err(bad_claim)?;
        let issued = claims.iat.unwrap_or(0.0);
        // In milliseconds, an `exp` would never come.
        for (name, time) in [("exp", claims.exp), ("iat", issued), ("nbf", claims.nbf)] {
            if let Some(unit) = likely_unit(time).filter(|&unit| unit != "seconds") {
                let fault = format!("`{name}` looks like {unit}; its unit is seconds since 1970");
                return Err(bad_claim(Error::invalid(fault)));
            }
        }
        if claims.sub.is_empty() {
            Err(refused("has an empty `sub`"))
        } else if claims.expires_at() <= now {
            Err(Error::new(Code::TokenExpired, "the token has expired"))
        } else if to_micros(claims.nbf.max(issued) - NBF_LEEWAY_SECONDS) > now {
            Err(refused("is not valid yet: its `nbf` or `iat` is ahead of the server's clock"))
        } else {
            Ok(claims)
        }
    }

    pub fn expires_at(&self) -> Micros {
        to_micros(self.exp)
    }

    /// Zero if the token does not say.
    pub fn issued_at(&self) -> Micros {
        self.stamp.or(self.iat.map(to_micros)).unwrap_or(0)
    }

    pub fn game(&self) -> &str {
        self.game.as_deref().unwrap_or(DEFAULT_GAME)
    }
}

/// `None` if another key signed it. The claims are judged apart, and by the server's own clock.
fn signed_claims(
    token: &str,
    key: &DecodingKey,
    algorithm: Algorithm,
) -> Result<Option<Value>, Error> {
    let mut rules = Validation::new(algorithm);
    rules.validate_exp = false;
    rules.validate_aud = false;
    rules.required_spec_claims.clear();
    match jsonwebtoken::decode(token, key, &rules) {
        Ok(decoded) => Ok(Some(decoded.claims)),
        Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => Ok(None),
        Err(_) => Err(refused(MALFORMED)),
    }
}

fn bad_claim(error: Error) -> Error {
    refused(&format!("has a bad claim: {}", error.message))
}

fn refused(why: &str) -> Error {
    Error::new(Code::Unauthenticated, format!("the token {why}"))
}

/// Whether any pattern covers the topic. A final `*` matches any ending.
pub fn grants(patterns: &[String], topic: &str) -> bool {
    patterns.iter().any(|pattern| covers(pattern, topic))
}

pub(crate) fn covers(pattern: &str, topic: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == topic, |start| topic.starts_with(start))
}

fn to_micros(seconds: f64) -> Micros {
    (seconds * 1e6) as Micros
}

/// Go writes an empty list as `null`.
fn list_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn whole_seconds<S: serde::Serializer>(seconds: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(seconds.ceil() as u64)
}

fn whole_past_seconds<S: serde::Serializer>(
    seconds: &Option<f64>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    seconds.map(|seconds| seconds as u64).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_final_star_is_a_wildcard() {
        let patterns = ["match:*".to_owned(), "a*b".to_owned(), "player:4".to_owned()];
        for topic in ["match:", "match:7/red", "a*b", "player:4"] {
            assert!(grants(&patterns, topic), "{topic}");
        }
        for topic in ["match", "axb", "player:42", "xmatch:7"] {
            assert!(!grants(&patterns, topic), "{topic}");
        }
    }

    #[test]
    fn a_refusal_names_the_claim_and_its_unit() {
        let read = |name: &str, value: Value| {
            let mut claims = json!({"sub": "p", "exp": 1_800_003_600});
            claims[name] = value;
            Claims::read(claims, 1_800_000_000_000_000).map_err(|error| error.message)
        };
        for (name, value, cause) in [
            ("exp", json!(1_800_003_600_000_u64), "`exp` looks like milliseconds"),
            ("exp", json!(1.8e15), "`exp` looks like microseconds"),
            ("iat", json!(1.8e12), "`iat` looks like milliseconds"),
            ("nbf", json!(1.8e18), "`nbf` looks like nanoseconds"),
            ("sub", json!(42), "sub: invalid type"),
            ("read", json!("*"), "read: invalid type"),
        ] {
            let message = read(name, value).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
        // The usual ways to say "never".
        for exp in [9_999_999_999, 253_402_300_799, i64::MAX] {
            read("exp", json!(exp)).unwrap();
        }
    }

    #[test]
    fn a_token_ends_at_its_expiry_exactly() {
        let tokens = Tokens::new("secret").unwrap();
        let token = tokens.sign(&Claims { sub: "p".into(), exp: 100.0, ..Claims::default() });
        let keyring = Keyring::default();
        keyring.replace(&["secret".into()]).unwrap();
        let verify = |now| keyring.verify(&token, None, now).map(|(claims, _)| claims);
        assert_eq!(verify(99_999_999).unwrap().sub, "p");
        assert_eq!(verify(100_000_000).unwrap_err().code(), Code::TokenExpired);
    }
}
