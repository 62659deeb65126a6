//! The metrics that requests update. Those that llm-d also has keep its names, labels and buckets.

use std::sync::Arc;

use prometheus::{
    IntCounter, IntCounterVec, Registry, register_int_counter_vec_with_registry as counter_vec,
    register_int_counter_with_registry as counter,
};

use super::label_sets::LabelSets;
use super::pick_metrics::PickMetrics;
use super::series::{ErrorCode, Families, Series};
use super::stream_metrics::StreamMetrics;
use crate::pool::Pool;
use crate::schedule::DEFAULT_TENANT;

/// Whose request it is, in the client's words.
#[derive(Clone, Debug)]
pub(crate) struct Names<S> {
    pub(crate) model: S,
    /// Whether the config has that name, although no pod may list it.
    pub(crate) model_is_alias: bool,
    /// The model that the pod is asked for.
    pub(crate) target: S,
    pub(crate) tenant: S,
    pub(crate) priority: i32,
}

impl Default for Names<&str> {
    fn default() -> Self {
        Self { model: "", model_is_alias: false, target: "", tenant: DEFAULT_TENANT, priority: 0 }
    }
}

impl<S> Names<S> {
    pub(super) fn map<'a, T>(&'a self, convert: impl Fn(&'a S) -> T) -> Names<T> {
        let [model, target, tenant] = [&self.model, &self.target, &self.tenant].map(convert);
        Names {
            model,
            target,
            tenant,
            model_is_alias: self.model_is_alias,
            priority: self.priority,
        }
    }
}

/// How many successful responses the figures from bodies stand on, and how many they leave out.
pub(super) struct BodyCounts {
    pub(super) read: IntCounter,
    pub(super) missed: IntCounter,
    pub(super) skipped: IntCounter,
}

impl BodyCounts {
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let bodies = counter_vec!(
            "podpick_response_bodies_total",
            "Bodies of successful responses: read, missed (due, but none came), or skipped (not in lean mode's sample).",
            &["outcome"],
            registry
        )?;
        let [read, missed, skipped] =
            ["read", "missed", "skipped"].map(|it| bodies.with_label_values(&[it]));
        Ok(Self { read, missed, skipped })
    }
}

pub(crate) struct RequestMetrics {
    pub(super) labels: Arc<LabelSets>,
    pub(super) bodies: BodyCounts,
    rewrites: IntCounterVec,
    pub(crate) picks: PickMetrics,
    pub(crate) streams: StreamMetrics,
    pub(crate) moved: IntCounter,
    pub(crate) failed_renders: IntCounter,
}

impl RequestMetrics {
    pub(crate) fn register(pool: Arc<Pool>, registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            labels: Arc::new(LabelSets::new(pool, Families::register(registry)?)),
            bodies: BodyCounts::register(registry)?,
            rewrites: counter_vec!(
                "llm_d_epp_model_rewrite_decisions_total",
                "Requests that a weighted alias sent to each of its targets.",
                &["model_rewrite_name", "model_name", "target_model"],
                registry
            )?,
            picks: PickMetrics::register(registry)?,
            streams: StreamMetrics::register(registry)?,
            moved: counter!(
                "podpick_moved_requests_total",
                "Requests that Envoy sent to another endpoint than the one picked.",
                registry
            )?,
            failed_renders: counter!(
                "podpick_render_errors_total",
                "Requests whose tokens were estimated, since rendering failed or was late.",
                registry
            )?,
        })
    }

    /// The name as a label.
    pub(crate) fn model<'a>(&self, name: &'a str) -> &'a str {
        self.labels.model(name)
    }

    fn model_label<'a>(&self, names: &Names<&'a str>) -> &'a str {
        if names.model_is_alias { names.model } else { self.labels.model(names.model) }
    }

    pub(super) fn series(&self, names: &Names<&str>) -> Arc<Series> {
        let (model, target) = (self.model_label(names), self.labels.model(names.target));
        self.labels.series([model, target, names.tenant, &names.priority.to_string()])
    }

    pub(crate) fn count_error(&self, names: &Names<&str>, code: ErrorCode) {
        self.series(names).count_error(code);
    }

    /// The target of a split is the operator's word, so it needs no bound.
    pub(crate) fn count_rewrite(&self, origin: &str, names: &Names<&str>) {
        self.rewrites.with_label_values(&[origin, self.model_label(names), names.target]).inc();
    }
}
