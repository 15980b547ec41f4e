//! The decoders of stored bytes, for the fuzzer.

use crate::{cql, embedded};

/// Reads the bytes as a name and a value in the embedded store, and as the columns of a CQL row.
pub fn decode([a, b, c]: [&[u8]; 3]) {
    embedded::decode_anything(a, b);
    cql::decode_anything(a, b, c);
}
