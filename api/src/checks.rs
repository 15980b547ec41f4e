//! Checks of input that several features make. Each error begins with the name of the field.

use tidings_proto::{Error, Limits, check_name};

pub(crate) fn check_size(what: &str, size: usize, unit: &str, limit: usize) -> Result<(), Error> {
    if size > limit {
        return Err(Error::limit(format!("{what}: has {size} {unit}; the limit is {limit}")));
    }
    Ok(())
}

/// A name that must still be short enough as the topic `{prefix}{id}`.
pub(crate) fn check_topic_id(
    what: &str,
    prefix: &str,
    id: &str,
    limits: &Limits,
) -> Result<(), Error> {
    check_size(what, id.len(), "bytes", limits.name_bytes.saturating_sub(prefix.len()))?;
    check_name(what, id, limits)
}
