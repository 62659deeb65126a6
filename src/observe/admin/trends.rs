//! The last minute of this replica's traffic, in all and on each pod, for shares, error counts and charts.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use serde::Serialize;

use crate::observe::decisions::Counts;
use crate::pool::{EndpointId, EndpointReport};

pub(super) const STEP: Duration = Duration::from_secs(2);
const STEPS: usize = 30;

/// The requests and errors during a step, and the levels at its end.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Sample {
    pub(super) requests: u64,
    pub(super) errors: u64,
    pub(super) inflight: u32,
    waiting: f32,
}

#[derive(Default)]
pub(super) struct Trend {
    pub(super) past: VecDeque<Sample>,
    current: Sample,
    /// The total that `requests` has been taken from so far.
    counted: u64,
}

impl Trend {
    fn update(&mut self, total: u64, errors: u64, inflight: u32, waiting: f64) {
        let requests = self.current.requests + total.saturating_sub(self.counted);
        let errors = self.current.errors + errors;
        self.current = Sample { requests, errors, inflight, waiting: waiting as f32 };
        self.counted = self.counted.max(total);
    }

    fn step(&mut self) {
        if self.past.len() == STEPS {
            self.past.pop_front();
        }
        self.past.push_back(std::mem::take(&mut self.current));
    }

    /// Oldest first. The last is of the step that is under way.
    pub(super) fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.past.iter().chain([&self.current])
    }

    pub(super) fn requests(&self) -> u64 {
        self.samples().map(|it| it.requests).sum()
    }
}

#[derive(Default)]
pub(super) struct Trends {
    pub(super) pool: Trend,
    pub(super) pods: HashMap<EndpointId, Trend>,
}

impl Trends {
    /// Afterwards it has exactly the pods of `report`. `queued` requests wait in our own queue.
    pub(super) fn update(&mut self, report: &[EndpointReport], counts: Counts, queued: usize) {
        let mut before = std::mem::take(&mut self.pods);
        let (mut inflight, mut waiting) = (0, queued as f64);
        for row @ EndpointReport { endpoint, .. } in report {
            let mut trend = before.remove(&endpoint.id()).unwrap_or_default();
            let served = endpoint.own_requests().saturating_sub(endpoint.moved_away());
            let errors = counts.pod_errors.get(&endpoint.id()).copied().unwrap_or(0);
            let queue = endpoint.snapshot().map_or(0.0, |it| it.waiting);
            trend.update(served, errors, row.inflight(), queue);
            (inflight, waiting) = (inflight + row.inflight(), waiting + queue);
            self.pods.insert(endpoint.id(), trend);
        }
        self.pool.update(counts.total_requests, counts.failures, inflight, waiting);
    }

    pub(super) fn step(&mut self) {
        self.pods.values_mut().chain([&mut self.pool]).for_each(Trend::step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::fixtures::{endpoint, leases, pool};

    #[test]
    fn only_our_requests_count_once_for_a_minute_and_a_pod_that_left_is_forgotten() {
        let (pool, mut trends) = (pool(2), Trends::default());
        let id = endpoint(&pool, 1).id();
        drop(leases(&pool, 1, "", 3));
        pool.set_elsewhere(&endpoint(&pool, 1), Vec::new(), 5);
        for _ in 0..=STEPS {
            trends.update(&pool.report(), Counts::default(), 0);
            assert_eq!(trends.pods[&id].requests(), 3);
            trends.step();
        }
        assert_eq!(trends.pods[&id].requests(), 0);
        pool.replace(Vec::new());
        trends.update(&pool.report(), Counts::default(), 0);
        assert!(trends.pods.is_empty());
    }
}
