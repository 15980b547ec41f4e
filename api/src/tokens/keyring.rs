//! The token secrets in force, which can change while the server runs.

use std::sync::{Arc, Weak};

use jsonwebtoken::Algorithm;
use parking_lot::RwLock;
use tidings_proto::{Error, Micros};

use super::{Claims, Jwks, MALFORMED, Tokens, check, refused, validation, wrong_signature};

type Listed = Arc<[Arc<Tokens>]>;

#[derive(Default)]
pub(crate) struct Keyring(RwLock<Listed>);

/// The secret that a token rests on, unless that is a studio's own key.
pub(crate) struct Warrant(Option<Weak<Tokens>>);

impl Keyring {
    pub fn new(secrets: &[String]) -> Result<Self, Error> {
        let keyring = Self::default();
        keyring.replace(secrets).map(|()| keyring)
    }

    pub fn replace(&self, secrets: &[String]) -> Result<(), Error> {
        let old = self.0.read().clone();
        let load = |secret: &String| {
            let new = Tokens::new(secret)?;
            // Kept, since warrants point to it.
            let same = old.iter().find(|old| old.public == new.public);
            Ok(same.cloned().unwrap_or_else(|| Arc::new(new)))
        };
        *self.0.write() = secrets.iter().map(load).collect::<Result<_, Error>>()?;
        Ok(())
    }

    /// At least one.
    pub fn listed(&self) -> Result<Listed, Error> {
        let listed = Some(self.0.read().clone()).filter(|listed| !listed.is_empty());
        listed.ok_or_else(|| Error::not_found("this server has no TIDINGS_TOKEN_SECRET"))
    }

    pub fn verify(
        &self,
        token: &str,
        studio: Option<&Jwks>,
        now: Micros,
    ) -> Result<(Claims, Warrant), Error> {
        let listed = self.listed()?;
        let header = jsonwebtoken::decode_header(token).map_err(|_| refused(MALFORMED))?;
        let warrant = |tokens| Warrant(Some(Arc::downgrade(tokens)));
        let issuer = listed.iter().find(|tokens| header.kid.as_ref() == Some(&tokens.key_id));
        if let (Algorithm::EdDSA, Some(issuer)) = (header.alg, issuer) {
            let claims = check(token, &issuer.checking_issued, &validation(Algorithm::EdDSA), now)?;
            return Ok((claims, warrant(issuer)));
        }
        let (claims, warrant) = match studio {
            Some(studio) if header.alg != Algorithm::HS256 => {
                (studio.verify(token, &header, now), Warrant(None))
            }
            _ => {
                let rules = validation(Algorithm::HS256);
                let mut tries = listed
                    .iter()
                    .map(|tokens| (check(token, &tokens.checking, &rules, now), warrant(tokens)));
                let is_wrong = |error: &Error| *error == wrong_signature();
                let decided = tries.find(|(claims, _)| !claims.as_ref().is_err_and(is_wrong));
                decided.ok_or_else(wrong_signature)?
            }
        };
        // Another issuer's claims of these names mean something else.
        Ok((Claims { stamp: None, device: None, ..claims? }, warrant))
    }
}

impl Warrant {
    pub fn is_withdrawn(&self) -> bool {
        self.0.as_ref().is_some_and(|tokens| tokens.strong_count() == 0)
    }
}
