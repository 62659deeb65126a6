//! The metrics that requests update. Those that llm-d also has keep its names, labels and buckets.

use std::sync::Arc;

use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, Registry,
    register_histogram_with_registry as histogram,
    register_int_counter_vec_with_registry as counter_vec,
    register_int_counter_with_registry as counter, register_int_gauge_with_registry as gauge,
};

use super::model_labels::ModelLabels;

/// llm-d's `fairness_id` and `priority` for a request that has neither.
const FLOW: &str = "default-flow";
const PRIORITY: &str = "0";

/// llm-d's values for the `error_code` label.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ErrorCode {
    BadRequest,
    ServiceUnavailable,
    ModelServerError,
}

pub(crate) struct RequestMetrics {
    pub(super) labels: Arc<ModelLabels>,
    requests: IntCounterVec,
    errors: IntCounterVec,
    pub(crate) pick_seconds: Histogram,
    pub(crate) moved: IntCounter,
    pub(crate) open_streams: IntGauge,
}

impl RequestMetrics {
    pub(crate) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let labels = ["model_name", "target_model_name", "fairness_id", "priority", "error_code"];
        let pick_buckets = vec![0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1];
        Ok(Self {
            labels: Arc::default(),
            requests: counter_vec!(
                "llm_d_epp_request_total",
                "Requests sent to an endpoint.",
                &labels[..4],
                registry
            )?,
            errors: counter_vec!(
                "llm_d_epp_request_error_total",
                "Requests refused, or answered with a 5xx status.",
                &labels,
                registry
            )?,
            pick_seconds: histogram!(
                "llm_d_epp_scheduler_e2e_duration_seconds",
                "Time to filter, score, pick and count.",
                pick_buckets,
                registry
            )?,
            moved: counter!(
                "podpick_moved_requests_total",
                "Requests that Envoy sent to another endpoint than the one picked.",
                registry
            )?,
            open_streams: gauge!(
                "llm_d_epp_extproc_streams_inflight",
                "Open ext_proc streams.",
                registry
            )?,
        })
    }

    pub(crate) fn count_request(&self, model: &str) {
        let model = self.labels.label(model);
        self.requests.with_label_values(&[model, model, FLOW, PRIORITY]).inc();
    }

    pub(crate) fn count_error(&self, model: &str, code: ErrorCode) {
        let model = self.labels.label(model);
        self.errors.with_label_values(&[model, model, FLOW, PRIORITY, &format!("{code:?}")]).inc();
    }
}
