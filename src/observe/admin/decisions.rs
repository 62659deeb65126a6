//! `/api/decisions`, and `/api/explain` for a request that has not been sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::failure;
use crate::extproc::Router;
use crate::observe::KEPT;

const LISTED_BY_DEFAULT: usize = 20;
/// Requests wait while a list is copied.
const MOST_LISTED: usize = 200;
const UPLOAD_TIME: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    count: Option<usize>,
    #[serde(default)]
    failed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    path: Option<String>,
}

pub(super) fn routes(router: Arc<Router>) -> axum::Router {
    axum::Router::new()
        .route("/api/decisions", get(list))
        .route("/api/decisions/{id}", get(find))
        .route("/api/explain", post(rehearse))
        .with_state(router)
}

async fn list(State(router): State<Arc<Router>>, Query(listing): Query<Listing>) -> Response {
    let count = listing.count.unwrap_or(LISTED_BY_DEFAULT).min(MOST_LISTED);
    let latest = router.decisions.latest(count, listing.failed);
    Json(BTreeMap::from([("decisions", latest)])).into_response()
}

async fn find(State(router): State<Arc<Router>>, Path(id): Path<String>) -> Response {
    match router.decisions.find(&id) {
        Some(explanation) => Json(explanation).into_response(),
        None => failure(
            StatusCode::NOT_FOUND,
            &format!(
                "no record has this x-request-id; each podpick keeps its last {KEPT} successes and {KEPT} failures"
            ),
        ),
    }
}

/// The request's headers and body stand for those that a client would send.
async fn rehearse(
    State(router): State<Arc<Router>>,
    Query(Target { path }): Query<Target>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    // These bodies are outside the memory budget, so only one is held at a time.
    static TURN: Mutex<()> = Mutex::const_new(());
    let (_turn, limit) = (TURN.lock().await, router.max_body_bytes());
    let body = match tokio::time::timeout(UPLOAD_TIME, to_bytes(body, limit)).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => {
            let message = format!("the body is cut short, or over the limit of {limit} bytes");
            return failure(StatusCode::PAYLOAD_TOO_LARGE, &message);
        }
        Err(_) => return failure(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"),
    };
    let path = path.as_deref().unwrap_or("/v1/chat/completions");
    let given = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let headers =
        given.chain([(":method", "POST".as_bytes()), (":path", path.as_bytes())]).collect();
    Json(router.rehearse(headers, body.into()).await).into_response()
}
