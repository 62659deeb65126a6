//! What a pod says that it serves.

use serde::Deserialize;
use serde::de::{Error, IgnoredAny};
use serde_json::value::RawValue;

use crate::request::MAX_NAME_BYTES;

const MAX_MODELS: usize = 10_000;

/// One entry of a pod's `/v1/models`.
#[derive(Debug)]
pub struct Card {
    pub id: String,
    /// As the pod wrote it.
    pub json: Box<RawValue>,
}

/// The latest that is known from a pod's `/v1/models`.
#[derive(Debug, Default)]
pub struct ModelList {
    /// Sorted by id. `None` if no list has been read yet.
    cards: Option<Vec<Card>>,
}

impl ModelList {
    /// Reads a page in OpenAI's format. An entry without a usable id is left out.
    pub fn parse(page: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Page<E> {
            data: Vec<E>,
        }
        #[derive(Deserialize)]
        struct Entry {
            id: String,
        }
        let card = |json: Box<RawValue>| {
            let Entry { id } = serde_json::from_str(json.get()).ok()?;
            (1..=MAX_NAME_BYTES).contains(&id.len()).then_some(Card { id, json })
        };
        // Counting takes no memory.
        if serde_json::from_slice::<Page<IgnoredAny>>(page)?.data.len() > MAX_MODELS {
            return Err(Error::custom(format_args!("it has over {MAX_MODELS} entries")));
        }
        let page: Page<Box<RawValue>> = serde_json::from_slice(page)?;
        let mut cards: Vec<_> = page.data.into_iter().filter_map(card).collect();
        cards.sort_by(|a, b| a.id.cmp(&b.id));
        cards.dedup_by(|a, b| a.id == b.id);
        Ok(Self { cards: Some(cards) })
    }

    pub(super) fn ids(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.cards.as_ref()?.iter().map(|card| card.id.as_str()))
    }

    pub fn card(&self, id: &str) -> Option<&Card> {
        let cards = self.cards.as_ref()?;
        cards.get(cards.binary_search_by(|card| card.id.as_str().cmp(id)).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_past_the_limit_is_an_error() {
        let read = |count: usize| {
            let cards: Vec<_> = (0..count).map(|id| format!(r#"{{"id":"{id}"}}"#)).collect();
            let page = format!(r#"{{"data":[{}]}}"#, cards.join(","));
            ModelList::parse(page.as_bytes()).ok().map(|it| it.ids().unwrap().count())
        };
        assert_eq!([MAX_MODELS, MAX_MODELS + 1].map(read), [Some(MAX_MODELS), None]);
    }
}
