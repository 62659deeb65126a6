//! Tells a sick pod from a poisonous request, which fails wherever it goes.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::{Endpoint, EndpointId};

const REMEMBERED: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);

type Charges = Vec<(Arc<Endpoint>, u32)>;

enum Record {
    /// With one destination, and the faults that it has cost each pod that had a part.
    Failed(EndpointId, Charges),
    Poisonous,
    /// It has succeeded somewhere.
    Innocent,
}

pub enum Blame {
    Pod,
    /// With the faults to take back.
    Request(Charges),
}

/// The requests that have failed lately, by fingerprint.
pub struct Suspects(LruCache<u64, Record>);

impl Default for Suspects {
    fn default() -> Self {
        Self(LruCache::new(REMEMBERED))
    }
}

impl Suspects {
    pub fn clear(&mut self, fingerprint: u64) {
        if let Some(record) = self.0.get_mut(&fingerprint) {
            *record = Record::Innocent;
        }
    }

    pub fn blame<'a>(
        &mut self,
        fingerprint: u64,
        destination: EndpointId,
        pods: impl Iterator<Item = &'a Arc<Endpoint>>,
    ) -> Blame {
        let record =
            self.0.get_or_insert_mut(fingerprint, || Record::Failed(destination, Vec::new()));
        match record {
            Record::Innocent => Blame::Pod,
            Record::Poisonous => Blame::Request(Vec::new()),
            Record::Failed(first, charges) if *first == destination => {
                for pod in pods {
                    match charges.iter_mut().find(|(charged, _)| charged.id() == pod.id()) {
                        Some((_, faults)) => *faults = faults.saturating_add(1),
                        None => charges.push((pod.clone(), 1)),
                    }
                }
                Blame::Pod
            }
            Record::Failed(_, charges) => {
                let wrongful = std::mem::take(charges);
                *record = Record::Poisonous;
                Blame::Request(wrongful)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::fixtures::{endpoint, pool};

    #[test]
    fn one_failure_past_the_limit_displaces_the_oldest() {
        let (pool, limit) = (pool(2), REMEMBERED.get() as u64);
        for (count, is_remembered) in [(limit, true), (limit + 1, false)] {
            let mut suspects = Suspects::default();
            let mut fail =
                |request, port| suspects.blame(request, endpoint(&pool, port).id(), [].into_iter());
            (0..count).for_each(|request| drop(fail(request, 1)));
            assert_eq!(matches!(fail(0, 2), Blame::Request(_)), is_remembered);
        }
    }
}
