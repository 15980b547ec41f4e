//! Everything that a process counts. No label takes its value from a request, so series are few.

mod budget;
mod declare;
mod pool;
mod priority;
mod store_call;
mod trouble;

use std::sync::LazyLock;

use prometheus::{GaugeVec, HistogramVec, IntCounter, IntCounterVec, IntGauge};
pub use prometheus::{Histogram, TEXT_FORMAT};
use tidings_proto::Code;

use crate::declare::{Family, Single, metrics};
pub use crate::{
    budget::Budget,
    pool::{Charge, Holder, Owner, Pool, Reservation},
    priority::{at_low_priority, behind_tasks, beside_tasks},
    store_call::StoreCall,
    trouble::Trouble,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

metrics! {
    /// Clients that are connected.
    connections: IntGauge;
    /// Their subscriptions.
    subscriptions: IntGauge;
    /// Topics of which this proxy holds a copy.
    replicas: IntGauge;
    /// Those that may be missing changes.
    stale_topics: IntGauge;
    /// Updates queued for clients, one for each subscriber.
    deliveries_total: IntCounter;
    /// The time to encode one update and queue it for all its subscribers.
    fanout_seconds: Histogram;
    /// Subscriptions that fell behind and had to be skipped ahead.
    slow_clients_total: IntCounter;
    /// Gaps in a router's sequence numbers.
    gaps_total: IntCounter;
    /// Reads of a topic into its copy.
    refreshes_total: IntCounter;
    /// Those that failed.
    refresh_errors_total: IntCounter;

    /// Posts that this router stored, one for each topic in a request.
    posts_total: IntCounter;
    /// The time that the store took. On the embedded store, one write may hold many posts.
    store_seconds: HistogramVec["call"];
    /// Calls that the store failed.
    store_errors_total: IntCounterVec["call"];
    /// The share of the embedded store's disk that is in use.
    disk_used_ratio: GaugeVec["folder"];

    /// Routers in the list.
    routers_listed: IntGauge;
    /// Those to which this process has a link.
    routers_linked: IntGauge;
    /// Link calls that a topic's backup router answered.
    failovers_total: IntCounter;

    /// The time to answer a backend.
    backend_seconds: HistogramVec["action"];
    /// The age of the oldest change that a consumer of the feed had yet to get, in its latest reads.
    changes_lag_seconds: IntGauge;
    /// Looks at the change feed, of which a waiting call makes several a second.
    changes_reads_total: IntCounter;
    /// Calls and commands that were answered with an error.
    refusals_total: IntCounterVec["port", "code"];
    /// Connections and commands that were past a rate limit.
    rate_limited_total: IntCounterVec["limit"];
    /// Work that was refused for lack of room.
    shed_total: IntCounterVec["budget"];
    /// The share of a budget that is in use.
    budget_used_ratio: GaugeVec["budget"];
    /// The size of each budget of memory.
    budget_bytes: GaugeVec["budget"];

    /// 1 while /readyz succeeds.
    ready: IntGauge;
    /// Failures to accept a connection, as when file descriptors run out.
    accept_errors_total: IntCounter;
    /// 1 while the keys file cannot be used, and an earlier one is in force.
    keys_file_bad: IntGauge;
}

#[derive(Clone, Copy)]
pub enum Port {
    Backend,
    Client,
}

impl Port {
    pub fn count_refusal(self, code: Code) {
        self.refusals(code).inc();
    }

    fn refusals(self, code: Code) -> IntCounter {
        let port = match self {
            Self::Backend => "backend",
            Self::Client => "client",
        };
        METRICS.refusals_total.with_label_values(&[port, code.as_str_name()])
    }
}

/// In Prometheus's text format.
pub fn render() -> String {
    // A series must be seen at zero, or its first rise is missed.
    for code in (0..).map_while(|number| Code::try_from(number).ok()) {
        _ = [Port::Backend, Port::Client].map(|port| port.refusals(code));
    }
    Budget::ALL.iter().for_each(|budget| _ = budget.refusals());
    StoreCall::ALL.into_iter().for_each(|call| _ = call.series());
    let text = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather());
    text.expect("every family has a name and a series")
}
