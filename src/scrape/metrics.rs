//! Scrapes each pod's metrics: often while it is busy, and seldom while it is quiet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use prometheus::IntCounter;

use super::client::{Client, Failure};
use super::poll::Source;
use super::{Extractor, HttpSource, engines};
use crate::clock;
use crate::pool::{Endpoint, Pool, Reading};

const TIMEOUT: Duration = Duration::from_secs(1);
/// A quiet pod is scraped once in this many intervals, but at least every [`MAX_QUIET`].
const QUIET_INTERVALS: u32 = 20;
const MAX_QUIET: Duration = Duration::from_secs(10);

pub(super) struct Metrics {
    pub(super) pool: Arc<Pool>,
    pub(super) source: HttpSource,
    pub(super) extractor: Arc<Extractor>,
    pub(super) client: Client,
    pub(super) interval: Duration,
    /// How long a reading stands while scrapes fail.
    pub(super) staleness: Duration,
    pub(super) incomplete_pages: IntCounter,
}

impl Metrics {
    async fn read(&self, endpoint: &Endpoint) -> Result<(), Failure> {
        let (ours, requests) = (endpoint.inflight(), endpoint.requests());
        let page = self.client.get(&self.source.url(endpoint, "/metrics"), TIMEOUT).await?;
        let last = endpoint.reading().clone();
        let read =
            self.extractor.read(&page, endpoint.labels(), ours, last.as_ref().map(|it| it.engine));
        self.incomplete_pages
            .inc_by(read.as_ref().is_none_or(|(_, is_complete)| !is_complete).into());
        let (reading, _) = read.context("the page has no load figure of any known engine")?;
        let reading = Reading { at: clock::now(), requests, inflight: ours, ..reading };
        endpoint.count_unseen(&reading);
        if endpoint.record(reading) {
            tracing::info!(endpoint = ?endpoint.name(), "its engine has restarted");
        }
        Ok(())
    }
}

impl Source for Metrics {
    const WHAT: &str = "metrics";

    async fn poll(&self, endpoint: &Endpoint) -> Result<(), Failure> {
        let outcome = self.read(endpoint).await;
        let was_refused = matches!(outcome, Err(Failure::Refused));
        // Another port may be another process's.
        if self.source.is_on_port_of(endpoint) {
            self.pool.judge(endpoint, clock::now(), |health| health.scraped(was_refused));
        }
        outcome.inspect_err(|_| {
            endpoint.note_failed_scrape();
            let age = endpoint.reading().as_ref().map(|reading| clock::now() - reading.at);
            // What was listening has gone, and its cache with it.
            if was_refused && endpoint.is_measured() {
                endpoint.forget_cache();
            }
            if was_refused || age > Some(self.staleness) {
                endpoint.mark_unmeasured();
            }
        })
    }

    fn interval(&self, endpoint: &Endpoint, failures: u32) -> Duration {
        let reading = endpoint.reading();
        let silence = reading
            .as_ref()
            .filter(|it| it.load.requests() > it.inflight.max(endpoint.inflight()).into())
            .map(|it| engines::silence_to_cancel(self.extractor.engine_name(it)));
        let is_quiet = reading.as_ref().is_some_and(|reading| {
            reading.load.requests() == 0.0 && reading.requests == endpoint.requests()
        });
        let intervals = match failures {
            0 if is_quiet && endpoint.inflight() == 0 => QUIET_INTERVALS,
            _ => 2u32.saturating_pow(failures).min(QUIET_INTERVALS),
        };
        self.interval
            .saturating_mul(intervals)
            .min(MAX_QUIET)
            .max(self.interval)
            .max(silence.unwrap_or_default())
    }

    fn publish(&self) {
        self.pool.wakeup.signal();
    }

    fn recheck(&self) -> Option<Duration> {
        Some(self.interval)
    }
}
