//! Reading the JSON form of messages.

use serde::de::DeserializeOwned;

use crate::Error;

/// Errors quote the input, which can be megabytes long.
const MESSAGE_BYTES: usize = 512;

/// Parses one message. An error names the place, such as `events[3].ts`.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, Error> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(text).map_err(|error| {
        // Tracking the path costs time, so only a failed parse is repeated with it.
        let mut parser = serde_json::Deserializer::from_slice(text);
        let mut message = match serde_path_to_error::deserialize::<_, T>(&mut parser) {
            Err(placed) => placed.to_string(),
            Ok(_) => error.to_string(),
        };
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Error::invalid(message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cell, Page, PostRequest};

    fn message(text: &str) -> String {
        parse::<PostRequest>(text.as_bytes()).unwrap_err().message
    }

    #[test]
    fn errors_name_the_event_and_the_field() {
        assert!(message(r#"{"events":[{},{"ts":"soon"}]}"#).starts_with("events[1].ts: "));
        assert!(message(r#"{"events":[{"value":5}]}"#).starts_with("events[0].value: "));
        assert!(
            message(r#"{"events":[{"vaule":""}]}"#).starts_with("events[0].vaule: unknown field")
        );
        assert!(message(r#"{"events":[]} {}"#).starts_with("trailing characters"));
    }

    #[test]
    fn empty_lists_and_values_are_shown_and_numbers_keep_their_digits() {
        assert_eq!(serde_json::to_string(&Page::default()).unwrap(), r#"{"cells":[]}"#);
        assert_eq!(
            serde_json::to_string(&Cell::put("k", "f", "", (1 << 53) - 1)).unwrap(),
            r#"{"key":"k","field":"f","value":"","ts":"9007199254740991"}"#
        );
    }
}
