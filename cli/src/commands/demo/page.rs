//! The page's files. `npm run bundle` in `sdk/typescript` makes its script.

use std::net::SocketAddr;

use axum::{
    Json, Router,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    routing::get,
};
use serde_json::json;

use super::SHIPS;

macro_rules! embedded {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../sdk/typescript/demo/", $name))
    };
}

const STYLE: &str = concat!(
    embedded!("style/base.css"),
    embedded!("style/frame.css"),
    embedded!("style/social.css"),
    embedded!("style/play.css")
);

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", embedded!("index.html")),
    ("/page.css", "text/css", STYLE),
    ("/page.js", "text/javascript; charset=utf-8", embedded!("page.min.js")),
    ("/icon.svg", "image/svg+xml", embedded!("icon.svg")),
];

pub(super) fn routes(clients: SocketAddr) -> Router {
    let setup = json!({
        "server": format!("ws://{clients}"),
        "ships": SHIPS.map(|(name, price)| json!({ "name": name, "price": price })),
    });
    let routes = Router::new().route("/setup.json", get(async move || Json(setup)));
    FILES.into_iter().fold(routes, |routes, (path, kind, text)| {
        let policy = "default-src 'self'; connect-src http: https: ws:; frame-ancestors 'none'";
        let headers =
            [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, policy), (CACHE_CONTROL, "no-cache")];
        routes.route(path, get(async move || (headers, text)))
    })
}
