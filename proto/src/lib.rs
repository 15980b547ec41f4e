//! The Tidings protocol: generated messages, limits, the merge rule and the replica. No I/O.

mod bare;
mod cell;
mod clock;
mod error;
mod event;
mod generated;
pub mod json;
pub mod limits;
mod lookup;
pub mod memory;
mod pace;
pub mod patch;
mod posts;
pub mod rare;
pub mod replica;
pub mod resume;
mod time_unit;

pub use clock::{
    CEILING_TOPIC, CLOCK_TOLERANCE, Clock, ClockFault, ManualClock, Micros, Stamper, SystemClock,
    micros, millis,
};
pub use event::{check_name, group_by_topic, namespace};
pub use generated::{
    DESCRIPTORS,
    tidings::{link::v1 as link, v1::*},
};
pub use limits::Limits;
pub use lookup::{Depth, Lookup, Rivals};
pub use pace::Pace;
pub use pbjson_types::Duration as Ttl;
pub use time_unit::{EARLIEST_TIME, check_time, likely_unit};
