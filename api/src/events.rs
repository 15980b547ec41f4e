//! Posting events.

mod delivery;
mod repeats;

use tidings_proto::{
    EARLIEST_TIME, Error, Event, Micros, group_by_topic, limits::TS_LIMIT, link::Post, micros,
    namespace,
};

pub use self::delivery::Stamps;
pub(crate) use self::{delivery::Lanes, repeats::FirstAttempt};
use crate::Api;

impl Api {
    pub async fn post(&self, events: Vec<Event>) -> Result<(), Error> {
        let (posts, stamps) = self.prepare(events)?;
        self.deliver(posts, &stamps, None).await
    }

    /// Checks and stamps every event before any is sent, so that a bad one stores nothing.
    pub(crate) fn prepare(&self, events: Vec<Event>) -> Result<(Vec<Post>, Stamps), Error> {
        self.prepare_from(0, events)
    }

    /// The same, but a `ts` is too far ahead only if it is so of `earliest` too.
    fn prepare_from(
        &self,
        earliest: Micros,
        mut events: Vec<Event>,
    ) -> Result<(Vec<Post>, Stamps), Error> {
        self.limits.check_event_count(events.len())?;
        let lacks_stamps = events.iter().any(|event| event.ts.is_none());
        if lacks_stamps || events.iter().any(|event| event.ttl.is_some()) {
            self.check_clock()?;
            self.stamper.follow_clock_back();
        }
        let now = self.stamper.now();
        let mut stamps = if lacks_stamps { Stamps::beside(&events) } else { Stamps::default() };
        for (index, event) in events.iter_mut().enumerate() {
            event
                .check(&self.limits, now.max(earliest))
                .map_err(|error| error.at(format_args!("events[{index}].")))?;
            let policy = self.namespaces.of(&event.topic);
            if policy.keeps(&event.topic) {
                let kind = namespace(&event.topic);
                let fault = "change only through their own calls";
                return Err(Error::invalid(format!(
                    "events[{index}].topic: {kind} topics {fault}"
                )));
            }
            if event.ts.is_none() {
                stamps.add(*event.ts.insert(self.stamper.stamp_at(now)));
            }
            event.stamp(&self.stamper);
            if let Some(retention) = policy.settings.retention.filter(|_| !event.delete) {
                // From its own time, so that a repeat is exact and cannot outlive the first. A smaller
                // `ts` is a counter.
                let written = event.ts.filter(|&ts| ts >= EARLIEST_TIME).unwrap_or(now);
                let latest = written.saturating_add(micros(retention));
                event.expires_at = Some(latest.min(event.expires_at.unwrap_or(TS_LIMIT - 1)));
            }
        }
        Ok((group_by_topic(events), stamps))
    }
}
