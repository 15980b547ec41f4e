//! The console's files. They hold no data: the page asks for a key, and makes ordinary calls.

use axum::{
    Router,
    http::header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY,
        X_CONTENT_TYPE_OPTIONS,
    },
    response::Redirect,
    routing::get,
};

/// Only the page's own files load, no form is sent anywhere, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal)*;)*) => {
        &[$($(($name, $kind, include_str!(concat!("../../console/src/", $name))),)*)*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "main.js" "backend.js" "chart.js" "cluster.js" "dom.js"
        "metrics.js" "overview.js" "player.js" "topic.js";
};

pub(crate) fn routes() -> Router {
    let mut routes = Router::new()
        .route("/", get(Redirect::temporary("console/")))
        .route("/console", get(Redirect::temporary("console/")));
    for &(name, kind, text) in FILES {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-cache"),
        ];
        let path = format!("/console/{}", name.trim_end_matches("index.html"));
        routes = routes.route(&path, get((headers, text)));
    }
    routes
}
