//! The decision records: one for each open request, and two rings of those that have ended.

mod explanation;
mod record;
mod round;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub(crate) use explanation::Explanation;
use foldhash::HashMap;
use opentelemetry_sdk::trace::SdkTracer;
use parking_lot::Mutex;
pub(crate) use record::{Attempt, ConfigHash, Record, Refused};
pub(crate) use round::Round;

use super::spans::RequestSpan;
use crate::pool::EndpointId;
use crate::schedule::{Request, Texts};

/// The length of each ring.
pub(crate) const KEPT: usize = 2048;

#[derive(Default)]
pub(crate) struct Decisions {
    state: Mutex<State>,
    tracer: OnceLock<SdkTracer>,
    is_off: AtomicBool,
}

/// A record with its serial number.
type Numbered = (u64, Record);

#[derive(Default)]
struct State {
    /// By a serial number, as clients may repeat an id.
    open: HashMap<u64, Box<Record>>,
    succeeded: VecDeque<Numbered>,
    /// Apart, so that no success pushes a failure out.
    failed: VecDeque<Numbered>,
    counts: Counts,
}

#[derive(Default)]
pub(super) struct Counts {
    /// Since the start. The rest are since they were last taken.
    pub(super) total_requests: u64,
    pub(super) failures: u64,
    /// Responses with a 5xx status.
    pub(super) pod_errors: HashMap<EndpointId, u64>,
}

impl State {
    fn open(&self) -> impl Iterator<Item = (u64, &Record)> {
        self.open.iter().map(|(serial, record)| (*serial, &**record))
    }

    fn retire(&mut self, serial: u64, record: &Record) {
        if let Some(pod) = record.pod_at_fault() {
            *self.counts.pod_errors.entry(pod).or_default() += 1;
        }
        self.counts.failures += u64::from(record.has_failed());
        let ring = if record.has_failed() { &mut self.failed } else { &mut self.succeeded };
        let oldest = if ring.len() == KEPT { ring.pop_front() } else { None };
        ring.push_back((
            serial,
            oldest.map_or_else(|| record.clone(), |it| record.copy_over(it.1)),
        ));
    }
}

fn newest_first(ring: &VecDeque<Numbered>) -> impl Iterator<Item = (u64, &Record)> {
    ring.iter().rev().map(|(serial, record)| (*serial, record))
}

impl Decisions {
    /// From now on, each request is also a span.
    pub(crate) fn trace_with(&self, tracer: SdkTracer) {
        self.tracer.get_or_init(|| tracer);
    }

    /// Only so that the benchmark can tell what records cost.
    pub(crate) fn turn_off(&self) {
        self.is_off.store(true, Relaxed);
    }

    pub(crate) fn are_kept(&self) -> bool {
        !self.is_off.load(Relaxed)
    }

    pub(crate) fn open(
        self: &Arc<Self>,
        request: &Request<'_>,
        config: Option<ConfigHash>,
        arrived: Instant,
    ) -> Entry {
        if !self.are_kept() {
            return Entry { decisions: None, serial: 0, span: None };
        }
        let span =
            self.tracer.get().and_then(|it| RequestSpan::start(it, request.headers, arrived));
        let record = Box::new(Record::new(request, config, arrived));
        let mut state = self.state.lock();
        state.counts.total_requests += 1;
        let serial = state.counts.total_requests;
        state.open.insert(serial, record);
        Entry { decisions: Some(self.clone()), serial, span }
    }

    /// The latest request with this id.
    pub(super) fn find(&self, id: &str) -> Option<Explanation> {
        let (id, state) = (Texts::clip(id), self.state.lock());
        let all =
            state.open().chain(newest_first(&state.succeeded)).chain(newest_first(&state.failed));
        let matching = all.filter(|(_, record)| record.id() == id);
        let record = matching.max_by_key(|(serial, _)| *serial)?.1.clone();
        drop(state);
        Some(Explanation::of(&record))
    }

    /// The last to arrive comes first.
    pub(super) fn latest(&self, count: usize, only_failed: bool) -> Vec<Explanation> {
        let state = self.state.lock();
        let mut latest: Vec<_> = newest_first(&state.failed).take(count).collect();
        if !only_failed {
            latest.extend(state.open().chain(newest_first(&state.succeeded).take(count)));
        }
        if latest.len() > count {
            latest.select_nth_unstable_by_key(count, |(serial, _)| Reverse(*serial));
            latest.truncate(count);
        }
        latest.sort_unstable_by_key(|(serial, _)| Reverse(*serial));
        let records: Vec<_> = latest.into_iter().map(|(_, record)| record.clone()).collect();
        drop(state);
        records.iter().map(Explanation::of).collect()
    }

    /// When the oldest open request on each pod came.
    pub(super) fn oldest_streams(&self) -> HashMap<EndpointId, Instant> {
        let mut oldest = HashMap::<_, Instant>::default();
        for (_, record) in self.state.lock().open() {
            if let Some((pod, _)) = record.pod {
                let since = oldest.entry(pod).or_insert(record.arrived);
                *since = record.arrived.min(*since);
            }
        }
        oldest
    }

    pub(super) fn take_counts(&self) -> Counts {
        let counts = &mut self.state.lock().counts;
        let total_requests = counts.total_requests;
        std::mem::replace(counts, Counts { total_requests, ..Counts::default() })
    }
}

/// An open request's record. Dropping this closes it, however the request ends.
pub(crate) struct Entry {
    decisions: Option<Arc<Decisions>>,
    serial: u64,
    span: Option<RequestSpan>,
}

impl Entry {
    pub(crate) fn update(&self, change: impl FnOnce(&mut Record)) {
        if let Some(decisions) = &self.decisions
            && let Some(record) = decisions.state.lock().open.get_mut(&self.serial)
        {
            change(record);
        }
    }

    /// The header that puts the pod's spans under this request's, if it has one.
    pub(crate) fn traceparent(&self) -> Option<String> {
        self.span.as_ref()?.traceparent()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(decisions) = &self.decisions else { return };
        let (now, mut state) = (Instant::now(), decisions.state.lock());
        let Some(mut record) = state.open.remove(&self.serial) else { return };
        record.ended = Some(now);
        state.retire(self.serial, &record);
        drop(state);
        if let Some(span) = self.span.take() {
            span.end(Explanation::of(&record));
        }
    }
}

#[cfg(test)]
mod tests;
