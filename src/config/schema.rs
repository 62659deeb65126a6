//! The shape of the config document.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use crate::yaml::null_as_default;

/// A name, and where it is written.
pub(super) type Name = Spanned<String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: Kind,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) feature_gates: Vec<Name>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) plugins: Vec<PluginEntry>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) scheduling_profiles: Vec<ProfileEntry>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) data_layer: DataLayer,
}

#[derive(Deserialize)]
enum ApiVersion {
    #[serde(rename = "llm-d.ai/v1alpha1")]
    LlmD,
    #[serde(rename = "inference.networking.x-k8s.io/v1alpha1")]
    GatewayApi,
}

#[derive(Deserialize)]
enum Kind {
    EndpointPickerConfig,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PluginEntry {
    pub(super) r#type: Name,
    name: Option<Name>,
    /// Read in a second pass, once the type is known.
    #[serde(rename = "parameters")]
    _parameters: Option<IgnoredAny>,
}

impl PluginEntry {
    pub(super) fn name(&self) -> &Name {
        self.name.as_ref().filter(|name| !name.value.is_empty()).unwrap_or(&self.r#type)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ProfileEntry {
    pub(super) name: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) plugins: Vec<ProfilePlugin>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ProfilePlugin {
    pub(super) plugin_ref: Name,
    pub(super) weight: Option<Spanned<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DataLayer {
    pub(super) discovery: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Reference {
    pub(super) plugin_ref: Name,
}
