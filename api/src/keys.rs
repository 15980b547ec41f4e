//! Backends' keys, each good for some actions on some topics.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use parking_lot::RwLock;
use serde::Deserialize;
use tidings_proto::{Code, Error};
use toml::Spanned;

use crate::tokens::grants;

/// A shorter key could be guessed.
const SHORTEST_SECRET: usize = 16;

/// One key, as the keys file gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySettings {
    /// Each is accepted, so that one can replace another with no gap.
    pub secrets: Vec<String>,
    /// Each with its place in the file.
    pub actions: Vec<Spanned<String>>,
    /// A final `*` matches any ending.
    #[serde(default)]
    topics: Vec<String>,
}

/// What a key must list to make a call.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// In a key: each of the others. For a call: each of them, on every topic.
    All,
    /// It names no topic.
    Monitor,
    Read,
    Other(Arc<str>),
}

/// The keys in force. They are found by digest, so the time taken tells nothing of them.
#[derive(Default)]
pub struct Keys(RwLock<HashMap<Fingerprint, Arc<Key>>>);

type Fingerprint = [u8; SHA256_OUTPUT_LEN];

#[derive(PartialEq)]
struct Key {
    name: String,
    actions: Vec<Action>,
    topics: Vec<String>,
    covers_every_topic: bool,
}

/// A key's leave to make one call. The call must still [`admit`](Pass::admit) its request.
#[derive(Clone, PartialEq)]
pub(crate) struct Pass {
    fingerprint: Fingerprint,
    key: Arc<Key>,
    is_scoped: bool,
}

/// The topics that a key covers.
#[derive(Clone)]
pub struct Scope(Arc<Key>);

impl Keys {
    /// `master` has every right. A fault quotes no secret.
    pub fn new(
        master: Option<&str>,
        named: &BTreeMap<String, KeySettings>,
    ) -> Result<Self, String> {
        let mut keys = HashMap::new();
        if let Some(secret) = master {
            if !is_printable(secret) {
                return Err("the API key must be printable ASCII with no spaces".into());
            }
            keys.insert(fingerprint(secret), Key::new("API key", &[Action::All], &["*".into()]));
        }
        for (name, settings) in named {
            settings.check().map_err(|fault| format!("keys.{name}.{fault}"))?;
            let actions =
                Vec::from_iter(settings.actions.iter().map(|name| Action::named(name.get_ref())));
            let key = Key::new(name, &actions, &settings.topics);
            for secret in &settings.secrets {
                if let Some(other) = keys.insert(fingerprint(secret), key.clone()) {
                    return Err(format!("keys.{name} has a secret that {:?} has", other.name));
                }
            }
        }
        Ok(Self(RwLock::new(keys)))
    }

    pub fn replace(&self, new: Self) {
        *self.0.write() = new.0.into_inner();
    }

    pub(crate) fn authorize(&self, secret: &str, action: &Action) -> Result<Pass, Error> {
        self.pass(fingerprint(secret), action)
    }

    /// The same secret's leave, by the keys that are in force now.
    pub(crate) fn renew(&self, pass: &Pass, action: &Action) -> Result<Pass, Error> {
        self.pass(pass.fingerprint, action)
    }

    fn pass(&self, fingerprint: Fingerprint, action: &Action) -> Result<Pass, Error> {
        let key = self.0.read().get(&fingerprint).cloned();
        let key = key.ok_or_else(|| Error::new(Code::Unauthenticated, "the API key is wrong"))?;
        let is_listed = key.actions.contains(action) || key.actions.contains(&Action::All);
        let need = match action {
            Action::All if !(is_listed && key.covers_every_topic) => "every right".into(),
            _ if !is_listed => format!("the action `{}`", action.name()),
            _ => {
                let is_scoped = !key.covers_every_topic && *action != Action::Monitor;
                return Ok(Pass { fingerprint, key, is_scoped });
            }
        };
        Err(Error::denied(format!("this call needs {need}, which the key {:?} lacks", key.name)))
    }
}

impl Action {
    pub fn named(name: &str) -> Self {
        match name {
            "all" => Self::All,
            "monitor" => Self::Monitor,
            "read" => Self::Read,
            other => Self::Other(other.into()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::All => "all",
            Self::Monitor => "monitor",
            Self::Read => "read",
            Self::Other(name) => name,
        }
    }

    /// An operator must get through to a server that is overloaded, and may stream.
    pub fn is_operators(&self) -> bool {
        matches!(self, Self::All | Self::Monitor)
    }
}

impl Scope {
    pub(crate) fn covers(&self, topic: &str) -> bool {
        grants(&self.0.topics, topic)
    }

    /// The patterns of what may follow `start` in a topic that it covers.
    pub(crate) fn endings_after(&self, start: &str) -> Vec<&str> {
        let ending = |pattern| match str::strip_suffix(pattern, '*') {
            Some(fixed) if start.starts_with(fixed) => Some("*"),
            _ => pattern.strip_prefix(start),
        };
        self.0.topics.iter().map(String::as_str).filter_map(ending).collect()
    }
}

impl Pass {
    /// `None` if it covers every topic.
    pub fn scope(&self) -> Option<Scope> {
        self.is_scoped.then(|| Scope(self.key.clone()))
    }

    /// The key must cover the topics that a request names, or every topic if that is not known.
    pub fn admit(&self, named: impl FnOnce() -> Option<Vec<String>>) -> Result<(), Error> {
        if !self.is_scoped {
            return Ok(());
        }
        let name = &self.key.name;
        let needs_all = || Error::denied(format!("the key {name:?} does not cover every topic"));
        let named = named().ok_or_else(needs_all)?;
        let Some(topic) = named.iter().find(|topic| !grants(&self.key.topics, topic)) else {
            return Ok(());
        };
        // It has not been held to a limit yet.
        let topic = &topic[..topic.floor_char_boundary(256)];
        Err(Error::denied(format!("the key {name:?} does not cover the topic {topic:?}")))
    }
}

impl Key {
    fn new(name: &str, actions: &[Action], topics: &[String]) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            actions: actions.into(),
            topics: topics.into(),
            covers_every_topic: topics.iter().any(|pattern| pattern == "*"),
        })
    }
}

impl KeySettings {
    fn check(&self) -> Result<(), String> {
        let is_sound = |secret: &String| secret.len() >= SHORTEST_SECRET && is_printable(secret);
        let has_inner_star =
            |topic: &String| topic.strip_suffix('*').unwrap_or(topic).contains('*');
        if self.secrets.is_empty() || !self.secrets.iter().all(is_sound) {
            Err(format!(
                "secrets: give one or more, each of at least {SHORTEST_SECRET} printable ASCII \
                 characters with no spaces"
            ))
        } else if self.topics.is_empty()
            && self.actions.iter().any(|it| Action::named(it.get_ref()) != Action::Monitor)
        {
            Err(r#"topics: must list what the key covers, such as ["match:*"] or ["*"]"#.into())
        } else if self.topics.iter().any(has_inner_star) {
            Err("topics: a `*` may stand only at the end".into())
        } else {
            Ok(())
        }
    }
}

fn is_printable(secret: &str) -> bool {
    secret.bytes().all(|byte| byte.is_ascii_graphic())
}

fn fingerprint(secret: &str) -> Fingerprint {
    digest(&SHA256, secret.as_bytes()).as_ref().try_into().expect("that is its length")
}
