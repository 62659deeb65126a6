//! How a `type` in the config becomes a plugin.

use std::fmt::Display;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::produce::{InflightLoad, TokenProducer};
use super::{Disagg, EnginePriority, ModelSelector, StaticObjectives, parameters};
use crate::admission::{Fairness, Ordering};
use crate::advice::findings;
use crate::cache_events::Subscription;
use crate::discovery::FileDiscovery;
use crate::kubernetes::DeletionCost;
use crate::prefix::Index;
use crate::replicas::Syncer;
use crate::schedule::{Admitter, Decider, Detector, Ejection, Filter, Need, Picker, Scorer};
use crate::scrape::{Extractor, HttpSource};
use crate::yaml::{Diagnostic, Source};

/// A configured plugin, by the part that it plays.
#[derive(Clone)]
pub enum Plugin {
    Filter(Arc<dyn Filter>),
    Scorer(Arc<dyn Scorer>),
    FilterAndScorer(Arc<dyn Filter>, Arc<dyn Scorer>),
    Picker(Arc<dyn Picker>),
    ModelSelector(ModelSelector),
    Objectives(StaticObjectives),
    EnginePriority(EnginePriority),
    DeletionCost(DeletionCost),
    Findings(findings::Rules),
    Ejection(Ejection),
    /// It is a filter too, where a profile lists it.
    Detector(Arc<dyn Detector>, Arc<dyn Filter>),
    Admitter(Arc<dyn Admitter>),
    UsageLimit(f64),
    Fairness(Fairness),
    Ordering(Ordering),
    ServedVerifier,
    SingleProfile,
    Disagg(Box<Disagg>),
    Decider(Arc<dyn Decider>),
    PrefixProducer(Arc<Index>, Option<Subscription>),
    TokenProducer(Arc<TokenProducer>),
    LoadProducer(InflightLoad),
    Parser {
        reads_bodies: bool,
    },
    Discovery(FileDiscovery),
    MetricsSource(HttpSource),
    MetricsExtractor(Arc<Extractor>),
    ModelsSource(HttpSource),
    ModelsExtractor,
    EndpointNotifications,
    Syncer(Box<Syncer>),
}

impl Plugin {
    pub(crate) fn filter(&self) -> Option<&Arc<dyn Filter>> {
        match self {
            Self::Filter(filter) | Self::FilterAndScorer(filter, _) | Self::Detector(_, filter) => {
                Some(filter)
            }
            _ => None,
        }
    }

    pub(crate) fn scorer(&self) -> Option<&Arc<dyn Scorer>> {
        match self {
            Self::Scorer(scorer) | Self::FilterAndScorer(_, scorer) => Some(scorer),
            _ => None,
        }
    }

    /// Whether only a restart can change it.
    pub(crate) fn is_fixed_at_start(&self) -> bool {
        matches!(
            self,
            Self::Discovery(_)
                | Self::MetricsSource(_)
                | Self::MetricsExtractor(_)
                | Self::ModelsSource(_)
                | Self::DeletionCost(_)
                | Self::PrefixProducer(_, Some(_))
                | Self::Syncer(_)
        )
    }

