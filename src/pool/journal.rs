//! What other replicas need to hear of this one's prompts. Requests only append to it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Endpoint;
use crate::values::Key;

/// Block hashes, packed.
#[derive(Debug, Deserialize, Serialize)]
pub struct Hashes(#[serde(with = "serde_bytes")] Vec<u8>);

impl From<&[u64]> for Hashes {
    fn from(hashes: &[u64]) -> Self {
        Self(hashes.iter().map(|it| it.to_le_bytes()).collect::<Vec<_>>().into_flattened())
    }
}

impl Hashes {
    pub fn unpack(&self) -> Vec<u64> {
        self.0.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }
}

/// A prompt that has been sent to a pod.
#[derive(Debug, Deserialize, Serialize)]
pub struct Placed {
    /// Its [`Endpoint::key`].
    pub pod: u64,
    pub producer: Key,
    pub block_tokens: u32,
    pub chains: Vec<Hashes>,
    /// What it adds to the pod's backlog, and what the pod's cache has spared it. Only one of a
    /// request's producers has this.
    pub work: Option<[f32; 2]>,
}

/// Each has the placement's number first.
#[derive(Debug, Deserialize, Serialize)]
pub enum Note {
    Placed(u64, Placed),
    /// To the pod with this key.
    Moved(u64, u64),
    /// With whether the request failed.
    Ended(u64, bool),
}

#[derive(Default)]
pub struct Journal {
    /// With how many placements there have been.
    notes: Mutex<(Vec<Note>, u64)>,
}

impl Journal {
    pub fn place(self: &Arc<Self>, placed: Placed) -> Ticket {
        let (notes, number) = &mut *self.notes.lock();
        *number += 1;
        notes.push(Note::Placed(*number, placed));
        Ticket { journal: self.clone(), number: *number }
    }

    pub fn take(&self) -> Vec<Note> {
        std::mem::take(&mut self.notes.lock().0)
    }
}

/// For the later notes on one placement.
pub struct Ticket {
    journal: Arc<Journal>,
    number: u64,
}

impl Ticket {
    pub fn moved(&self, to: &Endpoint) {
        self.journal.notes.lock().0.push(Note::Moved(self.number, to.key()));
    }

    pub fn end(self, has_failed: bool) {
        self.journal.notes.lock().0.push(Note::Ended(self.number, has_failed));
    }
}
