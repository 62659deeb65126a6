//! The live page's files, which are built into the binary.

use axum::routing::get;
use http::header::CONTENT_TYPE;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/parts.js", SCRIPT, include_str!("page/parts.js")),
    ("/pods.js", SCRIPT, include_str!("page/pods.js")),
    ("/decisions.js", SCRIPT, include_str!("page/decisions.js")),
];

pub(super) fn routes() -> axum::Router {
    FILES.into_iter().fold(axum::Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}
