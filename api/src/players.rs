//! Who a player is, and what they may read.

mod commands;
mod posts;
mod writes;

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tidings_proto::{
    Cell, Connect, Error, Micros, check_name, client_frame::Command, connect::Mode,
};
use tidings_proxy::{OpenCall, Player, Rules, Started};

use self::commands::Shared;
use crate::{Access, Api, Connection, Rights, check_size, tokens::SignedWith};

pub(crate) const KEY_SET_PATH: &str = "/.well-known/jwks.json";

const DEVICE_BYTES: usize = 32;

/// The device of a connection that names none.
const DEFAULT_DEVICE: &str = "default";

pub struct PlayerRules(pub Arc<Api>);

struct Bearer {
    api: Arc<Api>,
    connection: Connection,
    signed_with: SignedWith,
    /// Each feature's.
    rights: Box<[Box<dyn Rights>]>,
    shared: Shared,
}

impl Rules for PlayerRules {
    fn authenticate(&self, connect: &Connect) -> Result<Box<dyn Player>, Error> {
        let api = self.0.clone();
        let (claims, signed_with) = api.verify(&connect.token)?;
        check_size("device", connect.device.len(), "bytes", DEVICE_BYTES)?;
        if connect.device.contains(',') {
            return Err(Error::invalid("device: cannot hold a comma"));
        }
        let device = if connect.device.is_empty() { DEFAULT_DEVICE } else { &connect.device };
        let device = (connect.mode() != Mode::Bare).then_some(device);
        let connection = Connection::new(&claims, device, api.now());
        let rights =
            api.features.iter().filter_map(|feature| feature.rights(&connection)).collect();
        Ok(Box::new(Bearer { api, connection, signed_with, rights, shared: Shared::default() }))
    }

    fn window(&self, topic: &str) -> Option<usize> {
        self.0.namespaces.window(topic)
    }

    fn answer(&self, call: OpenCall) -> Option<BoxFuture<'static, Result<Vec<u8>, Error>>> {
        let api = self.0.clone();
        let Some(body) = call.body else {
            let key_set = async move { Ok(api.key_set()?.to_string().into_bytes()) };
            return (call.path == KEY_SET_PATH).then(|| key_set.boxed());
        };
        let found = self.0.features.calls.iter().find(|known| {
            let declaration = known.declaration();
            declaration.options.open && declaration.route.iter().any(|it| it.path == call.path)
        });
        Some(found?.clone().open(api, call.from, &body))
    }
}

impl Player for Bearer {
    fn id(&self) -> &str {
        self.connection.player()
    }

    fn expires_at(&self) -> Micros {
        if self.signed_with.is_withdrawn() { 0 } else { self.connection.expires_at() }
    }

    fn renew(&mut self, token: &str) -> Result<(), Error> {
        let (claims, signed_with) = self.api.verify(token)?;
        if claims.sub != self.id() || claims.game() != self.connection.game() {
            return Err(Error::denied("the new token is for another player or game"));
        }
        let renewed = Connection::new(&claims, self.connection.device(), self.api.now());
        self.check_token(&renewed)?;
        self.connection = renewed;
        self.signed_with = signed_with;
        Ok(())
    }

    fn watched(&self) -> Vec<String> {
        self.rights.iter().flat_map(|rights| rights.watched(&self.connection)).collect()
    }

    fn observe(&mut self, topic: &str, cells: Vec<Cell>) -> Result<bool, Error> {
        let mut has_changed = false;
        for rights in &mut self.rights {
            if rights.watched(&self.connection).iter().any(|watched| watched == topic) {
                has_changed |= rights.observe(&self.connection, topic, &cells);
            }
        }
        self.check_token(&self.connection).map(|()| has_changed)
    }

    fn arrive(&mut self) {
        self.rights.iter_mut().for_each(|rights| rights.arrive(&self.connection));
    }

    fn followed(&self) -> BTreeSet<String> {
        if self.connection.is_bare() {
            return BTreeSet::new();
        }
        let others = self.rights.iter().flat_map(|rights| rights.followed(&self.connection));
        let topics = self.api.namespaces.personal_topics_of(self.id()).into_iter().chain(others);
        topics.filter(|topic| self.check_read(topic).is_ok()).collect()
    }

    fn check_read(&self, topic: &str) -> Result<(), Error> {
        let is_granted = self.connection.grants_read(topic)
            || self.rights.iter().any(|rights| rights.may_read(&self.connection, topic));
        self.check("read", self.api.namespace(topic).read, topic, is_granted)
    }

    fn start(&self, command: Command) -> Result<Started, Error> {
        self.begin(command)
    }
}

impl Bearer {
    fn check_token(&self, connection: &Connection) -> Result<(), Error> {
        self.rights.iter().try_for_each(|rights| rights.check_token(connection))
    }

    fn is_member_for(&self, topic: &str) -> bool {
        let kind = self.api.namespace(topic).members_of.as_deref();
        kind.zip(topic.split_once(':')).is_some_and(|(kind, (_, group))| {
            self.rights.iter().any(|rights| rights.is_member(&self.connection, kind, group))
        })
    }

    fn check(
        &self,
        action: &str,
        access: Option<Access>,
        topic: &str,
        is_granted: bool,
    ) -> Result<(), Error> {
        check_name("topic", topic, &self.api.limits)?;
        let allowed = match access.unwrap_or_default() {
            Access::Granted => is_granted,
            Access::Owner => {
                is_granted || topic.split_once(':').is_some_and(|(_, id)| id == self.id())
            }
            Access::Members => is_granted || self.is_member_for(topic),
            Access::Everyone => true,
            Access::Nobody => false,
        };
        let denied = || Error::denied(format!("topic: this token may not {action} {topic:?}"));
        allowed.then_some(()).ok_or_else(denied)
    }
}
