//! llm-d's metrics by model, tenant and priority, and one label set's handles into them.

use std::sync::{Arc, OnceLock};

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    register_histogram_vec_with_registry as histogram_vec,
    register_int_counter_vec_with_registry as counter_vec,
    register_int_gauge_vec_with_registry as gauge_vec,
};

use super::buckets::*;

const LABELS: [&str; 4] = ["model_name", "target_model_name", "fairness_id", "priority"];

/// Ends the help of each figure that is read from response bodies.
const SAMPLED: &str =
    "Sampled in lean mode, where sum and count are not totals: see podpick_response_bodies_total.";

/// llm-d's values for the `error_code` label.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ErrorCode {
    BadRequest,
    ServiceUnavailable,
    ModelServerError,
    ResourceExhausted,
    PreconditionFailed,
    Internal,
}

impl ErrorCode {
    const NAMES: [&str; 6] = [
        "BadRequest",
        "ServiceUnavailable",
        "ModelServerError",
        "ResourceExhausted",
        "PreconditionFailed",
        "Internal",
    ];
}

/// What is measured of a request. The order is that of [`Families::histograms`].
#[derive(Clone, Copy)]
pub(super) enum Figure {
    Duration,
    RequestBytes,
    ResponseBytes,
    InputTokens,
    OutputTokens,
    CachedTokens,
    DurationPerToken,
    TimePerToken,
    BetweenChunks,
    FirstTokenStreamed,
    FirstTokenWhole,
}

const FIGURES: usize = Figure::FirstTokenWhole as usize + 1;

pub(super) struct Families {
    requests: IntCounterVec,
    errors: IntCounterVec,
    running: IntGaugeVec,
    /// Each with the value of its further label, if it has one.
    histograms: [(HistogramVec, Option<&'static str>); FIGURES],
}

impl Families {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let with = |label| [&LABELS[..], &[label]].concat();
        let histogram = |name: &str, help: &str, buckets: &[&[f64]]| {
            histogram_vec!(format!("llm_d_epp_{name}"), help, &LABELS, buckets.concat(), registry)
                .map(|family| (family, None))
        };
        let sampled = |name, help: &str, buckets: &[&[f64]]| {
            histogram(name, &format!("{help} {SAMPLED}"), buckets)
        };
        let input_tokens = [OUTPUT_TOKENS, TO_64K, TO_1M];
        let first_token = histogram_vec!(
            "llm_d_epp_request_ttft_seconds",
            format!(
                "Time from a request's headers to the first bytes of its response's body. {SAMPLED}"
            ),
            &with("streaming"),
            FIRST_TOKEN.to_vec(),
            registry
        )?;
        Ok(Self {
            requests: counter_vec!(
                "llm_d_epp_request_total",
                "Requests sent to an endpoint.",
                &LABELS,
                registry
            )?,
            errors: counter_vec!(
                "llm_d_epp_request_error_total",
                "Requests refused, or answered with a 5xx status.",
                &with("error_code"),
                registry
            )?,
            running: gauge_vec!(
                "llm_d_epp_request_running",
                "Requests sent and not yet ended.",
                &LABELS,
                registry
            )?,
            histograms: [
                histogram(
                    "request_duration_seconds",
                    "Time from a request's headers to the end of its response.",
                    &[FIRST_TOKEN, MINUTES],
                )?,
                histogram(
                    "request_size_bytes",
                    "The size of request bodies.",
                    &[&powers_of_two(6..=30)],
                )?,
                sampled(
                    "response_size_bytes",
                    "The size of response bodies.",
                    &[OUTPUT_TOKENS, TO_64K],
                )?,
                sampled("request_input_tokens", "Prompt tokens, cached or not.", &input_tokens)?,
                sampled("request_output_tokens", "Generated tokens.", &[OUTPUT_TOKENS])?,
                sampled(
                    "request_cached_tokens",
                    "Prompt tokens that the engine had cached.",
                    &input_tokens,
                )?,
                sampled(
                    "request_ntpot_seconds",
                    "A request's duration divided by its output tokens.",
                    &[NORMALIZED_PER_TOKEN],
                )?,
                sampled(
                    "request_streaming_tpot_seconds",
                    "Time per output token after the first.",
                    &[PER_TOKEN],
                )?,
                sampled(
                    "request_streaming_itl_seconds",
                    "Time between the chunks of a stream.",
                    &[BETWEEN_CHUNKS],
                )?,
                (first_token.clone(), Some("true")),
                (first_token, Some("false")),
            ],
        })
    }
}

/// The series of one label set. Dropping this removes them.
pub(super) struct Series {
    families: Arc<Families>,
    pub(super) labels: [String; 4],
    pub(super) requests: IntCounter,
    pub(super) running: IntGauge,
    /// Made when first needed, so that a figure which cannot be measured here has no series.
    histograms: [OnceLock<Histogram>; FIGURES],
}

impl Series {
    pub(super) fn new(families: Arc<Families>, labels: [&str; 4]) -> Self {
        Self {
            requests: families.requests.with_label_values(&labels),
            running: families.running.with_label_values(&labels),
            labels: labels.map(String::from),
            histograms: Default::default(),
            families,
        }
    }

    fn labels_and<'a>(&'a self, further: Option<&'a str>) -> Vec<&'a str> {
        self.labels.iter().map(String::as_str).chain(further).collect()
    }

    pub(super) fn observe(&self, figure: Figure, value: f64) {
        let (family, further) = &self.families.histograms[figure as usize];
        let make = || family.with_label_values(&self.labels_and(*further));
        self.histograms[figure as usize].get_or_init(make).observe(value);
    }

    pub(super) fn count_error(&self, code: ErrorCode) {
        let labels = self.labels_and(Some(ErrorCode::NAMES[code as usize]));
        self.families.errors.with_label_values(&labels).inc();
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        // Removing fails only for a series that was never made.
        let _ = self.families.requests.remove_label_values(&self.labels);
        let _ = self.families.running.remove_label_values(&self.labels);
        for code in ErrorCode::NAMES {
            let _ = self.families.errors.remove_label_values(&self.labels_and(Some(code)));
        }
        for (family, further) in &self.families.histograms {
            let _ = family.remove_label_values(&self.labels_and(*further));
        }
    }
}
