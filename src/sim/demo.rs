//! Unequal pods behind Envoy and podpick: a comparison with round robin, or a stack to try.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::envoy::{EnvoyConfig, Mode};
use super::load::Load;
use super::picker::{Addresses, endpoint_flags, sibling_binary};
use super::pod::Pod;
use super::process::{free_address, loopback};
use super::{EngineOptions, chat_request};

/// Each pod's name and milliseconds a token.
const PODS: [(&str, u16); 4] = [("fast-1", 4), ("fast-2", 4), ("medium", 8), ("slow", 16)];
const RUNNING_PER_POD: u16 = 8;
const TOKENS: u32 = 20;

async fn start_pods(ports: [u16; 4]) -> anyhow::Result<(Vec<Pod>, Vec<SocketAddr>)> {
    let mut pods = Vec::new();
    for ((name, token_ms), port) in PODS.into_iter().zip(ports) {
        let options = EngineOptions {
            first_token_ms: 5 * token_ms,
            token_ms,
            max_running: RUNNING_PER_POD,
            ..Default::default()
        };
        pods.push(Pod::start(name, loopback(port), options).await?);
    }
    let addresses = pods.iter().map(|pod| pod.address).collect();
    Ok((pods, addresses))
}

/// Sends the same load with podpick and without it, and prints what each pod got.
pub(super) async fn compare(envoy: &Path, mode: Mode) -> anyhow::Result<()> {
    let (_pods, pods) = start_pods([0; 4]).await?;
    let picker = Addresses::free()?;
    let _picker = picker.start(&sibling_binary()?, endpoint_flags(&pods)).await?;
    let load = Load {
        body: chat_request("sim", 1024, TOKENS),
        requests: 600,
        concurrency: 28,
        header: None,
    };
    let speeds = PODS.map(|(name, token_ms)| format!("{name} {token_ms} ms")).join(", ");
    println!("Time per token: {speeds}. Each pod runs {RUNNING_PER_POD} requests at once.");
    println!(
        "{} clients send {} requests of {TOKENS} tokens through Envoy.",
        load.concurrency, load.requests
    );
    for (title, config) in [
        ("Round robin".to_owned(), EnvoyConfig::round_robin(free_address()?, &pods)?),
        (format!("podpick, {mode}"), EnvoyConfig::new(mode, free_address()?, picker.grpc, &pods)?),
    ] {
        let envoy = config.start(envoy, 1).await?;
        let outcome = load.run(&envoy.chat_url()?).await?;
        println!("\n{title}: {:.0} requests a second\n{}", outcome.rate(), outcome.table());
    }
    Ok(())
}

/// Runs on the ports of the shipped configs, until the caller drops this.
pub(super) async fn stay_up(envoy: &Path, mode: Mode, config_file: PathBuf) -> anyhow::Result<()> {
    let (_pods, pods) = start_pods([8001, 8002, 8003, 8004]).await?;
    let [grpc, health, metrics, admin, listener] = [9002, 9003, 9090, 9091, 8080].map(loopback);
    let flags = [Path::new("--config-file"), &config_file];
    let _picker =
        Addresses { grpc, health, metrics, admin }.start(&sibling_binary()?, flags).await?;
    let envoy = EnvoyConfig::new(mode, listener, grpc, &pods)?.start(envoy, 1).await?;
    let request =
        json!({"model": "sim", "messages": [{"role": "user", "content": "Hello"}], "stream": true});
    println!(
        "Envoy ({mode}), podpick and four simulated pods are up. Stop them with Ctrl-C. Try:\n"
    );
    println!("  curl -i {} -d '{request}'", envoy.chat_url()?);
    let podpick = sibling_binary()?;
    println!("  {} status", podpick.display());
    println!("  {} explain", podpick.display());
    println!("  curl http://{metrics}/metrics");
    println!("\nThe live page is at http://{admin}/");
    std::future::pending().await
}
