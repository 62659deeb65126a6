//! Asks the pods about themselves, on a thread of its own.

mod client;
mod engines;
mod extractor;
#[cfg(test)]
pub(crate) mod fuzz;
mod metrics;
mod models;
mod poll;
mod source;
mod text;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use client::{Client, Failure};
pub use extractor::{Extractor, ExtractorParameters};
use prometheus::{Registry, register_int_counter_vec_with_registry as counter_vec};
pub use source::HttpSource;
use tokio::sync::watch;

use crate::observe::{FIRST_LIST, Readiness};
use crate::pool::Pool;
pub use crate::tls::Trust;

/// How long a pod that does not answer may hold up readiness.
const FIRST_ROUND_LIMIT: Duration = Duration::from_secs(1);
/// What readiness waits for.
const MODELS: &str = "models";
const MIN_INTERVAL: Duration = Duration::from_millis(50);

/// What the config says to read.
#[derive(Clone, Default)]
pub struct Sources {
    /// `None` for the default.
    pub models: Option<HttpSource>,
    /// `None` if metrics are not scraped.
    pub metrics: Option<(HttpSource, Arc<Extractor>)>,
}

/// What the flags say.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) interval: Duration,
    pub(crate) staleness: Duration,
}

/// The running thread.
pub(crate) struct Scraper {
    /// The latest change of the pool whose members have all been asked for their models.
    settled: watch::Receiver<u64>,
    changes: watch::Receiver<u64>,
}

impl Scraper {
    pub(crate) fn start(
        pool: Arc<Pool>,
        sources: Sources,
        timing: Timing,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let failures = counter_vec!(
            "llm_d_epp_datalayer_poll_errors_total",
            "Pages that could not be read from a pod.",
            &["source_type"],
            registry
        )?;
        let gaps = counter_vec!(
            "llm_d_epp_datalayer_extract_errors_total",
            "Pages that lacked a figure which their engine should report.",
            &["source_type", "extractor_type"],
            registry
        )?;
        let beside_metrics = sources.metrics.as_ref().and_then(|(source, _)| source.beside());
        let models = sources.models.or(beside_metrics).unwrap_or_default();
        let models = models::Models::new(pool.clone(), models)
            .context("cannot set up `models-data-source`")?;
        let metrics = sources.metrics.map(|(source, extractor)| {
            anyhow::Ok(metrics::Metrics {
                pool: pool.clone(),
                client: source.client().context("cannot set up `metrics-data-source`")?,
                interval: source.interval().unwrap_or(timing.interval).max(MIN_INTERVAL),
                staleness: timing.staleness,
                incomplete_pages: gaps
                    .with_label_values(&["metrics-data-source", "core-metrics-extractor"]),
                source,
                extractor,
            })
        });
        let metrics = metrics.transpose()?;

        let ((settle, settled), changes) = (watch::channel(0), pool.changes());
        let run = async move || {
            let failures = |source| failures.with_label_values(&[source]);
            let metrics = metrics.map(|it| {
                poll::run(&pool, it, failures("metrics-data-source"), watch::Sender::default())
            });
            let metrics = futures_util::future::OptionFuture::from(metrics);
            tokio::join!(poll::run(&pool, models, failures("models-data-source"), settle), metrics);
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("scrape".into()).spawn(move || runtime.block_on(run()))?;
        Ok(Self { settled, changes })
    }

    /// Waits, briefly, to know what the pods serve, so that the first requests go to the right ones.
    pub(crate) fn first_round(&self, readiness: Readiness) -> impl Future<Output = ()> + use<> {
        let (mut settled, changes, mut causes) =
            (self.settled.clone(), self.changes.clone(), readiness.subscribe());
        readiness.wait(MODELS, "the pods have not been asked for their models yet".into());
        async move {
            let _ = causes.wait_for(|causes| !causes.contains_key(FIRST_LIST)).await;
            let change = *changes.borrow();
            let _ =
                tokio::time::timeout(FIRST_ROUND_LIMIT, settled.wait_for(|it| *it >= change)).await;
            readiness.done(MODELS);
        }
    }

    /// Returns only if the thread has died.
    pub(crate) async fn stopped(&mut self) {
        while self.settled.changed().await.is_ok() {}
    }
}
