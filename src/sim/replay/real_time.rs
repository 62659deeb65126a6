//! The same run against the clock, through Envoy and podpick, to check the virtual one.

use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;

use super::outcome::{Outcome, Served};
use super::workload::Call;
use super::{Fleet, Policy};
use crate::sim::EngineOptions;
use crate::sim::batching::BLOCK_TOKENS;
use crate::sim::envoy::{EnvoyConfig, Mode};
use crate::sim::load::{Load, client};
use crate::sim::picker::{Addresses, endpoint_flags, sibling_binary};
use crate::sim::pod::Pod;
use crate::sim::process::{free_address, loopback};
use crate::sim::realtime::BYTES_PER_TOKEN;

/// Clients are not told of cache hits.
pub(super) async fn run(
    policy: &Policy,
    fleet: &Fleet,
    pods: usize,
    calls: &[Call],
    envoy: &Path,
) -> anyhow::Result<Outcome> {
    let options =
        |pod| EngineOptions { batching: Some(fleet.hardware_of(pod)), ..Default::default() };
    let pods =
        try_join_all((0..pods).map(|pod| Pod::start("pod", loopback(0), options(pod)))).await?;
    let (addresses, at): (Vec<_>, _) =
        (pods.iter().map(|pod| pod.address).collect(), Addresses::free()?);
    let config = format!("--config-text={}", String::from_utf8_lossy(policy.source.bytes()));
    let _picker = at
        .start(&sibling_binary()?, endpoint_flags(&addresses).into_iter().chain([config]))
        .await?;
    let mode = if policy.sees_first_tokens { Mode::FullDuplex } else { Mode::Lean };
    let envoy =
        EnvoyConfig::new(mode, free_address()?, at.grpc, &addresses)?.start(envoy, 1).await?;
    let (url, client) =
        (format!("http://{}/v1/completions", envoy.address).parse()?, client(false));
    let start = tokio::time::Instant::now() + Duration::from_millis(200);
    let send = async |call: &Call| {
        tokio::time::sleep_until(start + call.at).await;
        let prompt = call.text(BLOCK_TOKENS as usize * BYTES_PER_TOKEN);
        let body = json!({"model": "sim", "prompt": prompt, "max_tokens": call.turn.output.max(1), "stream": true});
        Load { body: body.to_string().into(), requests: 1, concurrency: 1, header: None }
            .send(&client, &url)
            .await
    };
    let mut outcome = Outcome::new(calls);
    for (sample, call) in try_join_all(calls.iter().map(send)).await?.into_iter().zip(calls) {
        outcome.add(
            Served { first_token: sample.first_chunk, total: sample.total, cached: 0 },
            call,
            &fleet.hardware,
        );
    }
    Ok(outcome)
}
