//! Polls each member of the pool when it is due, never twice at once.

use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use prometheus::IntCounter;
use tokio::sync::watch;
use tokio::time::Instant;

use super::client::Failure;
use crate::pool::{Endpoint, EndpointId, Pool};

/// How long to sleep when nothing is due.
const IDLE: Duration = Duration::from_secs(3600);
/// A poll that is due this soon joins those that are starting.
const EARLY: Duration = Duration::from_millis(10);

/// Something to read from each pod.
pub(super) trait Source {
    /// For log lines.
    const WHAT: &str;

    async fn poll(&self, endpoint: &Endpoint) -> Result<(), Failure>;

    /// The time between polls, after this many have failed in a row.
    fn interval(&self, endpoint: &Endpoint, failures: u32) -> Duration;

    /// How often to ask for the interval again, if it can shorten between polls.
    fn recheck(&self) -> Option<Duration> {
        None
    }

    /// Runs once after each batch of polls that ended together.
    fn publish(&self) {}
}

#[derive(Default)]
struct History {
    started: Option<Instant>,
    is_running: bool,
    has_ended: bool,
    failures: u32,
}

/// Runs for ever. `settled` is the latest change of the pool since which each member has been polled.
pub(super) async fn run<S: Source>(
    pool: &Pool,
    source: S,
    failed: IntCounter,
    settled: watch::Sender<u64>,
) {
    let mut histories = foldhash::HashMap::<EndpointId, History>::default();
    let (mut changes, mut running) = (pool.changes(), FuturesUnordered::new());
    let (source, mut wake, mut change) = (&source, Instant::now(), 0);
    loop {
        let now = Instant::now();
        if now >= wake {
            // Polls that start together stay together, which saves waking for each.
            wake = now + source.recheck().unwrap_or(IDLE);
            change = *changes.borrow_and_update();
            let mut previous = std::mem::take(&mut histories);
            for endpoint in pool.members().endpoints() {
                let mut history = previous.remove(&endpoint.id()).unwrap_or_default();
                let interval = source.interval(endpoint, history.failures);
                let due = history.started.map_or(now, |started| started + interval);
                if !history.is_running && due <= now + EARLY {
                    (history.started, history.is_running) = (Some(now), true);
                    let endpoint = endpoint.clone();
                    running.push(async move { (source.poll(&endpoint).await, endpoint) });
                } else if !history.is_running {
                    wake = wake.min(due);
                }
                histories.insert(endpoint.id(), history);
            }
        }
        if *settled.borrow() < change && histories.values().all(|history| history.has_ended) {
            settled.send_replace(change);
        }
        tokio::select! {
            () = tokio::time::sleep_until(wake) => {}
            Ok(()) = changes.changed() => wake = now,
            Some(first) = running.next() => {
                let others = std::iter::from_fn(|| running.next().now_or_never()?);
                for (outcome, endpoint) in [first].into_iter().chain(others) {
                    failed.inc_by(outcome.is_err().into());
                    let Some(history) = histories.get_mut(&endpoint.id()) else { continue };
                    history.record(S::WHAT, &endpoint, outcome);
                    let interval = source.interval(&endpoint, history.failures);
                    wake = wake.min(history.started.unwrap_or(now) + interval);
                }
                source.publish();
            }
        }
    }
}

impl History {
    /// One failure may be a kept-alive connection that had just closed, so the second is logged.
    fn record(&mut self, what: &str, endpoint: &Endpoint, outcome: Result<(), Failure>) {
        let name = endpoint.name();
        match (&outcome, self.failures) {
            (Err(failure), 1) => {
                tracing::warn!(endpoint = ?name, "cannot read its {what}: {failure}")
            }
            (Ok(()), 2..) => tracing::info!(endpoint = ?name, "its {what} can be read again"),
            _ => {}
        }
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        (self.is_running, self.has_ended) = (false, true);
    }
}
