//! Shares counts and prompts with the pool's other pickers, through Valkey. No request waits for it.

#[cfg(test)]
pub(crate) mod fuzz;
mod metrics;
mod own;
mod peers;
mod record;
mod store;
mod syncer;

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use metrics::Metrics;
use own::Own;
use peers::Peers;
use prometheus::Registry;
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
