//! What tells blocks apart besides their tokens: for each block, nil or a list of keys.

use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// One byte on the wire can take forty in memory.
pub(super) const MAX_KEYS: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ExtraKey<'a> {
    /// An adapter's name, or a cache salt.
    Text(&'a str),
    /// The hash of a medium, and where it starts from the start of the block.
    Medium(&'a str, i64),
    Number(i64),
    Other,
}

/// Each with the index of its block.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ExtraKeys<'a>(pub(super) Vec<(usize, ExtraKey<'a>)>);

impl<'a> Deserialize<'a> for ExtraKeys<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        let mut keys = Self::default();
        List { keys: &mut keys, block: None }.deserialize(reader).map(|()| keys)
    }
}

/// The list of blocks, or one block's list of keys.
struct List<'k, 'a> {
    keys: &'k mut ExtraKeys<'a>,
    block: Option<usize>,
}

impl<'a> DeserializeSeed<'a> for List<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for List<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("extra keys")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { keys, block } = self;
        let Some(block) = block else {
            let mut next = 0;
            while items.next_element_seed(List { keys, block: Some(next) })?.is_some() {
                next += 1;
            }
            return Ok(());
        };
        while let Some(key) = items.next_element()? {
            if keys.0.len() == MAX_KEYS {
                return Err(Error::custom("too many extra keys"));
            }
            keys.0.push((block, key));
        }
        Ok(())
    }
}

// An untagged enum would first copy the whole value, however large.
impl<'a> Deserialize<'a> for ExtraKey<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self::Other)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($type:ty)?)),+) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(Self::Other)
        }
    )+};
}

impl<'a> Visitor<'a> for ExtraKey<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an extra key")
    }

    pass_over!(visit_unit(), visit_bool(bool), visit_f64(f64), visit_bytes(&[u8]));

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Self, E> {
        Ok(Self::Text(text))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self::Number(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(number.try_into().map_or(Self::Other, Self::Number))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self, A::Error> {
        let key = match (items.next_element()?, items.next_element()?) {
            (Some(Self::Text(hash)), Some(Self::Number(offset))) => Self::Medium(hash, offset),
            _ => Self::Other,
        };
        IgnoredAny.visit_seq(items).map(|_| key)
    }

    fn visit_map<A: MapAccess<'a>>(self, entries: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Self::Other)
    }
}
