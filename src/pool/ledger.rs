//! The counts per endpoint, per model and per pair. Nothing else writes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::endpoint::{Endpoint, EndpointId};
use super::{Change, Charge, Row};
use crate::values::Key;

/// A real model's pair is kept when it falls to zero, so that its gauge reads 0, unless there are
/// more pairs than this.
const IDLE_PAIRS_KEPT: usize = 4096;
const MAX_REQUESTS_ELSEWHERE: u32 = 100_000;

/// The requests in flight for one model.
#[derive(Default)]
pub struct ModelLoad {
    /// Other replicas tell only its hash.
    name: Option<Arc<str>>,
    total: u32,
    by_endpoint: foldhash::HashMap<EndpointId, u32>,
    elsewhere: foldhash::HashMap<EndpointId, u32>,
}

impl ModelLoad {
    /// Across all endpoints.
    pub fn total(&self) -> u32 {
        self.total
    }

    /// On one endpoint.
    pub fn on(&self, endpoint: &Endpoint) -> u32 {
        let count =
            |table: &foldhash::HashMap<_, u32>| table.get(&endpoint.id()).copied().unwrap_or(0);
        count(&self.by_endpoint) + count(&self.elsewhere)
    }

    fn is_empty(&self) -> bool {
        self.by_endpoint.is_empty() && self.elsewhere.is_empty()
    }
}

/// One tenant's requests of one priority, on one endpoint.
#[derive(Clone, Debug)]
pub struct Share {
    pub tenant: Arc<str>,
    pub priority: i32,
    pub requests: u32,
    pub tokens: u64,
    /// Whether another replica has them. It does not tell the tenant.
    pub is_elsewhere: bool,
}

/// A [`Charge`] that owns its names.
pub(super) struct Entry {
    pub(super) model: Arc<str>,
    model_key: Key,
    /// A name that is not known to be real leaves nothing behind.
    pub(super) model_is_real: bool,
    tenant: Arc<str>,
    priority: i32,
    pub(super) tokens: u64,
}

impl Entry {
    fn is_in(&self, share: &Share) -> bool {
        share.priority == self.priority && share.tenant == self.tenant && !share.is_elsewhere
    }

    fn change(&self, endpoint: &Endpoint, requests: u32, is_added: bool) -> Change {
        let row =
            Row { model: self.model_key, priority: self.priority, requests, tokens: self.tokens };
        Change { pod: endpoint.key(), row, is_added }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Keyed by a hash of clients' text, hence the standard, collision-resistant hasher.
    models: HashMap<Key, ModelLoad>,
    pairs: usize,
    /// Only those with a request in flight.
    shares: foldhash::HashMap<EndpointId, Vec<Share>>,
    /// Endpoints that carry requests but are not members.
    outsiders: foldhash::HashMap<EndpointId, Arc<Endpoint>>,
    /// What other replicas have, as it has been added to the rest.
    elsewhere: foldhash::HashMap<EndpointId, Vec<Row>>,
    /// `None` if there are no other replicas to tell.
    pub(super) changes: Option<Vec<Change>>,
}

impl Ledger {
    pub(super) fn entry(&self, charge: Charge<'_>, model_is_real: bool) -> Entry {
        let Charge { model, tenant, priority, tokens } = charge;
        let model_key = Key::of(model);
        let known = self.models.get(&model_key).and_then(|it| it.name.clone());
        let model = known.filter(|it| **it == *model).unwrap_or_else(|| model.into());
        Entry { model, model_key, model_is_real, tenant: tenant.into(), priority, tokens }
    }

    /// Counts a request.
    pub(super) fn open(&mut self, endpoint: &Arc<Endpoint>, entry: &Entry) {
        self.changes.iter_mut().for_each(|it| it.push(entry.change(endpoint, 1, true)));
        let shares = self.shares.entry(endpoint.id()).or_default();
        match shares.iter_mut().find(|share| entry.is_in(share)) {
            Some(share) => {
                (share.requests, share.tokens) = (share.requests + 1, share.tokens + entry.tokens)
            }
            None => shares.push(Share {
                tenant: entry.tenant.clone(),
                priority: entry.priority,
                requests: 1,
                tokens: entry.tokens,
                is_elsewhere: false,
            }),
        }
        let load = self.models.entry(entry.model_key).or_default();
        load.name.get_or_insert_with(|| entry.model.clone());
        load.total += 1;
        *load.by_endpoint.entry(endpoint.id()).or_insert_with(|| {
            self.pairs += 1;
            0
        }) += 1;
        endpoint.state().inflight.fetch_add(1, Relaxed);
        endpoint.state().tokens.fetch_add(entry.tokens, Relaxed);
        endpoint.state().requests.fetch_add(1, Relaxed);
        if !endpoint.is_listed() {
            self.outsiders.insert(endpoint.id(), endpoint.clone());
        }
    }

    pub(super) fn release_tokens(&mut self, endpoint: &Endpoint, entry: &mut Entry) {
        self.reduce_share(endpoint, entry, 0);
        entry.tokens = 0;
    }

