//! The endpoints that requests may go to, and the exact count of requests on each.

mod endpoint;
mod lease;
mod ledger;
mod report;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, MutexGuard};

pub use endpoint::{Endpoint, EndpointSpec, Labels};
pub use lease::Lease;
use ledger::Ledger;
pub use ledger::ModelLoad;
pub use report::{EndpointReport, EndpointState};

/// The current members and every request in flight.
#[derive(Default)]
pub struct Pool {
    /// Stored only while `ledger` is locked, so a pick never counts on a forgotten endpoint.
    members: ArcSwap<Members>,
    ledger: Mutex<Ledger>,
}

/// An immutable snapshot of the endpoints that take new requests.
#[derive(Default)]
struct Members {
    endpoints: Vec<Arc<Endpoint>>,
    by_address: HashMap<SocketAddr, Arc<Endpoint>>,
}

impl Pool {
    /// Makes `specs` the membership. Of two specs with one address, the first is kept.
    ///
    /// An endpoint keeps its counts while its name and address stay the same, even if it leaves
    /// and comes back. One that leaves is reported until its last request ends.
    pub fn replace(&self, specs: Vec<EndpointSpec>) {
        let mut next = Members::default();
        let mut ledger = self.ledger.lock();
        let previous = self.members.load_full();
        for spec in specs {
            if next.by_address.contains_key(&spec.address) {
                continue;
            }
            let survivor =
                previous.by_address.get(&spec.address).filter(|old| old.is_same_as(&spec));
            let endpoint = match survivor.cloned().or_else(|| ledger.readmit(&spec)) {
                Some(old) => old.updated(spec),
                None => Endpoint::new(spec),
            };
            next.by_address.insert(endpoint.address(), endpoint.clone());
            next.endpoints.push(endpoint);
        }
        for old in &previous.endpoints {
            if next.by_address.get(&old.address()).is_none_or(|new| new.id() != old.id()) {
                ledger.retire(old.clone());
            }
        }
        self.members.store(Arc::new(next));
    }

    /// How many endpoints take new requests.
    pub fn size(&self) -> usize {
        self.members.load().endpoints.len()
    }

    /// Freezes the counts and the membership, so that reading them and counting are one step.
    pub fn lock(self: &Arc<Self>) -> Booking<'_> {
        let ledger = self.ledger.lock();
        Booking { pool: self, members: self.members.load(), ledger }
    }
}

/// Exclusive access to the counts. Dropping a [`Lease`] while holding this would deadlock.
pub struct Booking<'a> {
    pool: &'a Arc<Pool>,
    members: Guard<Arc<Members>>,
    ledger: MutexGuard<'a, Ledger>,
}

impl Booking<'_> {
    /// The endpoints that take new requests, in the order that discovery gave them.
    pub fn members(&self) -> &[Arc<Endpoint>] {
        &self.members.endpoints
    }

    /// The counts of one model, if it has any.
    pub fn model_load(&self, model: &str) -> Option<&ModelLoad> {
        self.ledger.model_load(model)
    }

    /// The endpoint at `address`: a member, one that is draining, or else a stand-in for a pod
    /// that only Envoy knows.
    pub fn endpoint_at(&self, address: SocketAddr) -> Arc<Endpoint> {
        let member = self.members.by_address.get(&address);
        let known = member.or_else(|| self.ledger.outsiders().find(|it| it.address() == address));
        known.cloned().unwrap_or_else(|| Endpoint::unlisted(address))
    }

    /// Counts one request for `model` on `endpoint`, and unlocks.
    pub fn lease(mut self, endpoint: Arc<Endpoint>, model: &str) -> Lease {
        let model = self.ledger.open(&endpoint, model);
        Lease::new(self.pool.clone(), endpoint, model)
    }
}

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod tests;
