//! Reads the `parameters` of all the plugins of one type, in a pass of its own over the config.
//!
//! A single pass would have to buffer them, since `type` may come last, and that loses their line
//! numbers.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

use crate::yaml::{Diagnostic, Source};

/// The parameters of each entry `i` of the config's `plugins` for which `wanted[i]` holds.
pub(super) fn read<P: DeserializeOwned>(
    source: &Source,
    wanted: &[bool],
) -> Result<Vec<P>, Diagnostic> {
    source.parse_with(Document(Entries { wanted, parameters: PhantomData }))
}

#[derive(Deserialize)]
struct Entry<P> {
    parameters: Option<P>,
}

/// `P` is read from an empty map if the entry has no parameters, which may be an error there.
struct OrDefaults<P>(P);

impl<'de, P: DeserializeOwned> Deserialize<'de> for OrDefaults<P> {
    fn deserialize<D: Deserializer<'de>>(entry: D) -> Result<Self, D::Error> {
        let defaults = || P::deserialize(MapDeserializer::new(std::iter::empty::<(&str, &str)>()));
        Entry::deserialize(entry)?.parameters.map_or_else(defaults, Ok).map(Self)
    }
}

struct Entries<'a, P> {
    wanted: &'a [bool],
    parameters: PhantomData<P>,
}

impl<'de, P: DeserializeOwned> DeserializeSeed<'de> for &Entries<'_, P> {
    type Value = Vec<P>;

    fn deserialize<D: Deserializer<'de>>(self, list: D) -> Result<Vec<P>, D::Error> {
        list.deserialize_seq(self)
    }
}

impl<'de, P: DeserializeOwned> Visitor<'de> for &Entries<'_, P> {
    type Value = Vec<P>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of plugins")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<P>, A::Error> {
        let mut found = Vec::new();
        for &wanted in self.wanted {
            if wanted {
                found.extend(list.next_element()?.map(|OrDefaults(parameters)| parameters));
            } else {
                list.next_element::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

struct Document<'a, P>(Entries<'a, P>);

impl<'de, P: DeserializeOwned> DeserializeSeed<'de> for Document<'_, P> {
    type Value = Vec<P>;

    fn deserialize<D: Deserializer<'de>>(self, map: D) -> Result<Vec<P>, D::Error> {
        map.deserialize_map(self)
    }
}

impl<'de, P: DeserializeOwned> Visitor<'de> for Document<'_, P> {
    type Value = Vec<P>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a config")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<P>, A::Error> {
        let mut found = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            if key == "plugins" {
                found = map.next_value_seed(&self.0)?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}
