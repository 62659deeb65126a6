//! A request's place in the counts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use std::time::Duration;

use super::ledger::Entry;
use super::{Endpoint, Pool};

/// What a request is counted as.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge<'a> {
    pub model: &'a str,
    pub tenant: &'a str,
    pub priority: i32,
    pub tokens: u64,
}

/// One counted request. Dropping it is the only way that a count goes down.
#[must_use = "dropping a lease ends its count"]
pub struct Lease {
    pub(super) pool: Arc<Pool>,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) entry: Entry,
    /// Its prompt's id in the backlog, and its work.
    pub(super) prefill: Option<(u64, f64)>,
    /// The work that the pod's cache has spared it.
    pub(super) saved: f64,
}

impl Lease {
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn shared_endpoint(&self) -> &Arc<Endpoint> {
        &self.endpoint
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The request's model; empty if it named none.
    pub fn model(&self) -> &str {
        &self.entry.model
    }

    /// Notes that the model exists, although no pod lists it.
    pub fn confirm_model(&mut self) {
        self.entry.model_is_real = true;
    }

    /// Puts its prompt in the pod's backlog.
    pub fn begin_prefill(&mut self, work: f64, now: Duration) {
        self.prefill = Some((self.endpoint.backlog().push(work, now), work));
    }

    pub fn note_saved(&mut self, work: f64, now: Duration) {
        self.saved = work;
        self.endpoint.backlog().note_saved(work, now);
    }

    /// The work that its prompt takes, and the work that the cache has spared.
    pub fn prefill_work(&self) -> Option<[f64; 2]> {
        self.prefill.map(|(_, work)| [work, self.saved])
    }

    /// Takes it out again, and returns its work. Without `computed_at`, nothing is learned.
    pub fn end_prefill(&mut self, computed_at: Option<Duration>) -> Option<f64> {
        let (id, work) = self.prefill.take()?;
        self.endpoint.backlog().remove(id, computed_at);
        self.pool.wakeup.signal();
        Some(work)
    }

    /// Stops counting its tokens. The request itself still counts.
    pub fn release_tokens(&mut self) {
        if self.entry.tokens > 0 {
            self.pool.ledger.lock().release_tokens(&self.endpoint, &mut self.entry);
            self.pool.wakeup.signal();
        }
    }

    /// Moves the count to the pod at `address`, in one step. Returns whether it was elsewhere.
    pub fn move_to(&mut self, address: SocketAddr) -> bool {
        if self.endpoint.address() == address {
            return false;
        }
        let mut booking = self.pool.lock();
        let target = booking.endpoint_at(address);
        booking.ledger.open(&target, &self.entry);
        booking.ledger.close(&self.endpoint, &self.entry);
        self.endpoint.state().moved_away.fetch_add(1, Relaxed);
        self.endpoint = target;
        self.pool.wakeup.signal();
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end_prefill(None);
        self.endpoint.note_activity(crate::clock::now());
        self.pool.ledger.lock().close(&self.endpoint, &self.entry);
        self.pool.wakeup.signal();
    }
}
