//! Fuzzes the records that come from the store.

use std::time::Duration;

use super::own::Own;
use super::peers::{EXPIRY, Peers};
use super::store::Batch;
use crate::fuzz::{SEPARATOR, Target, messages};
use crate::pool::fixtures::{address, pool};
use crate::schedule::Scheduler;
use crate::schedule::fixtures::scheduler;

pub(crate) const RECORDS: Target = Target { run: records, seeds };

fn picker() -> Scheduler {
    scheduler(&pool(2), "{type: expected-latency-scorer}")
}

fn seeds() -> Vec<Vec<u8>> {
    let picker = picker();
    let mut own = Own::new(1, picker.pool.clone());
    let mut held = ["abc", "abd", "a"].map(|it| picker.send_to(1, it));
    let first = own.records(Duration::ZERO, true);
    held[0].served_by(address(2), Duration::ZERO);
    held[1].respond(500);
    drop(held);
    let second = own.records(Duration::from_secs(1), false);
    let records = [first.counts, first.prompts, second.counts, second.prompts];
    vec![records.concat().join(SEPARATOR)]
}

/// Counts and prompts take turns.
fn records(input: &[u8]) {
    thread_local!(static PICKER: Scheduler = picker());
    PICKER.with(|picker| {
        let (mut peers, now) = (Peers::new(0, picker.pool.clone()), Duration::from_secs(1));
        for (index, record) in messages(input).enumerate() {
            let mut batch = Batch::default();
            [&mut batch.counts, &mut batch.prompts][index % 2].push(record.into());
            peers.hear(&batch, &picker.plan.prefix_producers, now);
            peers.fold(now);
        }
        drop(picker.send_to(1, "abx"));
        peers.fold(now + EXPIRY);
        for pod in picker.pool.members().endpoints() {
            assert_eq!((pod.inflight(), pod.inflight_tokens()), (0, 0));
            pod.forget_cache();
        }
    });
}
