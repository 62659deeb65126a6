//! A batch of cache events in MessagePack: `[time, events, …]`.
//!
//! SGLang and older vLLM write an event as an array, and newer vLLM as a map. Both add fields from
//! time to time, so unknown ones are skipped.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::extra_keys::ExtraKeys;

const MAX_DEPTH: usize = 16;
const STORED: [&str; 13] = [
    "block_hashes",
    "parent_block_hash",
    "token_ids",
    "block_size",
    "lora_id",
    "medium",
    "lora_name",
    "extra_keys",
    "group_idx",
    "kv_cache_spec_kind",
    "kv_cache_spec_sliding_window",
    "locality",
    "ownership",
];
const REMOVED: [&str; 4] = ["block_hashes", "medium", "group_idx", "locality"];

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub(super) enum Kind {
    BlockStored,
    BlockRemoved,
    AllBlocksCleared,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Event<'a> {
    pub(super) kind: Kind,
    pub(super) hashes: Vec<u64>,
    pub(super) parent: Option<u64>,
    pub(super) tokens: Vec<u32>,
    pub(super) block_size: usize,
    pub(super) adapter_id: Option<i64>,
    pub(super) adapter: Option<&'a str>,
    pub(super) medium: Option<&'a str>,
    pub(super) extra_keys: ExtraKeys<'a>,
    pub(super) group: Option<u32>,
    pub(super) attention: Option<&'a str>,
    pub(super) locality: Option<&'a str>,
}

/// Gives each event to `take` as it is read, so those before an error have been given.
pub(super) fn read<'a>(
    payload: &'a [u8],
    take: &mut dyn FnMut(Event<'a>),
) -> Result<(), rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(payload);
    reader.set_max_depth(MAX_DEPTH);
    Events { take, is_batch: true }.deserialize(&mut reader)
}

/// A batch, or the list of events in it.
struct Events<'t, 'a> {
    take: &'t mut dyn FnMut(Event<'a>),
    is_batch: bool,
}

impl<'a> DeserializeSeed<'a> for Events<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_seq(self)
    }
}

impl<'a> Visitor<'a> for Events<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a batch of events")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        if !self.is_batch {
            while let Some(event) = items.next_element()? {
                (self.take)(event);
            }
            return Ok(());
        }
        items.next_element::<f64>()?;
        let events = items.next_element_seed(Self { is_batch: false, ..self })?;
        events.ok_or(de::Error::missing_field("events"))?;
        IgnoredAny.visit_seq(items).map(drop)
    }
}

impl<'a> Deserialize<'a> for Event<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self::default())
    }
}

impl<'a> Visitor<'a> for Event<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an event")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Self, A::Error> {
        items.next_element_seed(Field(&mut self, "type"))?;
        let names: &[_] = match self.kind {
            Kind::BlockStored => &STORED,
            Kind::BlockRemoved => &REMOVED,
            _ => &[],
        };
        for name in names {
            items.next_element_seed(Field(&mut self, name))?;
        }
        IgnoredAny.visit_seq(items).map(|_| self)
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(name) = entries.next_key()? {
            let is_wanted = self.kind != Kind::Other || name == "type";
            entries.next_value_seed(Field(&mut self, if is_wanted { name } else { "" }))?;
        }
        Ok(self)
    }
}

/// Reads the field of this name into the event.
struct Field<'e, 'a>(&'e mut Event<'a>, &'e str);

impl<'a> DeserializeSeed<'a> for Field<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, value: D) -> Result<(), D::Error> {
        let Self(event, name) = self;
        match name {
            "type" => event.kind = Deserialize::deserialize(value)?,
            "block_hashes" => {
                event.hashes = Vec::deserialize(value)?.into_iter().map(|Hash(it)| it).collect()
            }
            "parent_block_hash" => event.parent = Option::deserialize(value)?.map(|Hash(it)| it),
            "token_ids" => event.tokens = Option::deserialize(value)?.unwrap_or_default(),
            "block_size" => event.block_size = Deserialize::deserialize(value)?,
            "lora_id" => event.adapter_id = Deserialize::deserialize(value)?,
            "lora_name" => event.adapter = Deserialize::deserialize(value)?,
            "medium" => event.medium = Deserialize::deserialize(value)?,
            "extra_keys" => event.extra_keys = Deserialize::deserialize(value)?,
            "group_idx" => event.group = Deserialize::deserialize(value)?,
            "kv_cache_spec_kind" => event.attention = Deserialize::deserialize(value)?,
            "locality" => event.locality = Deserialize::deserialize(value)?,
            _ => drop(IgnoredAny::deserialize(value)?),
        }
        Ok(())
    }
}

/// An integer of either sign, or the last eight bytes of a digest.
struct Hash(u64);

impl<'a> Deserialize<'a> for Hash {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Hash {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a block's hash")
    }

    fn visit_u64<E>(self, hash: u64) -> Result<Self, E> {
        Ok(Self(hash))
    }

    fn visit_i64<E>(self, hash: i64) -> Result<Self, E> {
        Ok(Self(hash.cast_unsigned()))
    }

    fn visit_bytes<E>(self, digest: &[u8]) -> Result<Self, E> {
        Ok(Self(digest.iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))))
    }
}