    /// Takes the entry's tokens, and `requests`, off its share.
    fn reduce_share(&mut self, endpoint: &Endpoint, entry: &Entry, requests: u32) {
        self.changes.iter_mut().for_each(|it| it.push(entry.change(endpoint, requests, false)));
        endpoint.state().tokens.fetch_sub(entry.tokens, Relaxed);
        if let Some(shares) = self.shares.get_mut(&endpoint.id())
            && let Some(index) = shares.iter().position(|share| entry.is_in(share))
        {
            shares[index].tokens -= entry.tokens;
            shares[index].requests -= requests;
            if shares[index].requests == 0 {
                shares.swap_remove(index);
            }
        }
    }

    /// Undoes one [`Ledger::open`].
    pub(super) fn close(&mut self, endpoint: &Endpoint, entry: &Entry) {
        self.reduce_share(endpoint, entry, 1);
        let (model, is_real) = (&entry.model_key, entry.model_is_real);
        let id = endpoint.id();
        if let Some(load) = self.models.get_mut(model)
            && let Some(count) = load.by_endpoint.get_mut(&id)
        {
            load.total -= 1;
            *count -= 1;
            if *count == 0 && (!is_real || self.pairs > IDLE_PAIRS_KEPT) {
                self.pairs -= 1;
                load.by_endpoint.remove(&id);
                if load.is_empty() {
                    self.models.remove(model);
                }
            }
        }
        endpoint.state().inflight.fetch_sub(1, Relaxed);
        self.forget_if_drained(endpoint);
    }

    fn forget_if_drained(&mut self, endpoint: &Endpoint) {
        if endpoint.inflight() == 0 && self.outsiders.remove(&endpoint.id()).is_some() {
            self.forget(endpoint.id());
        }
    }

    /// Replaces what other replicas have on `endpoint`.
    pub(super) fn set_elsewhere(&mut self, endpoint: &Endpoint, mut rows: Vec<Row>) {
        let id = endpoint.id();
        for old in self.elsewhere.remove(&id).unwrap_or_default() {
            if let Some(load) = self.models.get_mut(&old.model) {
                load.total -= load.elsewhere.remove(&id).unwrap_or(0);
                if load.is_empty() {
                    self.models.remove(&old.model);
                }
            }
        }
        // So that a damaged record cannot overflow a sum.
        let mut room = MAX_REQUESTS_ELSEWHERE;
        rows.retain(|it| {
            let fits = (1..=room).contains(&it.requests) && it.tokens < 1 << 40;
            room -= if fits { it.requests } else { 0 };
            fits
        });
        let shares = self.shares.entry(id).or_default();
        shares.retain(|it| !it.is_elsewhere);
        for &Row { model, priority, requests, tokens } in &rows {
            let load = self.models.entry(model).or_default();
            load.total += requests;
            *load.elsewhere.entry(id).or_default() += requests;
            shares.push(Share {
                tenant: Arc::default(),
                priority,
                requests,
                tokens,
                is_elsewhere: true,
            });
        }
        if shares.is_empty() {
            self.shares.remove(&id);
        }
        let state = endpoint.state();
        state.inflight_elsewhere.store(rows.iter().map(|it| it.requests).sum(), Relaxed);
        state.tokens_elsewhere.store(rows.iter().map(|it| it.tokens).sum(), Relaxed);
        self.elsewhere.extend((!rows.is_empty()).then_some((id, rows)));
        self.forget_if_drained(endpoint);
    }

    /// Notes that `endpoint` has left the pool.
    pub(super) fn retire(&mut self, endpoint: Arc<Endpoint>) {
        if endpoint.inflight() == 0 {
            self.forget(endpoint.id());
        } else {
            self.outsiders.insert(endpoint.id(), endpoint);
        }
    }

    /// Drops the outsiders that are members again.
    pub(super) fn readmit(&mut self, is_member: impl Fn(&Endpoint) -> bool) {
        self.outsiders.retain(|_, outsider| !is_member(outsider));
    }

    fn forget(&mut self, id: EndpointId) {
        self.shares.remove(&id);
        self.models.retain(|_, load| {
            self.pairs -= usize::from(load.by_endpoint.remove(&id).is_some());
            !load.is_empty()
        });
    }

    pub(super) fn model_load(&self, model: &str) -> Option<&ModelLoad> {
        self.models.get(&Key::of(model))
    }

    pub(super) fn shares(&self, endpoint: &Endpoint) -> &[Share] {
        self.shares.get(&endpoint.id()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn outsiders(&self) -> impl Iterator<Item = &Arc<Endpoint>> {
        self.outsiders.values()
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (EndpointId, Arc<str>, u32)> {
        let named = self.models.values().filter_map(|load| Some((load.name.as_ref()?, load)));
        named.flat_map(|(model, load)| {
            load.by_endpoint.iter().map(|(id, count)| (*id, model.clone(), *count))
        })
    }
}
