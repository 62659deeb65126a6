//! What is worked out from a request's prompt before the pick takes its lock.

use std::sync::Arc;

use super::{Identity, Request, Scheduler};
use crate::pool::{Endpoint, Hashes, Lease, Members, Placed, prefill_work};
use crate::prefix::{Blocks, Index, Matches, Placement, Tokens};
use crate::values::Key;

/// The name of the prefix producer that is made when a plugin names none.
pub const DEFAULT_PREFIX_PRODUCER: &str = "approx-prefix-cache-producer";
pub const DEFAULT_PREFIX: Key = Key::of(DEFAULT_PREFIX_PRODUCER);

pub struct PrefixProducer {
    pub identity: Arc<Identity>,
    pub key: ProducerKey,
    pub index: Arc<Index>,
}

impl PrefixProducer {
    pub fn new(identity: Arc<Identity>, is_default: bool, index: Arc<Index>) -> Self {
        Self { key: ProducerKey { own: Key::of(&identity.name), is_default }, identity, index }
    }
}

/// What plugins ask for a producer by.
pub struct ProducerKey {
    pub own: Key,
    /// Whether it also serves the plugins that name none.
    is_default: bool,
}

impl PartialEq<Key> for ProducerKey {
    fn eq(&self, wanted: &Key) -> bool {
        self.own == *wanted || self.is_default && *wanted == DEFAULT_PREFIX
    }
}

/// Says what a request adds to its pod's tokens in flight.
#[derive(Clone, Copy, Debug)]
pub struct TokenCharge {
    /// Whose matches say what is cached.
    pub prefix: Key,
    /// Output tokens for each of the input, and the most. With this, tokens count to the end.
    pub output: Option<(f64, u64)>,
}

impl TokenCharge {
    pub(super) fn output_tokens(&self, prompt: &Prompt) -> u64 {
        self.output.map_or(0, |(ratio, most)| {
            let estimate = (prompt.tokens as f64 * ratio).round() as u64;
            estimate.min(most).min(prompt.output_limit.unwrap_or(u64::MAX)).min(u32::MAX.into())
        })
    }
}

#[derive(Default)]
pub struct Prompt {
    pub tokens: u64,
    pub has_media: bool,
    pub output_limit: Option<u64>,
    /// For each producer, and each model that the request may turn out to be for.
    pub(super) lookups: Vec<Lookup>,
}

pub struct Lookup {
    pub producer: Arc<PrefixProducer>,
    pub matches: Matches,
    pub(super) model: String,
    pub(super) blocks: Blocks,
}

impl Scheduler {
    /// Hashes the prompt and looks it up. This is the costly part, and takes no lock of the pool's.
    pub fn prepare(&self, request: &Request<'_>, tokens: &Tokens, salt: &[u8]) -> Prompt {
        let mut prompt =
            Prompt { tokens: tokens.count(), has_media: tokens.has_media, ..Prompt::default() };
        let members = self.pool.members();
        for producer in self.plan.prefix_producers.iter().filter(|_| tokens.count() > 0) {
            let models = self.plan.aliases.outcomes(self.plan.aliases.wanted(request));
            prompt.lookups.extend(models.into_iter().map(|model| Lookup {
                blocks: producer.index.hash(tokens, model, salt, &members),
                producer: producer.clone(),
                matches: Matches::default(),
                model: model.to_owned(),
            }));
        }
        prompt.look_up(&members);
        prompt
    }
}

impl Prompt {
    pub(super) const NONE: &Self =
        &Self { tokens: 0, has_media: false, output_limit: None, lookups: Vec::new() };

    pub fn lookups<'a>(&'a self, model: &str) -> impl Iterator<Item = &'a Lookup> {
        self.lookups.iter().filter(move |lookup| lookup.model == model)
    }

    /// The work that it takes on the pod that has most of it.
    pub fn least_work(&self) -> f64 {
        prefill_work(
            self.lookups.iter().map(|it| it.matches.most_tokens()).max().unwrap_or(0),
            self.tokens,
        )
    }

    /// Notes that it has gone where `lease` is.
    pub(super) fn place(&self, lease: &mut Lease) -> Vec<Placement> {
        let (endpoint, mut work) = (lease.endpoint(), lease.prefill_work());
        let place = |Lookup { producer, blocks, .. }: &Lookup| {
            let ticket = lease.pool().journal().map(|journal| {
                let chains = blocks.chains.iter().map(|it| Hashes::from(&it[..])).collect();
                journal.place(Placed {
                    pod: endpoint.key(),
                    producer: producer.key.own,
                    block_tokens: blocks.block_tokens,
                    chains,
                    work: work.take().map(|it| it.map(|seconds| seconds as f32)),
                })
            });
            Placement::new(&producer.index, blocks, endpoint, ticket)
        };
        self.lookups(lease.model()).map(place).collect()
    }

    /// Orders the pods by a hash of the first block that none of them has, so that replicas which
    /// share nothing still send a new prefix to the same pod. Without such a block, it is by chance.
    pub(super) fn lots(&self, model: &str) -> impl Fn(&Endpoint) -> u64 {
        let cold = self.lookups(model).find_map(|it| it.blocks.first_beyond(&it.matches));
        let seed = cold.unwrap_or_else(|| fastrand::u64(..));
        move |endpoint| xxhash_rust::xxh3::xxh3_64_with_seed(&endpoint.key().to_le_bytes(), seed)
    }

    /// Brings the matches up to date.
    pub fn look_up(&mut self, members: &Members) {
        for Lookup { producer, matches, blocks, .. } in &mut self.lookups {
            *matches = producer.index.look_up(blocks, members);
        }
    }
}
