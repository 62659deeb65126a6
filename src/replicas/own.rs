//! Turns what this replica has done into records.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::record::{self, Counts, PodCounts, Prompts};
use super::store::Batch;
use crate::pool::{Change, Journal, Pool, Row};

/// The time between whole records, which also show that the replica lives.
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Pod {
    begun: u64,
    changed_at: Duration,
    rows: Vec<Row>,
}

impl Pod {
    fn apply(&mut self, Change { row, is_added, .. }: Change) {
        let same =
            self.rows.iter_mut().find(|it| (it.model, it.priority) == (row.model, row.priority));
        match (same, is_added) {
            (Some(sum), true) => {
                (sum.requests, sum.tokens) = (sum.requests + row.requests, sum.tokens + row.tokens)
            }
            (Some(sum), false) => {
                (sum.requests, sum.tokens) = (sum.requests - row.requests, sum.tokens - row.tokens)
            }
            (None, _) => self.rows.push(row),
        }
        self.rows.retain(|it| it.requests > 0);
        self.begun += u64::from(is_added);
    }
}

pub(super) struct Own {
    id: u64,
    pool: Arc<Pool>,
    journal: Arc<Journal>,
    pods: HashMap<u64, Pod>,
    next_heartbeat: Duration,
    prompt_records: u64,
}

impl Own {
    pub(super) fn new(id: u64, pool: Arc<Pool>) -> Self {
        let (journal, pods) = (pool.start_journal(), HashMap::default());
        Self { id, pool, journal, pods, next_heartbeat: Duration::ZERO, prompt_records: 0 }
    }

    /// What has happened since the last call. A newcomer is also told when idle pods were last used.
    pub(super) fn records(&mut self, now: Duration, greets_newcomer: bool) -> Batch {
        let notes = self.journal.take();
        let prompts = (!notes.is_empty()).then(|| {
            self.prompt_records += 1;
            Prompts { number: self.prompt_records, notes }
        });
        let counts = self.counts(now, greets_newcomer);
        Batch {
            counts: counts.and_then(|it| record::write(self.id, &it)).into_iter().collect(),
            prompts: prompts.and_then(|it| record::write(self.id, &it)).into_iter().collect(),
        }
    }

    fn counts(&mut self, now: Duration, greets_newcomer: bool) -> Option<Counts> {
        let mut told = HashSet::default();
        for change in self.pool.take_changes() {
            let pod = self.pods.entry(change.pod).or_default();
            pod.apply(change);
            pod.changed_at = now;
            told.insert(change.pod);
        }
        let is_whole = greets_newcomer || now >= self.next_heartbeat;
        if is_whole {
            self.next_heartbeat = now + HEARTBEAT;
            let members: HashSet<_> =
                self.pool.members().endpoints().iter().map(|it| it.key()).collect();
            self.pods.retain(|key, pod| members.contains(key) || !pod.rows.is_empty());
            let busy = self.pods.iter().filter(|(_, pod)| greets_newcomer || !pod.rows.is_empty());
            told.extend(busy.map(|(key, _)| key));
        }
        let counts = |key: &u64| {
            let Pod { begun, changed_at, rows } = self.pods.get(key)?;
            let idle_millis = now.saturating_sub(*changed_at).as_millis() as u64;
            Some(PodCounts { pod: *key, begun: *begun, idle_millis, rows: rows.clone() })
        };
        (is_whole || !told.is_empty())
            .then(|| Counts { is_whole, pods: told.iter().filter_map(counts).collect() })
    }
}
