//! Starts what tells the picker of other replicas and of engines' caches.

use std::sync::Arc;

use prometheus::Registry;

use crate::cli::PoolFlags;
use crate::config::Config;
use crate::extproc::Router;
use crate::observe::Readiness;

pub(super) async fn start(
    _: &Config,
    _: &PoolFlags,
    _: &Arc<Router>,
    _: &Readiness,
    _: &Registry,
) -> anyhow::Result<()> {
    Ok(())
}
