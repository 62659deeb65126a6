//! A million requests, with aborts, slow readers, pod churn and reloads: memory must end where it
//! began, and the counts at zero.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::{Request, Uri};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::files::Files;
use super::{Report, Target};
use crate::extproc::TENANT_HEADERS;
use crate::sim::envoy::{EnvoyConfig, Mode};
use crate::sim::load::client;
use crate::sim::picker::Addresses;
use crate::sim::pod::{HOLD_HEADER, Pod};
use crate::sim::process::free_address;
use crate::sim::prompt::next_prompt;
use crate::sim::{EngineOptions, chat_request, table};

const CLIENTS: usize = 50;
/// Enough to fill the prefix index.
const WARM_UP: usize = 150_000;
const REQUESTS: usize = 1_000_000;

fn config(cap: u32) -> Value {
    json!({
        "featureGates": ["flowControl"],
        "flowControl": {"saturationDetector": {"pluginRef": "concurrency-detector"}},
        "plugins": [{"type": "concurrency-detector", "parameters": {"maxConcurrency": cap}}],
    })
}

/// Changes the config every two seconds, and as often takes a pod away or gives a new one.
async fn disturb(files: &Files, pods: &[SocketAddr]) -> anyhow::Result<()> {
    for round in 0.. {
        tokio::time::sleep(Duration::from_secs(2)).await;
        files.set_config(config(8 + round % 2))?;
        files.set_pods(&format!("new-{round}"), &pods[..pods.len() - round as usize % 2])?;
    }
    Ok(())
}

/// One in five is abandoned after its first chunk, and one in a hundred is read slowly.
async fn send(url: &Uri, requests: usize) -> anyhow::Result<()> {
    let (client, body) = (client(true), chat_request("sim", 1000, 3));
    for number in 0..requests {
        let tenant = fastrand::u32(..).to_string();
        let mut request = Request::post(url).header(TENANT_HEADERS[0], tenant);
        let is_abandoned = number % 5 == 0;
        if is_abandoned {
            request = request.header(HOLD_HEADER, "body");
        }
        let response = client.request(request.body(next_prompt(&body).into())?).await?;
        anyhow::ensure!(response.status().is_success(), "{}", response.status());
        if number % 100 == 1 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if !is_abandoned {
            response.into_body().collect().await?;
        }
    }
    Ok(())
}

/// It takes minutes, so it runs only by name.
pub(super) async fn run(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    let mut table = table(&[
        "A million requests",
        "Reloads",
        "Peak MiB, warmed up",
        "At the end",
        "Ratio",
        "Target",
    ]);
    for mode in [Mode::Lean, Mode::FullDuplex] {
        let case = format!("soak, {mode}");
        if !report.flags.only.iter().any(|it| it.contains("soak")) || !report.wants(&case) {
            continue;
        }
        let pods = Pod::start_many(4, &EngineOptions::default()).await?;
        let (addresses, at): (Vec<_>, _) =
            (pods.iter().map(|pod| pod.address).collect(), Addresses::free()?);
        let files = Files::new(&config(8), &addresses)?;
        let picker = at.start(&report.flags.picker()?, files.flags()).await?;
        let mut config = EnvoyConfig::new(mode, free_address()?, at.grpc, &addresses)?;
        // Over HTTP/1.1 each abort would use up a port.
        config.cluster("pods")?["http2_protocol_options"] = serde_json::json!({});
        let envoy = config.start(envoy, 1).await?;
        let (url, mut peaks) = (envoy.chat_url()?, [0.0; 2]);
        for (peak, requests) in peaks.iter_mut().zip([WARM_UP, REQUESTS]) {
            tokio::select! {
                sent = try_join_all((0..CLIENTS).map(|_| send(&url, requests / CLIENTS))) => drop(sent?),
                Err(error) = disturb(&files, &addresses) => return Err(error),
            }
            *peak = picker.peak_memory()? as f64 / f64::from(1 << 20);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let left = at.metric("podpick_inflight_requests").await?
            + at.metric("podpick_buffered_bytes").await?;
        anyhow::ensure!(left == 0.0, "{case}: {left} requests and bytes are still counted");
        let reloads = at.metric(r#"podpick_config_reloads_total{outcome="applied"}"#).await?;
        let [warm, end] = peaks;
        let target = report.judge(&case, end / warm, Some(Target::AtMost(1.1)));
        table.add_row([
            case,
            reloads.to_string(),
            format!("{warm:.1}"),
            format!("{end:.1}"),
            format!("{:.2}", end / warm),
            target,
        ]);
    }
    report.tables.push(table);
    Ok(())
}