    pub(crate) fn needs(&self) -> Vec<Need<'_>> {
        match self {
            Self::Filter(filter) | Self::Detector(_, filter) => filter.needs(),
            Self::Scorer(scorer) => scorer.needs(),
            Self::FilterAndScorer(filter, scorer) => [filter.needs(), scorer.needs()].concat(),
            Self::Decider(decider) => decider.needs(),
            Self::PrefixProducer(..) | Self::Disagg(_) => vec![Need::Tokens],
            // It does without matches, unless it is told whose to use.
            Self::LoadProducer(producer) => match producer.prefix_match_info_producer_name.need() {
                Need::Prefix(None) => vec![Need::Tokens],
                named => vec![Need::Tokens, named],
            },
            _ => Vec::new(),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// What a plugin's parameters are: the config's schema and its reference are generated from them.
pub trait Parameters: DeserializeOwned + Serialize + JsonSchema + 'static {}

impl<P: DeserializeOwned + Serialize + JsonSchema + 'static> Parameters for P {}

/// The parameters with their defaults filled in, and the plugin or what is wrong with them.
pub(crate) type Built = (Value, Result<Plugin, String>);

type Build = dyn Fn(&Source, &[bool]) -> Result<Vec<Built>, Diagnostic> + Send + Sync;

/// A name for the config's `type` field, and how to read that plugin's `parameters`.
pub struct PluginType {
    name: &'static str,
    about: Option<&'static str>,
    schema: fn(&mut SchemaGenerator) -> Schema,
    build: Box<Build>,
}

impl PluginType {
    /// A plugin made from its parameters, `P`. An error follows the plugin's name in a message.
    pub fn checked<P: Parameters, E: Display>(
        name: &'static str,
        make: impl Fn(P) -> Result<Plugin, E> + Send + Sync + 'static,
    ) -> Self {
        let build: Box<Build> = Box::new(move |source, wanted| {
            let built = |it: P| {
                (
                    serde_json::to_value(&it).unwrap_or_default(),
                    make(it).map_err(|error| error.to_string()),
                )
            };
            Ok(parameters::read(source, wanted)?.into_iter().map(built).collect())
        });
        Self { name, about: None, schema: P::json_schema, build }
    }

    pub fn new<P: Parameters>(name: &'static str, make: fn(P) -> Plugin) -> Self {
        Self::checked(name, move |parameters| Ok::<_, String>(make(parameters)))
    }

    /// A plugin that takes no parameters.
    pub fn fixed(name: &'static str, plugin: Plugin) -> Self {
        Self::checked(name, move |_: NoParameters| Ok::<_, String>(plugin.clone()))
    }

    pub fn filter<P: Filter + Parameters>(name: &'static str) -> Self {
        Self::new(name, |filter: P| Plugin::Filter(Arc::new(filter)))
    }

    pub fn scorer<P: Scorer + Parameters>(name: &'static str) -> Self {
        Self::new(name, |scorer: P| Plugin::Scorer(Arc::new(scorer)))
    }

    pub fn filter_and_scorer<P: Filter + Scorer + Parameters>(name: &'static str) -> Self {
        Self::new(name, |plugin: P| {
            let plugin = Arc::new(plugin);
            Plugin::FilterAndScorer(plugin.clone(), plugin)
        })
    }

    pub fn picker<P: Picker + Parameters>(name: &'static str) -> Self {
        Self::new(name, |picker: P| Plugin::Picker(Arc::new(picker)))
    }

    pub fn detector<P: Detector + Filter + Parameters>(name: &'static str) -> Self {
        Self::new(name, |plugin: P| {
            let plugin = Arc::new(plugin);
            Plugin::Detector(plugin.clone(), plugin)
        })
    }

    pub fn decider<P: Decider + Parameters>(name: &'static str) -> Self {
        Self::new(name, |decider: P| Plugin::Decider(Arc::new(decider)))
    }

    /// Describes it, in the place of its parameters' doc comment.
    pub fn about(self, text: &'static str) -> Self {
        Self { about: Some(text), ..self }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut schema = (self.schema)(generator);
        if let Some(about) = self.about {
            schema.insert("description".into(), about.into());
        }
        schema
    }

    /// One of this type with no parameters, if it needs none.
    pub(crate) fn with_defaults(&self) -> Option<(Value, Plugin)> {
        let (parameters, plugin) =
            self.build(&Source::new(self.name, "plugins: [{}]"), &[true]).ok()?.pop()?;
        Some((parameters, plugin.ok()?))
    }

    /// Builds the entries of the config's `plugins` that are marked in `wanted`, in their order.
    pub(crate) fn build(&self, source: &Source, wanted: &[bool]) -> Result<Vec<Built>, Diagnostic> {
        (self.build)(source, wanted)
    }
}
