//! The endpoints that requests may go to, and the exact count of requests on each.

mod backlog;
mod elsewhere;
mod endpoint;
mod health;
mod journal;
mod lease;
mod ledger;
mod members;
mod models;
mod reading;
mod recent;
mod report;
mod suspects;
mod unseen;
mod wakeup;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
pub use backlog::{Backlog, NEGLIGIBLE_TOKENS, SECONDS_PER_TOKEN, prefill_work};
pub use elsewhere::{Change, ForeignPrefill, Row};
pub use endpoint::{CacheId, Endpoint, EndpointId, EndpointSpec, Labels};
pub use health::{Cause, Health, Visit};
pub use journal::{Hashes, Journal, Note, Placed, Ticket};
pub use lease::{Charge, Lease};
use ledger::Ledger;
pub use ledger::{ModelLoad, Share};
pub use members::Members;
pub use models::{Card, ModelList};
use parking_lot::{Mutex, MutexGuard};
pub use reading::{Adapters, Load, Reading, Snapshot, Totals};
pub use report::{EndpointReport, EndpointState, Standing};
pub use suspects::{Blame, Suspects};
use tokio::sync::watch;
pub use wakeup::Wakeup;

/// The current members and every request in flight.
#[derive(Default)]
pub struct Pool {
    /// Stored only while `ledger` is locked, so a pick never counts on a forgotten endpoint.
    members: ArcSwap<Members>,
    ledger: Mutex<Ledger>,
    /// Held while the next snapshot is built, which picks do not wait for.
    writing: Mutex<()>,
    replaced: watch::Sender<u64>,
    /// Set if there are other replicas to tell.
    journal: OnceLock<Arc<Journal>>,
    pub wakeup: Wakeup,
    pub suspects: Mutex<Suspects>,
    health_changes: Mutex<BTreeMap<Cause, u64>>,
}

impl Pool {
    /// Makes `specs` the membership. Of two specs with one address, the first is kept.
    ///
    /// An endpoint keeps its counts while its name and address stay the same, even if it leaves
    /// and comes back. One that leaves is reported until its last request ends.
    pub fn replace(&self, specs: Vec<EndpointSpec>) {
        let _writing = self.writing.lock();
        let previous = self.members.load_full();
        let outsiders: Vec<_> = self.ledger.lock().outsiders().cloned().collect();
        let next = Arc::new(Members::new(specs.into_iter().map(|spec| {
            let mut known = previous.at(spec.address).into_iter().chain(&outsiders);
            match known.find(|old| old.is_same_as(&spec)) {
                Some(old) => old.clone().updated(spec),
                None => Endpoint::new(spec),
            }
        })));
        let leavers: Vec<_> =
            previous.endpoints().iter().filter(|old| !next.contains(old)).collect();

        let mut ledger = self.ledger.lock();
        ledger.readmit(|outsider| next.contains(outsider));
        leavers.into_iter().for_each(|leaver| ledger.retire(leaver.clone()));
        self.members.store(next);
        drop(ledger);
        self.replaced.send_modify(|count| *count += 1);
        self.wakeup.signal();
    }

    /// Makes picks go by the models that the members have now.
    pub fn reindex(&self) {
        let _writing = self.writing.lock();
        let previous = self.members.load_full();
        // The endpoints are the same, so the ledger has nothing to learn.
        self.members.store(Arc::new(Members::new(previous.endpoints().iter().cloned())));
        self.wakeup.signal();
    }

    /// Applies `event` to a pod's health, and makes known any change that it causes.
    pub fn judge(
        &self,
        endpoint: &Endpoint,
        now: Duration,
        event: impl FnOnce(&mut Health) -> Option<Cause>,
    ) {
        let Some(cause) = endpoint.update_health(|health| health.apply(now, event)) else { return };
        *self.health_changes.lock().entry(cause).or_default() += 1;
        match cause.ejects() {
            true => tracing::warn!(endpoint = ?endpoint.name(), %cause, "ejected"),
            false => tracing::info!(endpoint = ?endpoint.name(), %cause, "readmitted"),
        }
        self.wakeup.signal();
    }

    /// The ejections and readmissions since the last call.
    pub fn take_health_changes(&self) -> BTreeMap<Cause, u64> {
        std::mem::take(&mut self.health_changes.lock())
    }

    pub fn members(&self) -> Guard<Arc<Members>> {
        self.members.load()
    }

    /// How many times the membership has been replaced.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.replaced.subscribe()
    }

    /// How many endpoints take new requests.
    pub fn size(&self) -> usize {
        self.members().endpoints().len()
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
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The counts of one model, if it has any.
    pub fn model_load(&self, model: &str) -> Option<&ModelLoad> {
        self.ledger.model_load(model)
    }

    /// The endpoint at `address`: a member, one that is draining, or else a stand-in for a pod
    /// that only Envoy knows.
    pub fn endpoint_at(&self, address: SocketAddr) -> Arc<Endpoint> {
        let outsider = || self.ledger.outsiders().find(|it| it.address() == address);
        let known = self.members.at(address).or_else(outsider);
        known.cloned().unwrap_or_else(|| Endpoint::unlisted(address))
    }

    /// What is in flight on `endpoint`, by tenant and priority.
    pub fn shares(&self, endpoint: &Endpoint) -> &[Share] {
        self.ledger.shares(endpoint)
    }

    /// Counts one request on `endpoint`.
    pub fn lease(&mut self, endpoint: Arc<Endpoint>, charge: Charge<'_>) -> Lease {
        let entry = self.ledger.entry(charge, self.members.knows(charge.model));
        self.ledger.open(&endpoint, &entry);
        Lease { pool: self.pool.clone(), endpoint, entry, prefill: None, saved: 0.0 }
    }
}

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod tests;
