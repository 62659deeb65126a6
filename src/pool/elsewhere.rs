//! The pool's side of sharing with other replicas: what changes here, and what they have in flight.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Endpoint, Journal, Pool};
use crate::values::Key;

/// Requests of one model and priority on one pod.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Row {
    pub model: Key,
    pub priority: i32,
    pub requests: u32,
    pub tokens: u64,
}

/// A row that has been added to this process's counts, or taken off them.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Its [`Endpoint::key`].
    pub pod: u64,
    pub row: Row,
    pub is_added: bool,
}

impl Pool {
    /// From now on, changes and prompts pile up until they are taken. Call it before any request.
    pub fn start_journal(&self) -> Arc<Journal> {
        self.ledger.lock().changes = Some(Vec::new());
        self.journal.get_or_init(Arc::default).clone()
    }

    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.get()
    }

    pub fn take_changes(&self) -> Vec<Change> {
        self.ledger.lock().changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Replaces what other replicas have in flight on `endpoint`. `begun` of theirs are new.
    pub fn set_elsewhere(&self, endpoint: &Endpoint, rows: Vec<Row>, begun: u64) {
        self.ledger.lock().set_elsewhere(endpoint, rows);
        endpoint.state().requests_elsewhere.fetch_add(begun.min(u32::MAX.into()), Relaxed);
        self.wakeup.signal();
    }
}

/// Another replica's prompt in a pod's backlog, for as long as this lives.
pub struct ForeignPrefill {
    endpoint: Arc<Endpoint>,
    id: u64,
}

impl ForeignPrefill {
    pub fn new(endpoint: &Arc<Endpoint>, work: f64, now: Duration) -> Self {
        let id = endpoint.backlog().push(work, now);
        Self { endpoint: endpoint.clone(), id }
    }
}

impl Drop for ForeignPrefill {
    fn drop(&mut self) {
        self.endpoint.backlog().remove(self.id, None);
    }
}
