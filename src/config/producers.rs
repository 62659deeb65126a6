//! Supplies each input that a running plugin needs, making the producers that are missing.

use std::collections::HashSet;
use std::sync::Arc;

use super::declared::{Declared, Instance};
use super::schema::ProfileEntry;
use crate::plugins::Plugin;
use crate::plugins::produce::TokenProducer;
use crate::schedule::{DEFAULT_PREFIX_PRODUCER, Need, PrefixProducer, TokenCharge};
use crate::scrape::Extractor;
use crate::values::Name;
use crate::yaml::{Diagnostic, unknown};

pub(super) struct Producers {
    pub(super) tokens: Option<Arc<TokenProducer>>,
    pub(super) prefix: Vec<Arc<PrefixProducer>>,
    pub(super) charge: Option<(String, TokenCharge)>,
}

/// What the config offers besides producers.
pub(super) struct Supply<'a> {
    /// With its name. `None` if metrics are not scraped.
    pub(super) extractor: Option<(&'a str, &'a Extractor)>,
    pub(super) profiles: &'a [ProfileEntry],
}

/// `used` names the filters, scorers and deciders that run. Any other plugin runs if it is declared.
pub(super) fn build(
    used: &HashSet<String>,
    supply: &Supply<'_>,
    declared: &mut Declared<'_>,
) -> Result<Producers, Diagnostic> {
    // A producer that is made joins the end of the list, and has its own needs met in turn.
    let mut next = 0;
    while let Some(instance) = declared.all().get(next).cloned() {
        next += 1;
        let plugin = &instance.plugin;
        let must_be_used = plugin.filter().is_some()
            || plugin.scorer().is_some()
            || matches!(plugin, Plugin::Decider(_));
        if must_be_used && !used.contains(instance.name()) {
            declared.warnings.push(
                declared.fault(&instance, "is in no profile or handler, so it has no effect"),
            );
            continue;
        }
        for need in plugin.needs() {
            meet(need, &instance, supply, declared)?;
        }
    }
    let (mut tokens, mut prefix, mut charge) = (None, Vec::new(), None);
    let default = default_prefix(declared).map(Instance::name);
    for instance in declared.all() {
        let name = instance.name().to_owned();
        match &instance.plugin {
            Plugin::TokenProducer(producer) => tokens = Some(producer.clone()),
            Plugin::LoadProducer(producer) => charge = Some((name, producer.charge())),
            Plugin::PrefixProducer(index, _) => {
                let is_default = default == Some(&name);
                prefix.push(
                    PrefixProducer::new(instance.identity.clone(), is_default, index.clone())
                        .into(),
                )
            }
            _ => {}
        }
    }
    declared.only("`token-producer`", is_tokens)?;
    declared.only("`inflight-load-producer`", is_load)?;
    Ok(Producers { tokens, prefix, charge })
}

/// The producer for plugins that name none: the one with the default name, or else a precise one.
fn default_prefix<'d>(declared: &'d Declared<'_>) -> Option<&'d Instance> {
    let named = declared
        .get(DEFAULT_PREFIX_PRODUCER)
        .filter(|it| matches!(it.plugin, Plugin::PrefixProducer(..)));
    named.or_else(|| {
        declared.all().iter().find(|it| matches!(it.plugin, Plugin::PrefixProducer(_, Some(_))))
    })
}

fn is_tokens(plugin: &Plugin) -> bool {
    matches!(plugin, Plugin::TokenProducer(_))
}

fn is_load(plugin: &Plugin) -> bool {
    matches!(plugin, Plugin::LoadProducer(_))
}

fn meet(
    need: Need<'_>,
    consumer: &Instance,
    supply: &Supply<'_>,
    declared: &mut Declared<'_>,
) -> Result<(), Diagnostic> {
    let source = declared.source;
    let mut named = |name: &Name, what: &str, fits: fn(&Plugin) -> bool| match fits(
        &declared.find_or_make(name)?.plugin,
    ) {
        true => Ok(()),
        false => Err(declared.fault_at(name, format_args!("does not produce {what}"))),
    };
    match (need, supply.extractor) {
        (Need::Prefix(Some(name)), _) => named(name, "prefix matches", |it| matches!(it, Plugin::PrefixProducer(..))),
        (Need::TokenLoad(Some(name)), _) => named(name, "tokens in flight", is_load),
        (Need::Prefix(None), _) => match default_prefix(declared) {
            Some(_) => Ok(()),
            _ => declared.make(DEFAULT_PREFIX_PRODUCER).map(drop),
        },
        (Need::TokenLoad(None), _) => any_or_make(declared, is_load, "inflight-load-producer"),
        (Need::Tokens, _) => any_or_make(declared, is_tokens, "token-producer"),
        (Need::Metrics | Need::Attribute(..), None) => Err(declared.fault(
            consumer,
            "reads engines' metrics, but `dataLayer` has no `metrics-data-source` with a `core-metrics-extractor`",
        )),
        (Need::Metrics, Some(_)) => Ok(()),
        (Need::Attribute(_, Some(producer)), Some((name, _))) if producer.value != name => {
            Err(source.problem_at(producer.referenced, unknown("producer", &producer.value, [name])))
        }
        (Need::Attribute(key, _), Some((_, extractor))) => match extractor.attributes().any(|it| it == key.value) {
            true => Ok(()),
            false => Err(source.problem_at(key.referenced, unknown("`customMetrics` attribute", &key.value, extractor.attributes()))),
        },
        (Need::Profile(name), _) => {
            let profiles = supply.profiles.iter().map(|it| it.name.value.as_str());
            let mut profiles = profiles.chain(supply.profiles.is_empty().then_some("default"));
            let cause = unknown("profile", &name.value, profiles.clone());
            profiles.any(|it| it == name.value).then_some(()).ok_or_else(|| source.problem_at(name.referenced, cause))
        }
    }
}

fn any_or_make(
    declared: &mut Declared<'_>,
    fits: fn(&Plugin) -> bool,
    r#type: &str,
) -> Result<(), Diagnostic> {
    match declared.all().iter().any(|instance| fits(&instance.plugin)) {
        true => Ok(()),
        false => declared.make(r#type).map(drop),
    }
}
