//! Shares counts and prompts with the pool's other pickers, through Valkey. No request waits for it.

#[cfg(test)]
pub(crate) mod fuzz;
mod own;
mod peers;
mod record;
mod store;
mod syncer;

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use own::Own;
use peers::Peers;
use prometheus::{
    IntCounter, IntGauge, Registry, register_int_counter_vec_with_registry as counter_vec,
    register_int_counter_with_registry as counter, register_int_gauge_with_registry as gauge,
};
use store::Store;
pub use syncer::Syncer;

use crate::clock;
use crate::observe::{FIRST_LIST, Readiness};
use crate::pool::Pool;
use crate::schedule::PrefixProducer;

/// What readiness waits for.
const WARM_UP: &str = "store";
const RETRY: Duration = Duration::from_millis(500);
/// Exchanges that it takes for the others to notice a new replica, and to tell it everything.
const GREETING: u32 = 4;

/// What the config says.
#[derive(Clone)]
pub struct Sharing {
    syncer: Syncer,
    pub interval: Duration,
}

impl Sharing {
    /// `None` if the interval is out of range.
    pub(crate) fn new(syncer: Syncer, interval: Option<Duration>) -> Option<Self> {
        let interval = interval.unwrap_or(Duration::from_millis(25));
        (5..=1000).contains(&interval.as_millis()).then_some(Self { syncer, interval })
    }
}

/// Gives the prefix producers of the config in force.
pub(crate) type Producers = Box<dyn Fn() -> Vec<Arc<PrefixProducer>> + Send>;

struct Metrics {
    is_up: IntGauge,
    replicas: IntGauge,
    elsewhere: IntGauge,
    sent: IntCounter,
    received: IntCounter,
    skipped: IntCounter,
}

impl Metrics {
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let bytes = counter_vec!(
            "podpick_store_bytes_total",
            "The size of the records exchanged with the store.",
            &["direction"],
            registry
        )?;
        Ok(Self {
            is_up: gauge!(
                "podpick_store_up",
                "0 while routing goes by this replica's state alone.",
                registry
            )?,
            replicas: gauge!(
                "podpick_replicas",
                "Replicas whose load is counted, this one included.",
                registry
            )?,
            elsewhere: gauge!(
                "podpick_other_replicas_requests",
                "Requests in flight that other replicas have sent.",
                registry
            )?,
            sent: bytes.with_label_values(&["sent"]),
            received: bytes.with_label_values(&["received"]),
            skipped: counter!(
                "podpick_store_skipped_records_total",
                "Records of another version, or that cannot be read.",
                registry
            )?,
        })
    }
}

struct Replica {
    own: Own,
    peers: Peers,
    store: Store,
    producers: Producers,
    metrics: Metrics,
    has_failed: bool,
}

/// Keeps the picker unready until the thread has warmed it up.
pub(crate) fn await_warm_up(readiness: &Readiness) {
    readiness.wait(WARM_UP, "learning from the store where recent prompts went".into());
}

/// Starts the thread. `scope` names the pool.
pub(crate) fn start(
    sharing: &Sharing,
    scope: &str,
    (pool, producers): (Arc<Pool>, Producers),
    readiness: &Readiness,
    registry: &Registry,
) -> anyhow::Result<()> {
    let id = fastrand::u64(..);
    let replica = Replica {
        own: Own::new(id, pool.clone()),
        peers: Peers::new(id, pool),
        store: Store::new(sharing.syncer.clone(), scope)?,
        producers,
        metrics: Metrics::register(registry)?,
        has_failed: false,
    };
    replica.metrics.replicas.set(1);
    let (sharing, readiness) = (sharing.clone(), readiness.clone());
    std::thread::Builder::new()
        .name("replicas".into())
        .spawn(move || replica.run(&sharing, &readiness))?;
    Ok(())
}

impl Replica {
    fn run(mut self, sharing: &Sharing, readiness: &Readiness) -> ! {
        // A record names pods, so it would be lost on a replica that knows none.
        while readiness.waits_for(FIRST_LIST) {
            self.own.records(clock::now(), false);
            sleep(sharing.interval);
        }
        let (deadline, mut exchanges) = (clock::now() + sharing.syncer.warm_up_timeout.0, 0u32);
        loop {
            let start = clock::now();
            let pause = match self.exchange(start) {
                Some(true) => Duration::ZERO,
                Some(false) => sharing.interval,
                None => RETRY,
            };
            exchanges = exchanges.saturating_add(u32::from(!pause.is_zero()));
            if exchanges >= GREETING || self.has_failed || clock::now() >= deadline {
                readiness.done(WARM_UP);
            }
            sleep((start + pause).saturating_sub(clock::now()));
        }
    }

    /// Returns whether the store has more to give, or `None` if it failed.
    fn exchange(&mut self, now: Duration) -> Option<bool> {
        let ours = self.own.records(now, self.peers.take_newcomer());
        let outcome = self.store.exchange(&ours);
        match (&outcome, std::mem::replace(&mut self.has_failed, outcome.is_err())) {
            (Err(error), false) => {
                tracing::warn!("routing by local state, as the store fails: {error}")
            }
            (Ok(_), true) => tracing::info!("the store works again"),
            _ => {}
        }
        let (now, producers) = (clock::now(), (self.producers)());
        if let Ok((theirs, _)) = &outcome {
            self.metrics.sent.inc_by(ours.bytes());
            self.metrics.received.inc_by(theirs.bytes());
            self.metrics.skipped.inc_by(self.peers.hear(theirs, &producers, now));
        }
        self.peers.fold(now);
        self.metrics.is_up.set(outcome.is_ok().into());
        self.metrics.replicas.set(1 + self.peers.len() as i64);
        self.metrics.elsewhere.set(self.peers.requests());
        outcome.ok().map(|(_, has_more)| has_more)
    }
}

#[cfg(test)]
mod tests;
