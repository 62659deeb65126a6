//! Follows what vLLM and SGLang publish of their caches, into the exact prefix index.

mod extra_keys;
mod follower;
#[cfg(test)]
pub(crate) mod fuzz;
mod sockets;
mod wire;
mod zmtp;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
pub use follower::{Follower, Outcome};
use prometheus::{Registry, register_int_counter_vec_with_registry as counter_vec};
use sockets::Subscriber;
use tokio::net::TcpListener;

use crate::pool::Pool;
use crate::prefix::Exact;

/// Where the first rank of each pod publishes. Each further rank adds 1.
#[derive(Clone, Copy)]
pub struct Ports {
    pub live: u16,
    pub replay: Option<u16>,
}

/// Where one index's events come from.
#[derive(Clone)]
pub struct Subscription {
    pub exact: Arc<Exact>,
    /// What topics must start with.
    pub topic: String,
    /// The tier of each medium that is not in the first.
    pub tiers: Vec<(String, usize)>,
    pub dials: Option<Ports>,
    pub listens: Option<SocketAddr>,
}

impl Subscription {
    fn tier(&self, medium: &str) -> usize {
        self.tiers.iter().find(|(name, _)| name.eq_ignore_ascii_case(medium)).map_or(0, |it| it.1)
    }
}

/// Starts a thread for them, if there are any.
pub(crate) fn start(
    subscriptions: &[Subscription],
    pool: &Arc<Pool>,
    registry: &Registry,
) -> anyhow::Result<()> {
    if subscriptions.is_empty() {
        return Ok(());
    }
    let events = counter_vec!(
        "podpick_cache_events_total",
        "Engines' cache events, and breaks in their sequence.",
        &["outcome"],
        registry
    )?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, bound) = (runtime.handle().clone(), subscriptions.iter().cloned());
    std::thread::Builder::new()
        .name("cache-events".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    let _entered = handle.enter();
    for subscription in bound {
        let (dials, listens) = (subscription.dials, subscription.listens);
        let counters = Outcome::LABELS.map(|it| events.with_label_values(&[it]));
        let subscriber = Arc::new(Subscriber { subscription, pool: pool.clone(), counters });
        if let Some(address) = listens {
            let listener = bind(address);
            let listener =
                listener.with_context(|| format!("cannot listen for cache events on {address}"))?;
            handle.spawn(subscriber.clone().listen(listener));
        }
        if let Some(ports) = dials {
            handle.spawn(subscriber.dial_members(ports));
        }
    }
    Ok(())
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}
