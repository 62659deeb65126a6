//! Keeps the routing in step with the config file, and with the cluster's rules.

use std::path::PathBuf;
use std::time::Duration;

use prometheus::{
    Registry, register_int_counter_vec_with_registry as counter_vec,
    register_int_gauge_with_registry as gauge,
};
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use crate::config::Config;
use crate::extproc::{Router, Routing};
use crate::kubernetes::Rules;
use crate::plugins::PluginType;
use crate::yaml::{Settling, Source};

pub(super) struct Reloader<'a> {
    /// With what it held at start-up.
    pub(super) file: Option<(PathBuf, Source)>,
    pub(super) config: Config,
    pub(super) types: &'a [PluginType],
    pub(super) rules: watch::Receiver<Rules>,
    pub(super) hangups: Signal,
}

impl Reloader<'_> {
    fn apply(&mut self, router: &Router) {
        let mut plan = self.config.plan.clone();
        self.rules.borrow_and_update().add_to(&mut plan);
        let pool = router.routing().scheduler.pool.clone();
        let routing = Routing::new(pool, plan, self.config.handling.clone());
        router.set_routing(routing.made_from(&self.config));
    }

    /// Returns only an error.
    pub(super) async fn run(mut self, router: &Router, registry: Registry) -> anyhow::Result<()> {
        let reloads = counter_vec!(
            "podpick_config_reloads_total",
            "Versions of the config file since the first.",
            &["outcome"],
            registry
        )?;
        let [applied, rejected] =
            ["applied", "rejected"].map(|it| reloads.with_label_values(&[it]));
        let is_current = gauge!(
            "podpick_config_current",
            "0 while the config file differs from the one in force, as it was rejected.",
            registry
        )?;
        is_current.set(1);
        let mut file = self.file.take().map(|(path, first)| (path, Settling::new(first)));
        let mut ticks = tokio::time::interval(Duration::from_millis(500));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_asked = tokio::select! {
                Ok(()) = self.rules.changed() => {
                    self.apply(router);
                    continue;
                }
                _ = self.hangups.recv() => true,
                _ = ticks.tick(), if file.is_some() => false,
            };
            let Some((path, settling)) = &mut file else {
                tracing::warn!("there is no --config-file to reload");
                continue;
            };
            let path = path.clone();
            let read = tokio::task::spawn_blocking(move || Source::read(&path)).await?;
            let Some(read) = settling.observe(read, is_asked) else { continue };
            let outcome = read.and_then(|source| self.config.reload(&source, self.types));
            is_current.set(outcome.is_ok().into());
            match outcome {
                Ok(config) => {
                    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                    self.config = config;
                    self.apply(router);
                    applied.inc();
                    tracing::info!("the config has been reloaded");
                }
                Err(error) => {
                    rejected.inc();
                    tracing::error!("keeping the last good config: {error}");
                }
            }
        }
    }
}
