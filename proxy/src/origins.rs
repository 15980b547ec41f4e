//! Which web pages may use the client port.

use std::net::IpAddr;

use hyper::{
    HeaderMap, Uri,
    header::{self, HeaderValue},
};
use tidings_proto::Error;

/// Passes a request from no page, or from a page on `host`, on loopback or in `listed`.
pub(crate) fn check(
    listed: &[String],
    request: &HeaderMap,
    host: Option<&str>,
) -> Result<(), Error> {
    let Some(origin) = request.get(header::ORIGIN) else { return Ok(()) };
    let origin = origin.to_str().unwrap_or_default();
    let is_near =
        |page: &str| is_loopback(page) || host.is_some_and(|h| h.eq_ignore_ascii_case(page));
    if listed.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
        || parse(origin).is_some_and(|origin| origin.host().is_some_and(is_near))
    {
        return Ok(());
    }
    Err(Error::denied("pages of this origin may not connect; list it in proxy.origins"))
}

/// Lets the page read a response, and make the calls that need a preflight.
pub(crate) fn share_with(origin: HeaderValue, response: &mut HeaderMap) {
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    for (name, value) in [
        (header::VARY, "origin"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "content-type"),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "retry-after"),
        (header::ACCESS_CONTROL_MAX_AGE, "7200"),
    ] {
        response.insert(name, HeaderValue::from_static(value));
    }
}

/// Whether the text could ever match an `Origin` header.
pub(crate) fn is_well_formed(listed: &str) -> bool {
    matches!(listed, "*" | "null") || (parse(listed).is_some() && !listed.contains('*'))
}

fn parse(origin: &str) -> Option<Uri> {
    let uri: Uri = origin.parse().ok()?;
    let whole = format!("{}://{}", uri.scheme()?, uri.authority()?);
    (whole.eq_ignore_ascii_case(origin) && !origin.contains('@')).then_some(uri)
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || host.ends_with(".localhost") || address.is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_must_be_near_or_listed() {
        let passes = |listed: &str, origin: &'static str| {
            let request =
                HeaderMap::from_iter([(header::ORIGIN, HeaderValue::from_static(origin))]);
            check(&[listed.into()], &request, Some("game.example")).is_ok()
        };
        let listed = "https://shop.example";
        for origin in [
            "https://game.example:8443",
            "http://localhost:5173",
            "http://127.0.0.1",
            "http://[::1]:80",
            "https://shop.example",
        ] {
            assert!(passes(listed, origin), "{origin}");
        }
        for origin in [
            "null",
            "",
            "game.example",
            "http://shop.example",
            "https://shop.example:8443",
            "https://game.example.other.example",
            "http://localhost.other.example",
            "http://other.example@localhost",
        ] {
            assert!(!passes(listed, origin) && passes("*", origin), "{origin}");
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_told_apart() {
        assert!(["*", "null", "https://a.example:1", "app://a"].into_iter().all(is_well_formed));
        let bad = ["a.example", "https://a.example/", "https://*.a.example", ""];
        assert!(!bad.into_iter().any(is_well_formed));
    }
}
