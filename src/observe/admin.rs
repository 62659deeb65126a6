//! The admin server: a read-only API, and the live page.

mod decisions;
mod endpoints;
mod guard;
mod page;
mod status;
mod trends;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, middleware};
use http::StatusCode;
use prometheus::Registry;
use serde_json::json;
use tokio::sync::watch;

use super::Readiness;
use super::advice::{self, Findings};
use crate::extproc::Router;
use crate::kubernetes::Roster;

pub(crate) struct Admin<'a> {
    pub(crate) router: Arc<Router>,
    pub(crate) pool_name: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) readiness: &'a Readiness,
    pub(crate) roster: watch::Receiver<Roster>,
    /// The names that it answers to, besides `localhost`.
    pub(crate) hosts: &'a [String],
}

impl Admin<'_> {
    /// Also starts the tasks that keep the findings and the trends.
    pub(crate) fn routes(self, registry: &Registry) -> prometheus::Result<axum::Router> {
        let Self { router, pool_name, namespace, readiness, roster, hosts } = self;
        let causes = readiness.subscribe();
        let ready = async move || {
            let causes = causes.borrow();
            Json(json!({"ready": causes.is_empty(), "waitingFor": *causes}))
        };
        let identity = json!({"name": pool_name, "namespace": namespace});
        let (findings, pool) = (Findings::default(), router.routing().scheduler.pool.clone());
        let status = status::routes(router.clone(), identity.clone(), findings.clone());
        let endpoints = async move || Json(endpoints::describe(&identity, &pool, &pool.report()));
        Ok(axum::Router::new()
            .route("/api/ready", get(ready))
            .route("/api/endpoints", get(endpoints))
            .merge(status)
            .merge(decisions::routes(router.clone()))
            .merge(advice::routes(router, roster, findings, registry)?)
            .merge(page::routes())
            .layer(middleware::from_fn_with_state(Arc::from(hosts), guard::guard)))
    }
}

fn failure(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}
