//! Keeps the findings current, and serves them with the scale-in ranking.

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::Json;
use axum::extract::Query;
use axum::routing::get;
use prometheus::{Registry, register_int_gauge_vec_with_registry as gauge_vec};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::advice::findings::{self, Detective, Finding};
use crate::advice::scale_in::{self, Pod};
use crate::clock;
use crate::extproc::Router;
use crate::kubernetes::Roster;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScaleIn {
    count: Option<usize>,
}

pub(crate) type Findings = Arc<ArcSwap<Vec<Finding>>>;

/// Also starts the task that looks for findings, and keeps the `latest`.
pub(crate) fn routes(
    router: Arc<Router>,
    roster: watch::Receiver<Roster>,
    latest: Findings,
    registry: &Registry,
) -> prometheus::Result<axum::Router> {
    let gauge = gauge_vec!(
        "podpick_finding",
        "1 while a rule finds fault with an endpoint.",
        &["rule", "endpoint"],
        registry
    )?;
    let (shown, source) = (latest.clone(), router.clone());
    tokio::spawn(async move {
        let mut detective = Detective::default();
        loop {
            tokio::time::sleep(findings::INTERVAL).await;
            let routing = source.routing();
            let found = detective.examine(
                &routing.scheduler.pool.members(),
                &routing.handling.findings,
                clock::now(),
            );
            gauge.reset();
            found.iter().for_each(|it| gauge.with_label_values(&[it.rule, &it.endpoint]).set(1));
            latest.store(found.into());
        }
    });
    let scale_in = async move |Query(ScaleIn { count })| {
        let scheduler = &router.routing().scheduler;
        let pods =
            scale_in::pods(&scheduler.pool, &roster.borrow().unready(), scheduler.plan.spread());
        let chosen = scale_in::choose(&pods, count.unwrap_or(1), scheduler.plan.spread());
        Json(json!({"endpoints": chosen.into_iter().map(describe).collect::<Value>()}))
    };
    let findings = async move || Json(json!({"findings": **shown.load()}));
    Ok(axum::Router::new()
        .route("/api/scale-in", get(scale_in))
        .route("/api/findings", get(findings)))
}

fn describe(pod: &Pod) -> Value {
    let idle = pod.active_at.map(|at| clock::now().saturating_sub(at).as_secs_f64());
    json!({"name": pod.name, "addresses": pod.addresses, "idleSeconds": idle})
}
