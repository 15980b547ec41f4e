//! Players' tokens: JWTs signed with HS256.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use serde::{Deserialize, Deserializer, Serialize};
use tidings_proto::{Code, Error, Micros};

/// Some libraries set `nbf` to the present, by a clock that may be a little ahead of the server's.
const NBF_LEEWAY_SECONDS: f64 = 60.0;

pub struct Tokens {
    signing: EncodingKey,
    checking: DecodingKey,
    validation: Validation,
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
    #[serde(default, deserialize_with = "list_or_null", skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(default, deserialize_with = "list_or_null", skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
}

impl Tokens {
    pub fn new(secret: &str) -> Result<Self, Error> {
        let unusable = |_| Error::invalid("the token secret is empty");
        let mut validation = Validation::new(Algorithm::HS256);
        // Times are judged below, by the server's own clock.
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        Ok(Self {
            signing: EncodingKey::from_secret(secret.as_bytes()).map_err(unusable)?,
            checking: DecodingKey::from_secret(secret.as_bytes()).map_err(unusable)?,
            validation,
        })
    }

    pub fn sign(&self, claims: &Claims) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &self.signing)
            .expect("the key is one for HS256, and claims are plain JSON")
    }

    pub fn verify(&self, token: &str, now: Micros) -> Result<Claims, Error> {
        let refused = |why: &str| Error::new(Code::Unauthenticated, format!("the token {why}"));
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.checking, &self.validation);
        let claims = decoded.map(|decoded| decoded.claims).map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => refused("was not signed with this server's secret"),
            ErrorKind::InvalidAlgorithm => refused("is not signed with HS256"),
            _ => refused(
                "is not a JWT with a text `sub`, a number `exp` and lists for `read` and `write`",
            ),
        })?;
        if claims.sub.is_empty() {
            Err(refused("has an empty `sub`"))
        } else if claims.expires_at() <= now {
            Err(Error::new(Code::TokenExpired, "the token has expired"))
        } else if to_micros(claims.nbf - NBF_LEEWAY_SECONDS) > now {
            Err(refused("is not valid yet"))
        } else {
            Ok(claims)
        }
    }
}

impl Claims {
    pub fn expires_at(&self) -> Micros {
        to_micros(self.exp)
    }
}

pub(crate) fn grants(patterns: &[String], topic: &str) -> bool {
    patterns.iter().any(|pattern| {
        pattern.strip_suffix('*').map_or(pattern == topic, |start| topic.starts_with(start))
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_final_star_is_a_wildcard() {
        let patterns = ["match:*".to_owned(), "a*b".to_owned(), "player:4".to_owned()];
        for topic in ["match:", "match:7/chat", "a*b", "player:4"] {
            assert!(grants(&patterns, topic), "{topic}");
        }
        for topic in ["match", "axb", "player:42", "xmatch:7"] {
            assert!(!grants(&patterns, topic), "{topic}");
        }
    }

    #[test]
    fn a_token_ends_at_its_expiry_exactly() {
        let tokens = Tokens::new("secret").unwrap();
        let token = tokens.sign(&Claims { sub: "p".into(), exp: 100.0, ..Claims::default() });
        assert_eq!(tokens.verify(&token, 99_999_999).unwrap().sub, "p");
        assert_eq!(tokens.verify(&token, 100_000_000).unwrap_err().code(), Code::TokenExpired);
    }
}
