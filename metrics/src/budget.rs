//! What can run out under load. Past each, work is shed with a hint of when to try again.

use std::time::Duration;

use prometheus::IntCounter;
use tidings_proto::Error;

use crate::METRICS;

#[derive(Clone, Copy)]
pub enum Budget {
    Admissions,
    Backend,
    Connections,
    Journals,
    Links,
    Reads,
    Replicas,
    Writes,
}

impl Budget {
    pub(crate) const ALL: [Self; 8] = [
        Self::Admissions,
        Self::Backend,
        Self::Connections,
        Self::Journals,
        Self::Links,
        Self::Reads,
        Self::Replicas,
        Self::Writes,
    ];

    /// Counts a refusal, and makes its error.
    pub fn shed(self, message: impl Into<String>) -> Error {
        self.refusals().inc();
        // Queues empty quickly. What clients and journals hold comes back slowly.
        let wait = match self {
            Self::Backend | Self::Links | Self::Reads | Self::Writes => Duration::from_millis(250),
            _ => Duration::from_secs(1),
        };
        Error::unavailable(message).with_retry_after(wait)
    }

    pub fn show_use(self, used: usize, limit: usize) {
        METRICS.budget_used_ratio.with_label_values(&[self.name()]).set(used as f64 / limit as f64);
    }

    pub(crate) fn refusals(self) -> IntCounter {
        METRICS.shed_total.with_label_values(&[self.name()])
    }

    fn name(self) -> &'static str {
        match self {
            Self::Admissions => "admissions",
            Self::Backend => "backend",
            Self::Connections => "connections",
            Self::Journals => "journals",
            Self::Links => "links",
            Self::Reads => "reads",
            Self::Replicas => "replicas",
            Self::Writes => "writes",
        }
    }
}
