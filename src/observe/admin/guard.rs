//! Keeps other web sites out of the admin server, which has no login.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::uri::Authority;
use http::{HeaderValue, StatusCode, header};

use super::failure;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// A site can point its own name at this machine, and then read it from an operator's browser.
/// It cannot do that with `localhost` or an address. Any port will do, as tunnels change it.
fn is_ours(authority: &Authority, names: &[String]) -> bool {
    let host = authority.host();
    let mut names = names.iter().map(String::as_str).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|name| name.eq_ignore_ascii_case(host))
}

pub(super) async fn guard(
    State(names): State<Arc<[String]>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let stated =
        headers.get_all(header::HOST).iter().map(|it| Authority::try_from(it.as_bytes()).ok());
    // HTTP/2 has the host in the URI.
    let hosts: Vec<_> = stated.chain(request.uri().authority().cloned().map(Some)).collect();
    let is_allowed = |host: &Option<Authority>| host.as_ref().is_some_and(|it| is_ours(it, &names));
    if hosts.is_empty() || !hosts.iter().all(is_allowed) {
        return failure(
            StatusCode::FORBIDDEN,
            "the Host header must be localhost, an IP address, or a name given to --admin-host",
        );
    }
    // Any site can make a browser post here. Our own page never does.
    if !request.method().is_safe() && headers.contains_key(header::ORIGIN) {
        return failure(StatusCode::FORBIDDEN, "a web page may not post here");
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
