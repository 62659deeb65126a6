//! Loads llm-d's `EndpointPickerConfig`.

/// Takes the contents of one variant of a plugin.
macro_rules! part {
    ($variant:ident) => {
        |plugin| match plugin {
            Plugin::$variant(part) => Some(part),
            _ => None,
        }
    };
}

mod data_layer;
mod declared;
mod flow_control;
pub mod generate;
mod producers;
mod profile;
mod schema;
mod stages;
mod unsupported;

use std::collections::HashMap;
use std::sync::Arc;

use declared::{Declared, Instance};
use producers::Supply;
use schema::Document;
use serde_json::{Value, json};

use crate::admission;
use crate::advice::findings;
use crate::cache_events::Subscription;
use crate::discovery::FileDiscovery;
use crate::kubernetes::DeletionCost;
use crate::plugins::produce::TokenProducer;
use crate::plugins::{EnginePriority, Plugin, PluginType};
use crate::replicas::Sharing;
use crate::schedule::{Aliases, Plan};
use crate::scrape::Sources;
use crate::yaml::{Diagnostic, Source, unknown};

const FLOW_CONTROL: &str = "flowControl";
const FEATURE_GATES: [&str; 2] = [FLOW_CONTROL, "haPopulateNonLeaderDatastore"];

/// What the config decides besides the pick.
#[derive(Clone)]
pub struct Handling {
    pub reads_bodies: bool,
    /// Whether responses get a header that says which pod Envoy used.
    pub reports_served: bool,
    pub engine_priority: Option<EnginePriority>,
    pub findings: findings::Rules,
    /// `None` without flow control.
    pub queue: Option<Arc<admission::Rules>>,
    /// `None` if no plugin looks at prompts.
    pub tokens: Option<Arc<TokenProducer>>,
}

/// A config that has been checked and is ready to run.
pub struct Config {
    pub plan: Plan,
    pub handling: Handling,
    pub discovery: Option<FileDiscovery>,
    pub sources: Sources,
    pub subscriptions: Vec<Subscription>,
    pub sharing: Option<Sharing>,
    pub deletion_cost: Option<DeletionCost>,
    /// The same config, with every default and every plugin that was made on demand.
    pub effective: Value,
    /// Settings that are accepted, as llm-d accepts them, but do nothing.
    pub warnings: Vec<Diagnostic>,
    instances: Vec<Instance>,
}

impl Config {
    /// What stands for the config when none is given.
    pub fn empty_source() -> Source {
        Source::new(
            "the default config",
            "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig",
        )
    }

    /// Reads `source`, whose plugins may be of the given `types`.
    pub fn load(source: &Source, types: &[PluginType]) -> Result<Self, Diagnostic> {
        Self::build(source, types, &[])
    }

    /// Reads the config that is to replace this one. Its plugins keep what these have learned.
    pub fn reload(&self, source: &Source, types: &[PluginType]) -> Result<Self, Diagnostic> {
        // A plugin that is kept would place its errors by the old file's lines.
        let fresh = Self::load(source, types)?;
        let (before, after) = (self.fixed_parts(), fresh.fixed_parts());
        match before.iter().chain(&after).find(|it| !before.contains(it) || !after.contains(it)) {
            Some((name, _)) => {
                Err(source.problem(format_args!("a change to `{name}` needs a restart")))
            }
            None => Self::build(source, types, &self.instances),
        }
    }

    fn fixed_parts(&self) -> Vec<(&str, &Value)> {
        let plugins = self.instances.iter().filter(|it| it.plugin.is_fixed_at_start());
        let plugins = plugins.map(|it| (it.name(), &it.parameters));
        plugins.chain([("dataLayer", &self.effective["dataLayer"])]).collect()
    }

