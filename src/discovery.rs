//! Keeps the pool in step with a list of hosts, given as flags or in a file.

mod dns;
mod endpoints_file;
mod file;
mod target;

use std::sync::Arc;
use std::time::Duration;

use dns::Resolver;
pub use file::FileDiscovery;
pub use target::Target;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior};

use crate::pool::Pool;

const DNS_REFRESH: Duration = Duration::from_secs(5);

/// Fills `pool` from `targets`, then spawns a task that follows them and their DNS names for ever.
pub async fn follow(
    targets: watch::Receiver<Vec<Target>>,
    pool: Arc<Pool>,
    default_namespace: String,
) -> JoinHandle<()> {
    let mut follower = Follower { targets, pool, default_namespace, resolver: Resolver::system() };
    follower.apply_change().await;
    tokio::spawn(follower.run())
}

struct Follower {
    targets: watch::Receiver<Vec<Target>>,
    pool: Arc<Pool>,
    default_namespace: String,
    resolver: Resolver,
}

impl Follower {
    async fn run(mut self) {
        let mut refresh = tokio::time::interval_at(Instant::now() + DNS_REFRESH, DNS_REFRESH);
        refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let resolver = &mut self.resolver;
            let refreshed = async {
                refresh.tick().await;
                resolver.refresh().await;
            };
            // A change interrupts a refresh, so it waits only for the names that it adds.
            tokio::select! {
                Ok(()) = self.targets.changed() => self.apply_change().await,
                () = refreshed => {
                    if self.resolver.take_changed() {
                        self.publish(&self.targets.borrow().clone());
                    }
                }
            }
        }
    }

    async fn apply_change(&mut self) {
        let targets = self.targets.borrow_and_update().clone();
        self.resolver.track(targets.iter().filter_map(Target::dns_name)).await;
        self.publish(&targets);
    }

    fn publish(&self, targets: &[Target]) {
        let specs =
            targets.iter().flat_map(|target| target.specs(&self.resolver, &self.default_namespace));
        let specs: Vec<_> = specs.collect();
        let listed = specs.len();
        self.pool.replace(specs);
        let endpoints = self.pool.size();
        tracing::info!(endpoints, "pool updated");
        if endpoints < listed {
            tracing::warn!(
                repeats = listed - endpoints,
                "an address is listed more than once; its first entry is used"
            );
        }
    }
}
