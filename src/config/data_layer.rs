//! Where the pods, and what is known of them, come from.

use serde_json::{Value, json};

use super::declared::{Declared, Instance};
use super::schema::{DataLayer, Reference, SourceEntry};
use crate::cache_events::Subscription;
use crate::discovery::FileDiscovery;
use crate::plugins::Plugin;
use crate::replicas::Sharing;
use crate::scrape::Sources;
use crate::values::{Name, Period};
use crate::yaml::Diagnostic;

pub(super) struct Data {
    pub(super) discovery: Option<FileDiscovery>,
    pub(super) sources: Sources,
    pub(super) subscriptions: Vec<Subscription>,
    pub(super) sharing: Option<Sharing>,
    pub(super) extractor_name: String,
    pub(super) json: Value,
}

pub(super) fn build(layer: &DataLayer, declared: &mut Declared<'_>) -> Result<Data, Diagnostic> {
    let discovery = discovery(layer, declared)?;
    let (mut metrics, mut extractor, mut notified, mut listed) =
        (None, None, Vec::new(), Vec::new());
    for SourceEntry { plugin_ref, extractors } in &layer.sources {
        let source = declared.find(plugin_ref)?;
        match source.plugin {
            Plugin::MetricsSource(_) if metrics.is_some() => {
                return Err(declared
                    .fault_at(plugin_ref, "is a second metrics source; there can be only one"));
            }
            Plugin::MetricsSource(_) => metrics = Some(source.clone()),
            Plugin::ModelsSource(_) => {}
            Plugin::EndpointNotifications => {
                let names = extractors.iter().map(|it| json!({"pluginRef": it.plugin_ref.value}));
                listed.push(
                    json!({"pluginRef": source.name(), "extractors": names.collect::<Value>()}),
                );
            }
            _ => return Err(declared.fault_at(plugin_ref, "is not a data source")),
        }
        for Reference { plugin_ref } in extractors {
            let instance = declared.find(plugin_ref)?;
            match (&source.plugin, &instance.plugin) {
                (Plugin::MetricsSource(_), Plugin::MetricsExtractor(_)) if extractor.is_none() => {
                    extractor = Some(instance)
                }
                (Plugin::ModelsSource(_), Plugin::ModelsExtractor) => {}
                // llm-d tells it of pods that leave. Our counts need no telling.
                (Plugin::EndpointNotifications, Plugin::LoadProducer(_)) => {}
                (Plugin::EndpointNotifications, Plugin::PrefixProducer(_, Some(_))) => {
                    notified.push(plugin_ref.value.as_str())
                }
                _ => {
                    return Err(declared.fault_at(
                        plugin_ref,
                        format_args!("cannot be an extractor of `{}`", source.name()),
                    ));
                }
            }
        }
    }
    if layer.inject_defaults != Some(false) {
        let mut default = |listed: Option<Instance>, r#type, fits: fn(&Plugin) -> bool| match listed
        {
            Some(listed) => Ok(listed),
            None => {
                declared.only(&format!("`{type}`"), fits)?.map_or_else(|| declared.make(r#type), Ok)
            }
        };
        metrics = Some(default(metrics, "metrics-data-source", |it| {
            matches!(it, Plugin::MetricsSource(_))
        })?);
        extractor = Some(default(extractor, "core-metrics-extractor", |it| {
            matches!(it, Plugin::MetricsExtractor(_))
        })?);
    }

    let (mut sources, mut extractor_name) = (Sources::default(), String::new());
    if let Some((source, extractor)) = metrics.zip(extractor)
        && let (Plugin::MetricsSource(at), Plugin::MetricsExtractor(reader)) =
            (&source.plugin, &extractor.plugin)
    {
        sources.metrics = Some((at.clone(), reader.clone()));
        extractor_name = extractor.name().to_owned();
        listed.push(
            json!({"pluginRef": source.name(), "extractors": [{"pluginRef": extractor_name}]}),
        );
    }
    if let Some(Instance { plugin: Plugin::ModelsSource(at), identity, .. }) =
        declared.only("`models-data-source`", |it| matches!(it, Plugin::ModelsSource(_)))?
    {
        sources.models = Some(at);
        listed.push(json!({"pluginRef": identity.name}));
    }
    let reference = discovery.as_ref().map(|(name, _)| json!({"pluginRef": name}));
    let (subscriptions, sharing) = (subscriptions(&notified, declared), sharing(layer, declared)?);
    let json = json!({
        "injectDefaults": false,
        "sources": listed,
        "discovery": reference,
        "crossReplicaSyncerPluginRef": sharing.as_ref().map(|(name, _)| name),
        "crossReplicaSyncInterval": sharing.as_ref().map(|(_, it)| Period(it.interval)),
    });
    let (discovery, sharing) = (discovery.map(|(_, it)| it), sharing.map(|(_, it)| it));
    Ok(Data { discovery, sources, subscriptions, sharing, extractor_name, json })
}

/// Only the producers that are `notified` of pods connect to them.
fn subscriptions(notified: &[&str], declared: &mut Declared<'_>) -> Vec<Subscription> {
    let mut subscriptions = Vec::new();
    for instance in declared.all().to_vec() {
        let Plugin::PrefixProducer(_, Some(wanted)) = &instance.plugin else { continue };
        let dials = wanted.dials.filter(|_| notified.contains(&instance.name()));
        if dials.is_some() || wanted.listens.is_some() {
            subscriptions.push(Subscription { dials, ..wanted.clone() });
        } else {
            declared.warnings.push(declared.fault(
                &instance,
                "gets no events, so it only estimates; make it an extractor of `endpoint-notification-source`, or give it a `zmqEndpoint`",
            ));
        }
    }
    subscriptions
}

fn sharing(
    layer: &DataLayer,
    declared: &Declared<'_>,
) -> Result<Option<(String, Sharing)>, Diagnostic> {
    let named = layer.cross_replica_syncer_plugin_ref.as_ref();
    let what = "syncer, and `dataLayer.crossReplicaSyncerPluginRef` names neither";
    let Some((name, syncer)) = chosen(named, ("a syncer", what), declared, part!(Syncer))? else {
        return Ok(None);
    };
    let sharing = Sharing::new(*syncer, layer.cross_replica_sync_interval.map(|it| it.0));
    let range =
        || declared.source.problem("`dataLayer.crossReplicaSyncInterval` must be from 5ms to 1s");
    Ok(Some((name, sharing.ok_or_else(range)?)))
}

fn discovery(
    layer: &DataLayer,
    declared: &Declared<'_>,
) -> Result<Option<(String, FileDiscovery)>, Diagnostic> {
    let named = layer.discovery.as_ref().map(|it| &it.plugin_ref);
    let what = "discovery plugin, and `dataLayer.discovery.pluginRef` names neither";
    chosen(named, ("a discovery plugin", what), declared, part!(Discovery))
}

/// The plugin of a kind that the config names, or else the only one that it declares.
fn chosen<T>(
    named: Option<&Name>,
    (kind, second): (&str, &str),
    declared: &Declared<'_>,
    take: impl Fn(Plugin) -> Option<T>,
) -> Result<Option<(String, T)>, Diagnostic> {
    let of = |instance: Instance| Some((instance.name().to_owned(), take(instance.plugin)?));
    match named {
        Some(name) => of(declared.find(name)?)
            .map(Some)
            .ok_or_else(|| declared.fault_at(name, format_args!("is not {kind}"))),
        None => Ok(declared.only(second, |it| take(it.clone()).is_some())?.and_then(of)),
    }
}
