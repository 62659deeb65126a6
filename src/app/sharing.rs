//! Starts what tells the picker of other replicas and of engines' caches.

use std::sync::Arc;

use prometheus::Registry;

use crate::cli::PoolFlags;
use crate::config::Config;
use crate::extproc::Router;
use crate::observe::Readiness;
use crate::{cache_events, replicas};

pub(super) fn start(
    config: &Config,
    flags: &PoolFlags,
    router: &Arc<Router>,
    readiness: &Readiness,
    registry: &Registry,
) -> anyhow::Result<()> {
    let (pool, router) = (router.routing().scheduler.pool.clone(), router.clone());
    cache_events::start(&config.subscriptions, &pool, registry)?;
    let Some(sharing) = &config.sharing else { return Ok(()) };
    let producers = Box::new(move || router.routing().scheduler.plan.prefix_producers.clone());
    let scope = format!("{}/{}", flags.namespace, flags.name());
    replicas::start(sharing, &scope, (pool, producers), readiness, registry)
}
