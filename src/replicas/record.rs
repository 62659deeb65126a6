//! What replicas tell each other: a version byte, the writer's id, and then MessagePack.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::pool::{Note, Row};

/// Raise it with any change to these types, to a hash, or to how prompts become blocks.
const VERSION: u8 = 1;

/// One replica's load. Each figure is absolute, so a lost record costs only time.
#[derive(Deserialize, Serialize)]
pub(super) struct Counts {
    /// Whether it has nothing on the pods that are left out. Otherwise those are unchanged.
    pub(super) is_whole: bool,
    pub(super) pods: Vec<PodCounts>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct PodCounts {
    pub(super) pod: u64,
    /// Requests that it has ever sent there.
    pub(super) begun: u64,
    /// Since its last request there began or ended.
    pub(super) idle_millis: u64,
    pub(super) rows: Vec<Row>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Prompts {
    /// Counts the writer's records of this kind, so that a lost one shows.
    pub(super) number: u64,
    pub(super) notes: Vec<Note>,
}

pub(super) fn write(replica: u64, content: &impl Serialize) -> Option<Vec<u8>> {
    let mut record = vec![VERSION];
    record.extend(replica.to_le_bytes());
    rmp_serde::encode::write(&mut record, content).ok().map(|()| record)
}

/// The writer, and what is still to be read.
pub(super) fn open(record: &[u8]) -> Option<(u64, &[u8])> {
    let (replica, content) = record.strip_prefix(&[VERSION])?.split_first_chunk()?;
    Some((u64::from_le_bytes(*replica), content))
}

pub(super) fn read<T: DeserializeOwned>(content: &[u8]) -> Option<T> {
    rmp_serde::from_slice(content).ok()
}
