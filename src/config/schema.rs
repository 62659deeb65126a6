//! The shape of the config document.

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::values::{At, Name, Period, Quantity};
use crate::yaml::null_as_default;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "EndpointPickerConfig")]
pub(super) struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: Kind,
    /// Each is `name` or `name=true` or `name=false`.
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) feature_gates: Vec<Name>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) plugins: Vec<PluginEntry>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) scheduling_profiles: Vec<ProfileEntry>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) data_layer: DataLayer,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) request_handler: RequestHandler,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) flow_control: FlowControl,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct FlowControl {
    /// By default `utilization-detector`.
    pub(super) saturation_detector: Option<Reference>,
    /// Over all bands. By default no limit.
    #[serde(deserialize_with = "null_as_default")]
    pub(super) max_requests: Quantity,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) max_bytes: Quantity,
    /// The longest wait for room. By default 60s.
    #[serde(rename = "defaultRequestTTL")]
    pub(super) default_request_ttl: Option<Period>,
    /// The longest wait for the pool's first pod. By default the same.
    #[serde(rename = "noEndpointRequestTTL")]
    pub(super) no_endpoint_request_ttl: Option<Period>,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) priority_bands: Vec<Band>,
    pub(super) default_priority_band: Option<Band>,
    pub(super) default_negative_priority_band: Option<Band>,
    pub(super) usage_limit_policy_plugin_ref: Option<Name>,
    /// Only false is supported.
    pub(super) enable_eviction: Option<At<bool>>,
    /// Holds each request until its pod is nearly free.
    pub(super) late_binding: Option<LateBinding>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct LateBinding {
    /// After this long, a request goes to its best pod, free or not.
    pub(super) max_hold: Period,
}

impl Default for LateBinding {
    fn default() -> Self {
        Self { max_hold: Period::seconds(30) }
    }
}

impl FlowControl {
    pub(super) fn describes_a_queue(&self) -> bool {
        (self.max_requests, self.max_bytes) != Default::default()
            || self.default_request_ttl.or(self.no_endpoint_request_ttl).is_some()
            || self.late_binding.is_some()
            || !self.priority_bands.is_empty()
            || self.default_priority_band.is_some()
            || self.default_negative_priority_band.is_some()
            || self.usage_limit_policy_plugin_ref.is_some()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct Band {
    pub(super) priority: Option<At<i32>>,
    /// By default 5000.
    #[serde(deserialize_with = "null_as_default")]
    pub(super) max_requests: Quantity,
    /// By default 1G.
    #[serde(deserialize_with = "null_as_default")]
    pub(super) max_bytes: Quantity,
    pub(super) fairness_policy_ref: Option<Name>,
    pub(super) ordering_policy_ref: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
enum ApiVersion {
    #[serde(rename = "llm-d.ai/v1alpha1")]
    LlmD,
    #[serde(rename = "inference.networking.x-k8s.io/v1alpha1")]
    GatewayApi,
}

#[derive(Deserialize, JsonSchema)]
enum Kind {
    EndpointPickerConfig,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PluginEntry {
    pub(super) r#type: Name,
    /// By default the type.
    name: Option<Name>,
    // Read in a second pass, once the type is known.
    #[serde(rename = "parameters")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    _parameters: Option<IgnoredAny>,
}

impl PluginEntry {
    pub(super) fn name(&self) -> &Name {
        self.name.as_ref().filter(|name| !name.value.is_empty()).unwrap_or(&self.r#type)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProfileEntry {
    pub(super) name: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) plugins: Vec<ProfilePlugin>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ProfilePlugin {
    pub(super) plugin_ref: Name,
    /// For a scorer. By default 1.
    pub(super) weight: Option<At<f64>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DataLayer {
    pub(super) discovery: Option<Reference>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) sources: Vec<SourceEntry>,
    /// With false, engines' metrics are scraped only if `sources` says so.
    pub(super) inject_defaults: Option<bool>,
    /// The `valkey-syncer` through which replicas share their state.
    pub(super) cross_replica_syncer_plugin_ref: Option<Name>,
    /// The time between exchanges with it, from 5ms to 1s. The default is 25ms.
    pub(super) cross_replica_sync_interval: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SourceEntry {
    pub(super) plugin_ref: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) extractors: Vec<Reference>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RequestHandler {
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) parsers: Vec<Reference>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Reference {
    pub(super) plugin_ref: Name,
}
