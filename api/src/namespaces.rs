//! Settings that apply to every topic of a namespace.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tidings_proto::namespace;

use crate::{Api, Features};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Namespaces(pub BTreeMap<String, Namespace>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Namespace {
    pub read: Option<Access>,
    pub write: Option<Access>,
    /// The kind of group that [`Access::Members`] means.
    pub members_of: Option<String>,
    /// A player may write only the key that is their id.
    pub own_key: bool,
    /// No value lives longer than this after its `ts` or, if that is a counter, after it is posted.
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
    /// How many of a topic's greatest keys a subscription covers. Zero means all.
    pub window: Option<u32>,
    /// The weight to which players may fill one topic. Past it, a post that adds weight is refused.
    pub quota_bytes: Option<u32>,
    /// The server orders each topic's writes, so that transactions can depend on a cell's `ts`.
    pub guarded: bool,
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
    /// Those granted, and the members of the group `ID` for the topic `NAMESPACE:ID`.
    Members,
    /// Anyone with a valid token.
    Everyone,
    /// None, whatever their token says.
    Nobody,
}

/// What a feature says of a namespace. `[namespaces]` may override the first four.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct NamespaceDefaults {
    pub read: Option<Access>,
    pub write: Option<Access>,
    pub window: Option<u32>,
    /// In bytes, with the setting that a refusal names.
    pub quota: Option<(u32, &'static str)>,
    /// Only the server writes it, and it is always read whole. That is so of an entity's topic anyway.
    pub is_kept: bool,
    /// Players may not write these keys, and so may not delete the topic.
    pub reserved_keys: &'static [&'static str],
    /// Each player follows `NAMESPACE:ID`. Unless it is kept, the core erases and exports it.
    pub is_personal: bool,
}

impl NamespaceDefaults {
    /// Each player has a topic, which they read and follow.
    pub fn owned() -> Self {
        Self { read: Some(Access::Owner), is_personal: true, ..Self::default() }
    }
}

/// What is configured, over the features' defaults.
pub(crate) struct Policies {
    named: BTreeMap<String, Policy>,
    other: Policy,
    /// Most servers guard nothing, which spares each post a search.
    is_any_guarded: bool,
}

#[derive(Default)]
pub(crate) struct Policy {
    pub settings: Namespace,
    /// Its `quota` is there only if it is the one in force.
    pub defaults: NamespaceDefaults,
}

impl Api {
    /// The settings in force for a topic.
    pub fn namespace(&self, topic: &str) -> &Namespace {
        &self.namespaces.of(topic).settings
    }
}

impl Namespace {
    /// A fault begins with the name of the setting.
    pub fn check_members(&self, features: &Features) -> Result<(), String> {
        let kinds = &features.memberships;
        let is_used = [self.read, self.write].contains(&Some(Access::Members));
        match self.members_of.as_deref() {
            None if !is_used => Ok(()),
            Some(kind) if is_used && kinds.contains(&kind) => Ok(()),
            Some(_) if !is_used => Err(r#"members_of needs read or write to be "members""#.into()),
            _ => Err(format!("members_of must be one of {kinds:?}")),
        }
    }
}

impl Policies {
    pub fn new(configured: &Namespaces, defaults: &BTreeMap<String, NamespaceDefaults>) -> Self {
        let policy = |name: &String| {
            let settings = configured.0.get(name).cloned().unwrap_or_default();
            (name.clone(), Policy::new(settings, defaults.get(name).copied().unwrap_or_default()))
        };
        let named: BTreeMap<_, _> =
            configured.0.keys().chain(defaults.keys()).map(policy).collect();
        let is_any_guarded = named.values().any(|policy| policy.settings.guarded);
        Self { named, other: Policy::default(), is_any_guarded }
    }

    pub fn of(&self, topic: &str) -> &Policy {
        self.named.get(namespace(topic)).unwrap_or(&self.other)
    }

    pub fn is_guarded(&self, topic: &str) -> bool {
        self.is_any_guarded && self.of(topic).settings.guarded
    }

    pub fn window(&self, topic: &str) -> Option<usize> {
        let policy = self.of(topic);
        let window = policy.settings.window.filter(|&window| window > 0 && !policy.keeps(topic));
        window.map(|window| window as usize)
    }

    pub fn personal_topics_of(&self, player: &str) -> Vec<String> {
        self.topics_of(player, |policy| policy.defaults.is_personal)
    }

    /// The topics of plain posts that are the player's own.
    pub fn plain_topics_of(&self, player: &str) -> Vec<String> {
        self.topics_of(player, |policy| policy.is_owned() && !policy.defaults.is_kept)
    }

    fn topics_of(&self, player: &str, is_wanted: fn(&Policy) -> bool) -> Vec<String> {
        let wanted = self.named.iter().filter(|(_, policy)| is_wanted(policy));
        wanted.map(|(name, _)| topic(name, player)).collect()
    }
}

impl Policy {
    fn new(configured: Namespace, mut defaults: NamespaceDefaults) -> Self {
        defaults.quota.take_if(|_| configured.quota_bytes.is_some());
        // What the server keeps for itself cannot be opened to players.
        let is_private = defaults.is_kept && defaults.read == Some(Access::Nobody);
        let settings = Namespace {
            read: configured.read.filter(|_| !is_private).or(defaults.read),
            write: configured.write.or(defaults.write),
            members_of: configured.members_of,
            own_key: configured.own_key,
            retention: configured.retention,
            guarded: configured.guarded,
            window: configured.window.or(defaults.window),
            quota_bytes: configured.quota_bytes.or(defaults.quota.map(|(bytes, _)| bytes)),
        };
        Self { settings, defaults }
    }

    /// Whether the topic `NAMESPACE:ID` holds the data of the player `ID`.
    pub fn is_owned(&self) -> bool {
        let Self { settings, defaults } = self;
        [settings.read, settings.write].contains(&Some(Access::Owner)) || defaults.is_personal
    }

    /// Whether only the server writes the topic. One that is just the namespace's name is plain.
    pub fn keeps(&self, topic: &str) -> bool {
        self.defaults.is_kept && topic.contains(':')
    }
}

pub fn topic(namespace: &str, id: &str) -> String {
    [namespace, ":", id].concat()
}
