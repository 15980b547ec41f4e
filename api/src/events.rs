//! Posting events.

use tidings_proto::{
    Error, Event, group_by_topic, journal_of, limits::TS_LIMIT, link::Post, micros, namespace,
};

use crate::{Api, namespaces::is_kept_by_records};

/// September 2001. A `ts` below it is taken for a counter, not a time.
const CLOCK_TIMES_FROM: u64 = 1_000_000_000_000_000;

impl Api {
    pub async fn post(&self, events: Vec<Event>) -> Result<(), Error> {
        self.routers.post(self.prepare(events)?).await
    }

    /// Checks and stamps every event before any is sent, so that a bad one stores nothing.
    pub(crate) fn prepare(
        &self,
        mut events: Vec<Event>,
    ) -> Result<impl Iterator<Item = Post> + use<>, Error> {
        self.limits.check_event_count(events.len())?;
        let now = self.stamper.now();
        for (index, event) in events.iter_mut().enumerate() {
            event
                .check(&self.limits, now)
                .map_err(|error| error.at(format_args!("events[{index}].")))?;
            if journal_of(&event.topic).is_some() || is_kept_by_records(&event.topic) {
                let (kind, fault) =
                    (namespace(&event.topic), "change only through their own calls");
                return Err(Error::invalid(format!(
                    "events[{index}].topic: {kind} topics {fault}"
                )));
            }
            event.stamp(&self.stamper);
            if let Some(retention) =
                self.namespaces.of(&event.topic).retention.filter(|_| !event.delete)
            {
                // From its own time, so that a repeat is exact and cannot outlive the first.
                let written = event.ts.filter(|&ts| ts >= CLOCK_TIMES_FROM).unwrap_or(now);
                let latest = written.saturating_add(micros(retention));
                event.expires_at = Some(latest.min(event.expires_at.unwrap_or(TS_LIMIT - 1)));
            }
        }
        Ok(group_by_topic(events))
    }
}
