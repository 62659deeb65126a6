//! The simulated pods and the demo.

use std::process::Command;

use podpick::sim::EngineOptions;
use podpick::sim::pod::Pod;
use podpick::sim::process::loopback;
use serde_json::json;

use crate::support::requests::Call;
use crate::support::{ENVOY, eventually};

#[tokio::test]
async fn a_pod_answers_like_an_engine() {
    let pod = Pod::start("pod", loopback(0), EngineOptions::default()).await.unwrap();
    let body = r#"{"model":"sim","prompt":"Hello","max_tokens":2}"#;
    let completion = Call::new("POST", "/v1/completions", body).send(pod.address).await.json();
    assert_eq!(completion["choices"][0]["text"], " token token");
    assert_eq!(
        completion["usage"],
        json!({"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 14})
    );
    assert_eq!(Call::chat("unknown").send(pod.address).await.status, 404);
    assert_eq!(Call::get("/v1/models").send(pod.address).await.json()["data"][0]["id"], "sim");
}

#[tokio::test]
async fn a_pod_reports_its_queue_under_vllms_names() {
    let options = EngineOptions { max_running: 2, first_token_ms: 60_000, ..Default::default() };
    let pod = Pod::start("pod", loopback(0), options).await.unwrap();
    let load = async || {
        let page = Call::get("/metrics").send(pod.address).await;
        ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"].map(|name| {
            let series = format!(r#"vllm:{name}{{engine="0",model_name="sim"}} "#);
            page.text().lines().find_map(|line| line.strip_prefix(&series)).unwrap().to_owned()
        })
    };
    let running = Call::chat("sim").spawn(5, pod.address);
    eventually(["2", "3", "1"], load).await;
    drop(running);
    eventually(["0"; 3], load).await;
}

#[test]
fn the_demo_shows_the_slow_pod_getting_less_than_with_round_robin() {
    let output = Command::new(env!("CARGO_BIN_EXE_podpick-sim"))
        .arg("demo")
        .env("ENVOY", &*ENVOY)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let requests =
        |line: &str| line.strip_prefix("| slow")?.split('|').nth(1)?.trim().parse::<u32>().ok();
    assert!(
        matches!(text.lines().filter_map(requests).collect::<Vec<_>>()[..], [150, 1..120]),
        "{text}"
    );
}
