//! The live page in headless Chromium. The screenshots are left in `target/tmp/page`.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use podpick::sim::envoy::{EnvoyConfig, Mode};
use podpick::sim::load::Load;
use podpick::sim::pod::Pod;
use podpick::sim::process::{free_address, loopback};
use podpick::sim::{EngineOptions, chat_request};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::demo::{ADMIN, Demo, GATEWAY};
use crate::explain::call_with_secrets;
use crate::support::requests::{CHAT, Call};
use crate::support::{CHART, CONFIG_HEADER, ENVOY, Picker, eventually, tool};

const HOSTILE: &str = r#""><img src=x onerror=alert(1)><script>alert(2)</script>"#;

/// Returns the flag for a config with llm-d's default scorers and these endpoints.
fn config_flag(folder: &TempDir, endpoints: Value) -> String {
    let [pods, config] = ["pods.yaml", "config.yaml"].map(|it| folder.path().join(it));
    fs::write(&pods, json!({"endpoints": endpoints}).to_string()).unwrap();
    let discovery = format!("- {{type: file-discovery, parameters: {{path: {pods:?}}}}}");
    fs::write(&config, format!("{CONFIG_HEADER}plugins:\n{discovery}{CHART}")).unwrap();
    format!("--config-file={}", config.display())
}

/// Runs one case of `page.py`, while a bounded load goes to the gateway.
async fn browse(
    case: &str,
    admin: SocketAddr,
    gateway: SocketAddr,
    tokens: u32,
    concurrency: usize,
) {
    let mut script = Command::new(tool(&["python.sh"]).join("python"));
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/page.py"));
    script.args([
        case,
        &format!("http://{admin}/"),
        HOSTILE,
        concat!(env!("CARGO_TARGET_TMPDIR"), "/page"),
    ]);
    script.arg(tool(&["tool.sh", "chromium"]));
    let load =
        Load { body: chat_request("sim", 200, tokens), requests: 1900, concurrency, header: None };
    let url = format!("http://{gateway}{CHAT}").parse().unwrap();
    let traffic = tokio::spawn(async move { load.run(&url).await.map(drop) });
    let output = tokio::task::spawn_blocking(move || script.output()).await.unwrap().unwrap();
    traffic.abort();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_page_shows_the_demo_and_hostile_names_stay_text() {
    let folder = TempDir::new().unwrap();
    // Envoy does not know the last pod, which makes for a finding.
    let stray = EngineOptions { models: vec!["astray".into()], ..Default::default() };
    let stray = Pod::start("stray", loopback(0), stray).await.unwrap();
    let pod = |(name, port)| json!({"name": name, "address": "127.0.0.1", "port": port, "labels": {"note": HOSTILE}});
    let pods = ["fast-1", "fast-2", "medium", "slow"].into_iter().zip(8001..);
    let pods = pods.chain([("stray", stray.address.port())]).map(pod).collect();
    let _demo = Demo::start(&[&config_flag(&folder, pods)]).await;

    Call::chat("astray").spawn(30, GATEWAY).join_all().await;
    let hostile =
        Call::chat(&format!("{HOSTILE}\u{202e}")).header("x-llm-d-inference-fairness-id", HOSTILE);
    assert_eq!(hostile.clone().header("x-request-id", HOSTILE).send(GATEWAY).await.status, 404);
    call_with_secrets().header("x-request-id", "with-secrets").send(GATEWAY).await;
    let _in_flight = hostile.held_at("headers").spawn(1, GATEWAY);
    browse("demo", ADMIN, GATEWAY, 100, 22).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_stays_usable_with_a_thousand_pods() {
    let (envoy, folder, mut pods) = (&*ENVOY, TempDir::new().unwrap(), Vec::new());
    for index in 0..997 {
        let options = EngineOptions { token_ms: 1000, ..Default::default() };
        pods.push(Pod::start(&index.to_string(), loopback(0), options).await.unwrap());
    }
    let dead = [(); 3].map(|()| free_address().unwrap());
    let addresses: Vec<_> = pods.iter().map(|it| it.address).chain(dead).collect();
    let entry = |(index, address): (usize, &SocketAddr)| json!({"name": format!("llama-3-70b-instruct-7d9f8c6b5-vllm-{index}"), "address": address.ip(), "port": address.port()});
    let config = config_flag(&folder, addresses.iter().enumerate().map(entry).collect());
    let picker = Picker::start(&[
        &config,
        "--refresh-metrics-interval=5s",
        "--metrics-staleness-threshold=60s",
    ])
    .await;
    let measured = async || {
        // Reading so large a report without a pause would starve the scrapes that it waits for.
        tokio::time::sleep(Duration::from_secs(2)).await;
        picker.column("engine").await.iter().filter(|it| !it.is_null()).count()
    };
    eventually(997, measured).await;
    let gateway =
        EnvoyConfig::new(Mode::Lean, free_address().unwrap(), picker.at.grpc, &addresses).unwrap();
    let gateway = gateway.start(envoy, 1).await.unwrap();
    browse("thousand", picker.at.admin, gateway.address, 8, 150).await;
}
