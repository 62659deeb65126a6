//! `/api/status`: all that `podpick status` and the live page show of the pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::routing::get;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::endpoints;
use super::trends::{STEP, Trend, Trends};
use crate::clock;
use crate::extproc::Router;
use crate::observe::advice::Findings;
use crate::pool::{EndpointReport, EndpointState, Standing};

/// Clients can name any number of models. Those with pods come first, and then the busiest.
const MOST_MODELS: usize = 200;

struct Status {
    router: Arc<Router>,
    identity: Value,
    findings: Findings,
    trends: Mutex<Trends>,
}

pub(super) fn routes(router: Arc<Router>, identity: Value, findings: Findings) -> axum::Router {
    let status = Arc::new(Status { router, identity, findings, trends: Mutex::default() });
    let sampled = status.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(STEP).await;
            sampled.refresh();
            sampled.trends.lock().step();
        }
    });
    axum::Router::new().route("/api/status", get(async move || Json(status.describe())))
}

impl Status {
    /// Brings the trends up to date. Returns the report, and the length of our queue.
    fn refresh(&self) -> (Vec<EndpointReport>, usize) {
        let (report, queued) =
            (self.router.routing().scheduler.pool.report(), self.router.queue_length());
        self.trends.lock().update(&report, self.router.decisions.take_counts(), queued);
        (report, queued)
    }

    fn describe(&self) -> Value {
        let ((report, queued), oldest) = (self.refresh(), self.router.decisions.oldest_streams());
        let routing = self.router.routing();
        let mut status = endpoints::describe(&self.identity, &routing.scheduler.pool, &report);
        let trends = self.trends.lock();
        let served: u64 = trends.pods.values().map(Trend::requests).sum();
        for (row, pod) in status["endpoints"].as_array_mut().into_iter().flatten().zip(&report) {
            let Some(trend) = trends.pods.get(&pod.endpoint.id()) else { continue };
            let scraped =
                pod.endpoint.reading().as_ref().map(|it| clock::now().saturating_sub(it.at));
            row["condition"] = condition(pod);
            row["oldestSeconds"] =
                oldest.get(&pod.endpoint.id()).map(|it| it.elapsed().as_secs_f64()).into();
            row["scrapeAgeSeconds"] = scraped.map(|it| it.as_secs_f64()).into();
            row["errors"] = trend.samples().map(|it| it.errors).sum::<u64>().into();
            row["share"] = (served > 0).then(|| trend.requests() as f64 / served as f64).into();
            row["trend"] = trend.samples().map(|it| it.inflight).collect();
        }
        let models = self.models(&report);
        status["modelCount"] = models.len().into();
        status["models"] = models.into_iter().take(MOST_MODELS).collect();
        status["config"] = routing.config_hash.map(|it| it.to_string()).into();
        status["queued"] = queued.into();
        status["findings"] = json!(**self.findings.load());
        status["trend"] = json!({"stepSeconds": STEP.as_secs(), "samples": trends.pool.past});
        status
    }

    fn models(&self, report: &[EndpointReport]) -> Vec<Value> {
        let members = self.router.routing().scheduler.pool.members();
        let mut models: BTreeMap<_, _> =
            members.models().map(|(name, pods)| (name, (pods.len(), 0))).collect();
        for (name, count) in
            report.iter().flat_map(|it| &it.models).filter(|(_, count)| **count > 0)
        {
            models.entry(name).or_default().1 += count;
        }
        let mut models: Vec<_> = models.into_iter().collect();
        models.sort_by_key(|(_, (pods, inflight))| (*pods == 0, std::cmp::Reverse(*inflight)));
        let describe =
            |(name, (pods, inflight))| json!({"name": name, "pods": pods, "inflight": inflight});
        models.into_iter().map(describe).collect()
    }
}

/// The one word that matters most about a pod.
fn condition(pod: &EndpointReport) -> Value {
    match (pod.state, pod.standing) {
        (EndpointState::Serving, Standing::Healthy) if !pod.endpoint.is_measured() => {
            json!("unmeasured")
        }
        (EndpointState::Serving, Standing::Ejected | Standing::Failing) => json!(pod.standing),
        (state, _) => json!(state),
    }
}
