//! Checking and stamping the events that writers post.

use std::{mem, time::Duration};

use crate::{
    Cell, Error, Event, Limits, Micros, Scope, Stamper, check_time, limits::TS_LIMIT, link::Post,
    micros,
};

impl Event {
    pub fn put(
        topic: impl Into<String>,
        key: impl Into<String>,
        field: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        Self { value: Some(value.into()), delete: false, ..Self::delete_field(topic, key, field) }
    }

    pub fn delete_field(
        topic: impl Into<String>,
        key: impl Into<String>,
        field: impl Into<String>,
    ) -> Self {
        Self {
            topic: topic.into(),
            key: key.into(),
            field: field.into(),
            delete: true,
            ..Self::default()
        }
    }

    pub fn delete_key(topic: impl Into<String>, key: impl Into<String>) -> Self {
        Self { scope: Scope::Key.into(), ..Self::delete_field(topic, key, "") }
    }

    pub fn delete_topic(topic: impl Into<String>) -> Self {
        Self { scope: Scope::Topic.into(), ..Self::delete_field(topic, "", "") }
    }

    pub fn with_ts(self, ts: u64) -> Self {
        Self { ts: Some(ts), ..self }
    }

    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl.into()), ..self }
    }

    /// Does the first hop's work: fills in `ts` and turns `ttl` into `expires_at`, so that a retry
    /// is an exact repeat. A `ttl` that [`Event::check`] refuses is left for it to find.
    pub fn stamp(&mut self, stamper: &Stamper) {
        self.ts.get_or_insert_with(|| stamper.stamp());
        if !self.delete
            && self.ttl.is_some()
            && self.expires_at.is_none()
            && let Some(at) = self.expiry_from_ttl(stamper.now())
        {
            self.expires_at = Some(at);
            self.ttl = None;
        }
    }

    /// An error's message begins with the name of the field at fault.
    pub fn check(&self, limits: &Limits, now: Micros) -> Result<(), Error> {
        self.check_names(limits)?;
        self.check_value(limits)?;
        self.check_times(limits, now)
    }

    fn check_names(&self, limits: &Limits) -> Result<(), Error> {
        let scope = Scope::try_from(self.scope)
            .map_err(|_| Error::invalid("scope: must be FIELD, KEY or TOPIC"))?;
        if scope != Scope::Field && !self.delete {
            return Err(Error::invalid("scope: only a deletion has one"));
        }
        check_name("topic", &self.topic, limits)?;
        for (what, name, wanted) in [
            ("key", &self.key, scope != Scope::Topic),
            ("field", &self.field, scope == Scope::Field),
        ] {
            if wanted && name.is_empty() && self.delete {
                return Err(Error::invalid(format!(
                    "{what}: is missing or empty; to delete more than a field, set scope to KEY or TOPIC"
                )));
            } else if wanted {
                check_name(what, name, limits)?;
            } else if !name.is_empty() {
                let scope = scope.as_str_name();
                return Err(Error::invalid(format!(
                    "{what}: must be left out when scope is {scope}"
                )));
            }
        }
        Ok(())
    }

    fn check_value(&self, limits: &Limits) -> Result<(), Error> {
        match (&self.value, self.delete) {
            (Some(_), true) => Err(Error::invalid("value: must be left out of a deletion")),
            (None, false) => {
                Err(Error::invalid("value: is missing; set it, or set delete to true"))
            }
            _ => check_size("value", self.value(), limits.value_bytes),
        }
    }

    fn check_times(&self, limits: &Limits, now: Micros) -> Result<(), Error> {
        let fault = if self.ts.is_some_and(|ts| !(1..TS_LIMIT).contains(&ts)) {
            "ts: must be a positive integer below 2^53; as a time, its unit is microseconds".into()
        } else if self.ts() > now.saturating_add(micros(limits.ts_ahead)) {
            let seconds = limits.ts_ahead.as_secs();
            format!(
                "ts: is more than {seconds} s ahead of the server's clock; its unit is microseconds"
            )
        } else if self.ttl.is_some() && self.delete {
            "ttl: must be left out of a deletion".into()
        } else if self.ttl.is_some() && self.expires_at.is_some() {
            "ttl: cannot be given together with expiresAt".into()
        } else if self.ttl.is_some() && self.expiry_from_ttl(now).is_none() {
            "ttl: must be at least a microsecond, and end before the year 2255".into()
        } else if self.expires_at.is_some() && self.delete {
            "expiresAt: must be left out of a deletion".into()
        } else {
            return self.expires_at.map_or(Ok(()), |at| check_time("expiresAt", at));
        };
        Err(Error::invalid(fault))
    }

    fn expiry_from_ttl(&self, now: Micros) -> Option<Micros> {
        let ttl = micros(self.ttl?.try_into().ok()?);
        Some(now.saturating_add(ttl)).filter(|&at| ttl > 0 && at < TS_LIMIT)
    }
}

