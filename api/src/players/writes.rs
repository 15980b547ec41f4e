//! What a player may write.

use tidings_proto::{Error, Event, Scope};

use super::Bearer;

impl Bearer {
    /// A device's clock is not trusted with either time.
    pub(super) fn admit(&self, event: &mut Event) -> Result<(), Error> {
        let policy = self.api.namespaces.of(&event.topic);
        let is_granted = self.connection.grants_write(&event.topic)
            || self.rights.iter().any(|rights| rights.may_write(&self.connection, &event.topic));
        self.check("write", policy.settings.write, &event.topic, is_granted)?;
        let is_covered = |key: &&&str| event.key == **key || event.scope() == Scope::Topic;
        let is_own = event.key == self.connection.player() && event.scope() != Scope::Topic;
        if policy.settings.own_key && !is_own {
            return Err(Error::denied("key: in this topic a player may write only their own id"));
        } else if let Some(key) = policy.defaults.reserved_keys.iter().find(is_covered) {
            return Err(Error::denied(format!("key: only the server writes `{key}`")));
        } else if event.expires_at.is_some() {
            return Err(Error::invalid("expiresAt: only backends may set it; use ttl"));
        }
        event.ts = None;
        Ok(())
    }
}