    fn build(
        source: &Source,
        types: &[PluginType],
        previous: &[Instance],
    ) -> Result<Self, Diagnostic> {
        let source = &source.clone().explaining_fields(unsupported::field);
        let document: Document =
            source.parse::<Option<_>>()?.ok_or_else(|| source.problem("is empty"))?;
        let mut declared = Declared::build(source, &document.plugins, types, previous)?;
        let gates = feature_gates(&document, source)?;
        let mut stages = stages::build(&document.scheduling_profiles, &mut declared)?;
        let mut aliases = Aliases::default();
        for instance in declared.all().to_vec() {
            if let Plugin::ModelSelector(selector) = instance.plugin {
                selector
                    .add_to(&mut aliases, source, |name| Ok(declared.find_or_make(name)?.plugin))?;
                stages.used.extend(selector.scorer_references().map(|name| name.value.clone()));
            }
        }
        let mut objectives = HashMap::new();
        for instance in declared.all() {
            if let Plugin::Objectives(listed) = &instance.plugin {
                listed
                    .add_to(&mut objectives)
                    .map_err(|name| declared.fault_at(name, "is the name of two objectives"))?;
            }
        }
        let parsers = parsers(&document, &mut declared)?;
        let data = data_layer::build(&document.data_layer, &mut declared)?;
        let (queues, has_stages) = (gates.contains(&FLOW_CONTROL), !stages.others.is_empty());
        let admission =
            flow_control::build(&document.flow_control, queues, has_stages, &mut declared)?;
        let detector = declared.get(&admission.detector_name).map(|it| it.identity.r#type.as_str());
        if queues && data.sources.metrics.is_none() && detector == Some("utilization-detector") {
            return Err(source.problem("flow control by `utilization-detector` reads engines' metrics, but `dataLayer` scrapes none"));
        }
        stages.used.insert(admission.detector_name);
        let extractor =
            data.sources.metrics.as_ref().map(|(_, it)| (data.extractor_name.as_str(), &**it));
        let supply = Supply { extractor, profiles: &document.scheduling_profiles };
        let producers = producers::build(&stages.used, &supply, &mut declared)?;

        let profiles =
            [&stages.primary].into_iter().chain(stages.others.iter().map(|it| &it.profile));
        let mut effective = json!({
            "apiVersion": "llm-d.ai/v1alpha1",
            "kind": "EndpointPickerConfig",
            "featureGates": gates,
            "plugins": declared.all().iter().map(Instance::to_json).collect::<Value>(),
            "schedulingProfiles": profiles.map(profile::to_json).collect::<Value>(),
            "requestHandler": {"parsers": parsers.iter().map(|it| json!({"pluginRef": it.name()})).collect::<Value>()},
            "dataLayer": data.json,
            "flowControl": admission.json,
        });
        drop_empty(&mut effective);
        Ok(Self {
            plan: Plan {
                primary: stages.primary,
                handler: stages.handler,
                stages: stages.others,
                aliases,
                limits: admission.limits,
                ejection: declared
                    .setting("outlier-ejection", part!(Ejection))?
                    .unwrap_or_default(),
                objectives,
                prefix_producers: producers.prefix,
                token_charge: producers.charge,
            },
            handling: Handling {
                reads_bodies: !matches!(
                    parsers.first().map(|it| &it.plugin),
                    Some(Plugin::Parser { reads_bodies: false })
                ),
                reports_served: declared
                    .all()
                    .iter()
                    .any(|it| matches!(it.plugin, Plugin::ServedVerifier)),
                engine_priority: declared.setting("engine-priority", part!(EnginePriority))?,
                findings: declared.setting("findings", part!(Findings))?.unwrap_or_default(),
                queue: admission.queue.map(Arc::new),
                tokens: producers.tokens,
            },
            discovery: data.discovery,
            sources: data.sources,
            subscriptions: data.subscriptions,
            sharing: data.sharing,
            deletion_cost: declared.setting("pod-deletion-cost", part!(DeletionCost))?,
            instances: declared.all().to_vec(),
            effective,
            warnings: declared.warnings,
        })
    }
}

/// The gates that are on.
fn feature_gates(document: &Document, source: &Source) -> Result<Vec<&'static str>, Diagnostic> {
    let mut on = Vec::new();
    for gate in &document.feature_gates {
        let (name, value) = gate.value.split_once('=').unwrap_or((&gate.value, "true"));
        let fault = |cause: String| source.problem_at(gate.referenced, cause);
        let is_on = value
            .trim()
            .to_lowercase()
            .parse::<bool>()
            .map_err(|_| fault(format!("`{name}` takes true or false")))?;
        on.retain(|it| *it != name.trim());
        if is_on {
            let known = FEATURE_GATES.into_iter().find(|it| *it == name.trim());
            on.push(known.ok_or_else(|| fault(unknown("feature gate", name, FEATURE_GATES)))?);
        }
    }
    Ok(on)
}

fn parsers(document: &Document, declared: &mut Declared<'_>) -> Result<Vec<Instance>, Diagnostic> {
    let parser = |name| match declared.find_or_make(name)? {
        instance @ Instance { plugin: Plugin::Parser { .. }, .. } => Ok(instance),
        _ => Err(declared.fault_at(name, "is not a parser")),
    };
    document.request_handler.parsers.iter().map(|it| &it.plugin_ref).map(parser).collect()
}

/// Leaves out what says nothing.
fn drop_empty(value: &mut Value) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(drop_empty),
        Value::Object(map) => map.retain(|_, value| {
            drop_empty(value);
            ![json!(null), json!({}), json!([])].contains(value)
        }),
        _ => {}
    }
}

#[cfg(test)]
pub(crate) mod tests;