/// Splits checked and stamped events into one post for each topic.
pub fn group_by_topic(mut events: Vec<Event>) -> Vec<Post> {
    let mut sorted = Vec::from_iter(&mut events);
    sorted.sort_by(|a, b| a.topic.cmp(&b.topic));
    let take_cell = |event: &mut &mut Event| {
        let ts = event.ts();
        let Event { key, field, value, delete, scope, expires_at, .. } = mem::take(*event);
        Cell { key, field, value, ts, delete, scope, expires_at }
    };
    let mut posts = Vec::with_capacity(sorted.len());
    for events in sorted.chunk_by_mut(|a, b| a.topic == b.topic) {
        let topic = mem::take(&mut events[0].topic);
        posts.push(Post { topic, cells: events.iter_mut().map(take_cell).collect() });
    }
    posts
}

/// The text before a topic's first `:`, or all of it.
pub fn namespace(topic: &str) -> &str {
    topic.split_once(':').map_or(topic, |(namespace, _)| namespace)
}

pub fn check_name(what: &str, name: &str, limits: &Limits) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::invalid(format!("{what}: is missing or empty")));
    }
    check_size(what, name, limits.name_bytes)
}

fn check_size(what: &str, text: &str, limit: usize) -> Result<(), Error> {
    if text.len() > limit {
        return Err(Error::limit(format!(
            "{what}: has {} bytes; the limit is {limit}",
            text.len()
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{ManualClock, Ttl};

    const NOW: Micros = 1_700_000_000_000_000;
    const SECOND: Duration = Duration::from_secs(1);

    fn put() -> Event {
        Event::put("t", "k", "f", "v")
    }

    #[test]
    fn each_fault_names_its_field() {
        let faults = [
            ("topic", Event::put("", "k", "f", "v")),
            ("key", Event::put("t", "k".repeat(257), "f", "v")),
            ("field", Event::delete_field("t", "k", "")),
            ("field", Event { field: "f".into(), ..Event::delete_key("t", "k") }),
            ("key", Event { key: "k".into(), ..Event::delete_topic("t") }),
            ("scope", Event { scope: Scope::Key.into(), ..put() }),
            ("scope", Event { scope: 9, ..Event::delete_topic("t") }),
            ("value", Event { value: None, ..put() }),
            ("value", Event { delete: true, ..put() }),
            ("value", Event::put("t", "k", "f", "v".repeat(65_537))),
            ("ts", put().with_ts(0)),
            ("ts", put().with_ts(TS_LIMIT)),
            ("ts", put().with_ts(NOW + 300_000_001)),
            ("ttl", put().with_ttl(Duration::ZERO)),
            ("ttl", Event { ttl: Some(Ttl { seconds: -1, nanos: 0 }), ..put() }),
            ("ttl", Event { ttl: Some(Ttl { seconds: i64::MAX, nanos: i32::MAX }), ..put() }),
            ("ttl", Event::delete_topic("t").with_ttl(SECOND)),
            ("ttl", Event { expires_at: Some(NOW), ..put().with_ttl(SECOND) }),
            ("expiresAt", Event { expires_at: Some(0), ..put() }),
            ("expiresAt", Event { expires_at: Some(NOW / 1000 + 3_600_000), ..put() }),
        ];
        let stamper = Stamper::new(Arc::new(ManualClock::new(NOW)));
        for (field, mut event) in faults {
            event.stamp(&stamper);
            let message = event.check(&Limits::default(), NOW).unwrap_err().message;
            assert!(message.starts_with(&format!("{field}: ")), "{field}: {message}");
        }
    }

    #[test]
    fn events_at_the_limits_pass() {
        let name = "n".repeat(256);
        for event in [
            Event::put(&name, &name, &name, "v".repeat(65_536)).with_ts(NOW + 300_000_000),
            Event::put("t", "k", "f", "").with_ts(1),
            Event { expires_at: Some(NOW - 1), ..put().with_ts(NOW / 1000) },
            Event::delete_key("t", "k"),
            Event::delete_topic("t"),
        ] {
            assert_eq!(event.check(&Limits::default(), NOW), Ok(()));
        }
    }

    #[test]
    fn stamping_twice_changes_nothing() {
        let clock = Arc::new(ManualClock::new(NOW));
        let stamper = Stamper::new(clock.clone());
        let mut event = put().with_ttl(SECOND);
        event.stamp(&stamper);
        clock.advance(SECOND);
        event.stamp(&stamper);
        assert_eq!(event, Event { expires_at: Some(NOW + 1_000_000), ..put().with_ts(NOW) });
    }
}
