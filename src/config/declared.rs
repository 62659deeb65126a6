//! The config's `plugins`, and those that are made on demand, built and found by name.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Value, json};
use serde_saphyr::Location;

use super::schema::PluginEntry;
use super::unsupported;
use crate::plugins::{Plugin, PluginType};
use crate::schedule::Identity;
use crate::values::Name;
use crate::yaml::{Diagnostic, Source, unknown};

/// One plugin of the config.
#[derive(Clone)]
pub(super) struct Instance {
    pub(super) identity: Arc<Identity>,
    pub(super) plugin: Plugin,
    pub(super) parameters: Value,
    /// `None` if it was made on demand.
    at: Option<Location>,
}

impl Instance {
    pub(super) fn name(&self) -> &str {
        &self.identity.name
    }

    /// Takes over what the same plugin has learned, such as sessions and prefixes.
    fn inheriting(mut self, previous: &[Self]) -> Self {
        let identity = self.identity.clone();
        let is_same =
            |it: &&Self| it.name() == identity.name && it.identity.r#type == identity.r#type;
        let learns = self.plugin.filter().is_some() || self.plugin.scorer().is_some();
        match (&mut self.plugin, previous.iter().find(is_same)) {
            (
                Plugin::PrefixProducer(index, _),
                Some(Self { plugin: Plugin::PrefixProducer(old, _), .. }),
            ) => *index = index.succeeding(old).into(),
            (plugin, Some(old)) if learns && old.parameters == self.parameters => {
                *plugin = old.plugin.clone()
            }
            _ => {}
        }
        self
    }

