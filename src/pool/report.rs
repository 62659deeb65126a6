//! The counts at one instant, for metrics and the admin API.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{Endpoint, Pool, Share};

/// Why an endpoint is in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EndpointState {
    /// It takes new requests.
    Serving,
    /// It has left the pool, and requests are still running on it.
    Draining,
    /// Envoy sent it requests although discovery does not name it.
    Unlisted,
}

/// What health means for an endpoint's share of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Healthy,
    Ejected,
    /// It is sick, but so is every pod, and so all are used.
    Failing,
}

/// One endpoint's requests in flight from this process.
#[derive(Debug)]
pub struct EndpointReport {
    pub endpoint: Arc<Endpoint>,
    pub state: EndpointState,
    pub standing: Standing,
    /// By model. May hold zeros for models that ran here before.
    pub models: BTreeMap<Arc<str>, u32>,
    pub shares: Vec<Share>,
}

impl EndpointReport {
    pub fn inflight(&self) -> u32 {
        self.models.values().sum()
    }
}

impl Pool {
    /// The members in their order, then every other endpoint that carries a request.
    pub fn report(&self) -> Vec<EndpointReport> {
        // Picks wait while this holds the lock, so copy now and arrange afterwards.
        let ledger = self.ledger.lock();
        let members = self.members.load_full();
        let mut outsiders: Vec<_> = ledger.outsiders().cloned().collect();
        let pairs: Vec<_> = ledger.pairs().collect();
        let busy = members.endpoints().iter().chain(&outsiders).filter(|it| it.own_inflight() > 0);
        let mut shares: foldhash::HashMap<_, _> = busy
            .map(|it| {
                (it.id(), ledger.shares(it).iter().filter(|it| !it.is_elsewhere).cloned().collect())
            })
            .collect();
        drop(ledger);

        let mut models = foldhash::HashMap::<_, BTreeMap<_, _>>::default();
        for (id, model, count) in pairs {
            models.entry(id).or_default().insert(model, count);
        }
        outsiders.sort_by_key(|outsider| outsider.address());
        let serving = members.endpoints().iter().map(|it| (it.clone(), EndpointState::Serving));
        let others = outsiders.into_iter().map(|it| {
            let state =
                if it.is_listed() { EndpointState::Draining } else { EndpointState::Unlisted };
            (it, state)
        });
        let any_is_well = members.endpoints().iter().any(|it| !it.is_ejected());
        let sick = if any_is_well { Standing::Ejected } else { Standing::Failing };
        serving
            .chain(others)
            .map(|(endpoint, state)| {
                let models = models.remove(&endpoint.id()).unwrap_or_default();
                let shares = shares.remove(&endpoint.id()).unwrap_or_default();
                let standing = if endpoint.is_ejected() { sick } else { Standing::Healthy };
                EndpointReport { endpoint, state, standing, models, shares }
            })
            .collect()
    }
}
