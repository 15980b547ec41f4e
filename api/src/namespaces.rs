//! Settings that apply to every topic of a namespace.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tidings_proto::namespace;

/// The windows of built-in namespaces, unless they are configured otherwise.
const BUILT_IN_WINDOWS: [(&str, u32); 1] = [("chat", 50)];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Namespaces(pub BTreeMap<String, Namespace>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Namespace {
    pub read: Access,
    pub write: Access,
    /// No value lives longer than this after it is posted.
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
    /// How many of a topic's greatest keys a subscription covers. Zero means all.
    pub window: Option<u32>,
}

/// Which players may. Backends always may.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Those whose token lists the topic.
    #[default]
    Granted,
    /// Those, and the player `ID` for the topic `NAMESPACE:ID`.
    Owner,
    /// Anyone with a valid token.
    Everyone,
    /// None, whatever their token says.
    Nobody,
}

impl Namespaces {
    pub fn of(&self, topic: &str) -> Namespace {
        self.0.get(namespace(topic)).copied().unwrap_or_default()
    }

    pub fn window(&self, topic: &str) -> Option<usize> {
        let built_in = BUILT_IN_WINDOWS.iter().find(|(name, _)| *name == namespace(topic));
        let window = self.of(topic).window.or(built_in.map(|(_, window)| *window))?;
        (window > 0).then_some(window as usize)
    }
}
