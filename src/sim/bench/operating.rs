//! Times what an operator asks of a picker, with 100 and with 1,000 pods and models.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::Report;
use super::files::Files;
use crate::sim::envoy::{EnvoyConfig, Mode};
use crate::sim::load::{Load, client, get, millis, quantile};
use crate::sim::picker::Addresses;
use crate::sim::pod::Pod;
use crate::sim::process::{Signal, free_address, loopback};
use crate::sim::{EngineOptions, chat_request, table};

const MODELS_ON_A_POD: usize = 4;
const NAME: &str = "operations";

/// The median of five, in ms.
async fn time<T>(work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..5 {
        let start = Instant::now();
        work().await?;
        times.push(millis(start.elapsed()));
    }
    Ok(quantile(times, 0.5))
}

async fn time_command(program: &Path, arguments: &[&str]) -> anyhow::Result<f64> {
    time(async || {
        let output = Command::new(program).args(arguments).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
    .await
}

/// An alias for each model, and one more that makes the version differ.
fn config(size: usize, version: u32) -> Value {
    let alias =
        |name, model| json!({"name": name, "targets": [{"model": format!("model-{model}")}]});
    let aliases = (0..size).map(|it| alias(format!("alias-{it}"), it));
    let aliases = Value::from_iter(aliases.chain([alias(format!("version-{version}"), 0)]));
    json!({"plugins": [{"type": "model-selector", "parameters": {"aliases": aliases}}]})
}

async fn measure(
    size: usize,
    binary: &Path,
    envoy: &Path,
) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let pod = async |number: usize| {
        let models =
            (number..number + MODELS_ON_A_POD).map(|it| format!("model-{}", it % size)).collect();
        Pod::start("pod", loopback(0), EngineOptions { models, ..Default::default() }).await
    };
    let pods = try_join_all((0..size).map(pod)).await?;
    let (addresses, at): (Vec<_>, _) =
        (pods.iter().map(|it| it.address).collect(), Addresses::free()?);
    let files = Files::new(&config(size, 0), &addresses)?;
    let (start, picker) = (Instant::now(), at.start(binary, files.flags()).await?);
    let admin = async |path| time(async || get(at.admin, &format!("/api/{path}")).await).await;
    get(at.admin, "/api/ready").await?;
    let mut times = vec![("start, until ready", millis(start.elapsed()))];

    let envoy =
        EnvoyConfig::new(Mode::FullDuplex, free_address()?, at.grpc, &[])?.start(envoy, 1).await?;
    let (sender, url) = (client(false), envoy.chat_url()?);
    for number in 0..MODELS_ON_A_POD * size {
        let body = chat_request(&format!("model-{}", number % size), 1000, 1);
        Load { body, requests: 1, concurrency: 1, header: None }.send(&sender, &url).await?;
    }
    let reload = async || {
        let reloads = || picker.log().matches("has been reloaded").count();
        let before = reloads();
        files.set_config(config(size, fastrand::u32(1..)))?;
        picker.signal(Signal::SIGHUP)?;
        let deadline = Instant::now() + Duration::from_secs(30);
        while reloads() == before {
            ensure!(Instant::now() < deadline, "no reload:\n{}", picker.log());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    };
    let (simulator, turns) = (std::env::current_exe()?, (2 * size).to_string());
    let replay = ["replay", "--baselines=none", "--workload=hot", "--rate=5", "--requests", &turns];
    times.extend([
        ("/metrics", time(async || at.metrics_page().await).await?),
        ("/v1/models", time(async || get(envoy.address, "/v1/models").await).await?),
        ("/api/endpoints", admin("endpoints").await?),
        ("/api/status", admin("status").await?),
        ("/api/decisions", admin("decisions").await?),
        ("reload", time(reload).await?),
        (
            "podpick status",
            time_command(binary, &["status", &format!("--admin-address={}", at.admin)]).await?,
        ),
        ("podpick check", time_command(binary, &["check", &files.config_path()]).await?),
        ("replay, of twice as many requests", time_command(&simulator, &replay).await?),
    ]);
    times.push(("the size of /metrics, MB", at.metrics_page().await?.len() as f64 / 1e6));
    Ok(times)
}

pub(super) async fn run(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    if !report.wants(NAME) {
        return Ok(());
    }
    let mut table = table(&["Operations, ms", "100 pods and models", "1,000", "Ratio", "Target"]);
    let binary = report.flags.picker()?;
    let (small, large) =
        (measure(100, &binary, envoy).await?, measure(1000, &binary, envoy).await?);
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        report.add_growth(&mut table, name.into(), [small, large]);
    }
    report.tables.push(table);
    Ok(())
}
