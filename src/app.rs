//! Wires the server together, and shuts it down.

mod duties;
mod origin;
mod ports;
mod reload;
mod sharing;
mod shutdown;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, bail};
use duties::Duties;
use futures_util::future::OptionFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use origin::Origin;
use ports::Ports;
use reload::Reloader;
pub(crate) use shutdown::StopSignals;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cli::ServeFlags;
use crate::config::Config;
use crate::extproc::transport::{self, Security};
use crate::extproc::{ExtProc, Router, Routing};
use crate::kubernetes::{self, Outputs, Roster, Rules};
use crate::observe::spans::Export;
use crate::observe::{FlowMetrics, Readiness, RequestMetrics, admin, health, metrics};
use crate::plugins::PluginType;
use crate::pool::Pool;
use crate::scrape::Scraper;
use crate::yaml::Source;
use crate::{replicas, tls};

/// llm-d's. Gateways go on sending to a pod for a while after it has turned unready.
const DRAIN_IN_KUBERNETES: Duration = Duration::from_secs(30);

pub(crate) fn run(flags: ServeFlags, plugins: &[PluginType]) -> anyhow::Result<()> {
    let source = flags.config.source()?.unwrap_or_else(Config::empty_source);
    let config = Config::load(&source, plugins)?;
    allow_many_files()?;
    // Requests run on threads of their own, apart from scrapes and discovery.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let export = Export::start(flags.tracing)?;
        serve(flags, config, source, plugins, export.as_ref()).await?;
        OptionFuture::from(export.map(Export::finish)).await;
        Ok(())
    });
    // A DNS look-up cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Each pod takes a connection or two, and the usual soft limit is 1,024.
pub(crate) fn allow_many_files() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}

async fn serve(
    flags: ServeFlags,
    config: Config,
    source: Source,
    types: &[PluginType],
    export: Option<&Export>,
) -> anyhow::Result<()> {
    let (mut stop, hangups, settings) =
        (StopSignals::new()?, signal(SignalKind::hangup())?, flags.settings()?);
    let (pool, registry, readiness) =
        (Arc::new(Pool::default()), metrics::registry()?, Readiness::default());
    let origin = Origin::choose(&flags.pool, config.discovery.clone(), &registry).await?;
    let (cluster, pool_name) = (origin.cluster(), flags.pool.name());
    let (security, metrics_tls) = (flags.tls.for_grpc()?, flags.tls.for_metrics()?);
    let mut scraper =
        Scraper::start(pool.clone(), config.sources.clone(), flags.timing(), &registry)?;
    let ports = Ports::open(&flags).await?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    config.sharing.iter().for_each(|_| replicas::await_warm_up(&readiness));
    let (rules, latest_rules) = watch::channel(Rules::default());
    let (roster, latest_roster) = watch::channel(Roster::default());
    let outputs = Outputs { pool: pool.clone(), rules, roster, readiness: readiness.clone() };
    let follower = origin.follow(outputs, &flags.pool.namespace).await;
    let first_round = scraper.first_round(readiness.clone());
    match cluster {
        Some(_) => drop(tokio::spawn(first_round)),
        // With no probe to go by, the first requests wait at the port.
        None => first_round.await,
    }
    let requests = Arc::new(RequestMetrics::register(pool.clone(), &registry)?);
    let open_streams = requests.streams.open.clone();
    let routing =
        Routing::new(pool.clone(), config.plan.clone(), config.handling.clone()).made_from(&config);
    let router = Arc::new(Router::new(
        routing,
        settings,
        requests,
        FlowMetrics::register(&pool_name, &registry)?,
    ));
    export.into_iter().for_each(|export| router.decisions.trace_with(export.tracer()));
    if flags.bench_without_records {
        router.decisions.turn_off();
    }
    let dispatcher = router.clone();
    std::thread::Builder::new().name("dispatch".into()).spawn(move || dispatcher.dispatch())?;
    sharing::start(&config, &flags.pool, &router, &readiness, &registry)?;
    let (file, deletion_cost) =
        (flags.config.config_file.clone().zip(Some(source)), config.deletion_cost);
    let reloading = Reloader { file, config, types, rules: latest_rules, hangups }
        .run(&router, registry.clone());

    let resignation = CancellationToken::new();
    let duties = Duties { pool_name: &pool_name, flags: &flags.pool, deletion_cost };
    let election =
        duties.start(cluster.as_ref(), &router, &latest_roster, &readiness, &resignation);
    let admin = admin::Admin {
        router: router.clone(),
        pool_name: &pool_name,
        namespace: &flags.pool.namespace,
        readiness: &readiness,
        roster: latest_roster,
        hosts: &flags.admin_host,
    }
    .routes(&registry)?;
    tokio::spawn(axum::serve(ports.admin, admin).into_future());
    let mut page = metrics::routes(registry, router.clone(), &pool_name)?;
    if let Some(cluster) = cluster.as_ref().filter(|_| flags.metrics_endpoint_auth != Some(false)) {
        page = kubernetes::guard(page, cluster);
    }
    match metrics_tls {
        Some(acceptor) => tokio::spawn(
            axum::serve(tls::Listener::new(ports.metrics, acceptor), page).into_future(),
        ),
        None => tokio::spawn(axum::serve(ports.metrics, page).into_future()),
    };
    let health = health::routes(&readiness);
    let probes = transport::serve(
        ports.health,
        health.clone(),
        NonZeroUsize::MIN,
        Security::Plain,
        CancellationToken::new(),
    );
    let probe_server = tokio::spawn(probes);
    // Envoy's own health checks come to the port that it sends requests to.
    let (routes, closing) = (health.add_service(ExtProc(router.clone())), CancellationToken::new());
    let mut server = tokio::spawn(transport::serve(
        ports.grpc,
        routes,
        available_parallelism()?,
        security,
        closing.clone(),
    ));

    tokio::select! {
        result = &mut server => return result?,
        result = probe_server => return result?.context("the health port has stopped"),
        Err(error) = follower => return Err(error).context("discovery has stopped"),
        () = scraper.stopped() => bail!("scraping has stopped"),
        result = reloading => return result,
        () = stop.next() => {}
    }
    readiness.wait(
        "exit",
        format!(
            "draining, with {} streams open; a second signal stops at once",
            open_streams.get()
        ),
    );
    resignation.cancel();
    let default_drain = if cluster.is_some() { DRAIN_IN_KUBERNETES } else { Duration::ZERO };
    let drain = async {
        tokio::join!(
            OptionFuture::from(election),
            tokio::time::sleep(flags.drain_timeout.map_or(default_drain, |it| it.0))
        );
        closing.cancel();
        shutdown::stay_at_zero(&open_streams).await;
    };
    tokio::select! {
        result = server => result?,
        () = drain => Ok(()),
        () = stop.next() => bail!("stopped with {} streams open", open_streams.get()),
    }
}