    pub(super) fn to_json(&self) -> Value {
        let Identity { name, r#type } = &*self.identity;
        json!({"type": r#type, "name": (name != r#type).then_some(name), "parameters": self.parameters})
    }
}

pub(super) struct Declared<'a> {
    pub(super) source: &'a Source,
    known: &'a [PluginType],
    /// Those of the config that this one replaces.
    previous: &'a [Instance],
    instances: Vec<Instance>,
    positions: HashMap<String, usize>,
    /// Settings that are accepted, as llm-d accepts them, but do nothing.
    pub(super) warnings: Vec<Diagnostic>,
}

impl<'a> Declared<'a> {
    pub(super) fn build(
        source: &'a Source,
        entries: &[PluginEntry],
        known: &'a [PluginType],
        previous: &'a [Instance],
    ) -> Result<Self, Diagnostic> {
        let mut positions = HashMap::new();
        for (position, entry) in entries.iter().enumerate() {
            let r#type = &entry.r#type.value;
            if !known.iter().any(|it| it.name() == r#type) {
                let nearest = || unknown("plugin type", r#type, known.iter().map(PluginType::name));
                return Err(source.problem_at(
                    entry.r#type.referenced,
                    unsupported::plugin(r#type).unwrap_or_else(nearest),
                ));
            }
            let name = entry.name();
            if let Some(first) = positions.insert(name.value.clone(), position) {
                let line = entries[first].name().referenced.line();
                let cause = format_args!(
                    "the plugin on line {line} is also named `{}`; give this one its own `name`",
                    name.value
                );
                return Err(source.problem_at(name.referenced, cause));
            }
        }
        let mut built = BTreeMap::new();
        for r#type in known {
            let wanted: Vec<_> =
                entries.iter().map(|it| it.r#type.value == r#type.name()).collect();
            if wanted.contains(&true) {
                let positions = (0..entries.len()).filter(|&position| wanted[position]);
                built.extend(positions.zip(r#type.build(source, &wanted)?));
            }
        }
        let mut instances = Vec::new();
        for (entry, (parameters, plugin)) in entries.iter().zip(built.into_values()) {
            let (name, at) = (entry.name().value.clone(), entry.name().referenced);
            let plugin =
                plugin.map_err(|cause| source.problem_at(at, format_args!("`{name}` {cause}")))?;
            let identity = Arc::new(Identity { name, r#type: entry.r#type.value.clone() });
            instances
                .push(Instance { identity, plugin, parameters, at: Some(at) }.inheriting(previous));
        }
        Ok(Self { source, known, previous, instances, positions, warnings: Vec::new() })
    }

    /// In declared order, and then in the order made.
    pub(super) fn all(&self) -> &[Instance] {
        &self.instances
    }

    pub(super) fn get(&self, name: &str) -> Option<&Instance> {
        self.positions.get(name).map(|&position| &self.instances[position])
    }

    pub(super) fn find(&self, reference: &Name) -> Result<Instance, Diagnostic> {
        self.get(&reference.value).cloned().ok_or_else(|| {
            let names = self.instances.iter().map(Instance::name);
            self.source
                .problem_at(reference.referenced, unknown("pluginRef", &reference.value, names))
        })
    }

    /// Like [`Self::find`], but the name of a type that is not declared makes one with its defaults.
    pub(super) fn find_or_make(&mut self, reference: &Name) -> Result<Instance, Diagnostic> {
        self.find(reference).or_else(|undeclared| match unsupported::plugin(&reference.value) {
            Some(cause) => Err(self.source.problem_at(reference.referenced, cause)),
            None => self.make(&reference.value).map_err(|_| undeclared),
        })
    }

    /// The plugin that is named after `type`, which is made if there is none.
    pub(super) fn make(&mut self, r#type: &str) -> Result<Instance, Diagnostic> {
        if let Some(instance) = self.get(r#type) {
            return match instance.identity.r#type == r#type {
                true => Ok(instance.clone()),
                false => {
                    Err(self
                        .fault(instance, "has the name of another type that is needed; rename it"))
                }
            };
        }
        let made =
            self.known.iter().find(|it| it.name() == r#type).and_then(PluginType::with_defaults);
        let (parameters, plugin) =
            made.ok_or_else(|| self.source.problem(format_args!("needs a `{type}`")))?;
        let identity = Arc::new(Identity { name: r#type.into(), r#type: r#type.into() });
        let instance =
            Instance { identity, plugin, parameters, at: None }.inheriting(self.previous);
        self.positions.insert(r#type.into(), self.instances.len());
        self.instances.push(instance.clone());
        Ok(instance)
    }

    /// The one plugin that `is_wanted`, if there is any. Two of `what` are an error.
    pub(super) fn only(
        &self,
        what: &str,
        is_wanted: impl Fn(&Plugin) -> bool,
    ) -> Result<Option<Instance>, Diagnostic> {
        let mut all = self.instances.iter().filter(|instance| is_wanted(&instance.plugin));
        match (all.next(), all.next()) {
            (only, None) => Ok(only.cloned()),
            (_, Some(second)) => {
                Err(self.fault(second, format_args!("is a second {what}; there can be only one")))
            }
        }
    }

    /// What `take` gets from the one plugin of `type`, if that is declared.
    pub(super) fn setting<T>(
        &self,
        r#type: &str,
        take: impl Fn(Plugin) -> Option<T>,
    ) -> Result<Option<T>, Diagnostic> {
        let instance = self.only(&format!("`{type}`"), |plugin| take(plugin.clone()).is_some())?;
        Ok(instance.and_then(|instance| take(instance.plugin)))
    }

    /// A message that begins with the plugin's name, at its line.
    pub(super) fn fault(&self, instance: &Instance, cause: impl Display) -> Diagnostic {
        let cause = format_args!("`{}` {cause}", instance.name());
        instance
            .at
            .map_or_else(|| self.source.problem(cause), |at| self.source.problem_at(at, cause))
    }

    /// A message that begins with the name, where it is written.
    pub(super) fn fault_at(&self, name: &Name, cause: impl Display) -> Diagnostic {
        self.source.problem_at(name.referenced, format_args!("`{}` {cause}", name.value))
    }
}
