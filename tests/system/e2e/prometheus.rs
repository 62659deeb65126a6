//! A real Prometheus scrapes us, and its linter reads our page.

use std::fs::{self, File};
use std::net::SocketAddr;

use podpick::extproc::TENANT_HEADERS;
use podpick::sim::envoy::Mode;
use podpick::sim::process::{Process, free_address};
use serde_json::json;
use tempfile::TempDir;

use super::program;
use crate::support::requests::{Call, unrelated};
use crate::support::{Setup, eventually};

pub(super) struct Prometheus {
    address: SocketAddr,
    _process: Process,
    folder: TempDir,
}

impl Prometheus {
    /// The job is named `podpick`.
    pub(super) async fn scraping(target: SocketAddr) -> Self {
        let folder = TempDir::new().unwrap();
        let job = json!({"job_name": "podpick", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]});
        fs::write(
            folder.path().join("prometheus.yml"),
            json!({"scrape_configs": [job]}).to_string(),
        )
        .unwrap();
        let (address, mut command) = (free_address().unwrap(), program("prometheus"));
        command.current_dir(&folder).arg(format!("--web.listen-address={address}"));
        let _process = Process::start(&mut command, address).await.unwrap();
        eventually(200, async || Call::get("/-/ready").send(address).await.status).await;
        Self { address, _process, folder }
    }

    /// The value of each series that `query` gives now.
    pub(super) async fn values(&self, query: &str) -> Vec<f64> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let call = Call::new("POST", "/api/v1/query", format!("query={encoded}"))
            .header("content-type", "application/x-www-form-urlencoded");
        let answer = call.send(self.address).await.json();
        let series =
            answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}"));
        series.iter().map(|it| it["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }
}

#[tokio::test]
async fn prometheus_scrapes_us_and_promtool_finds_nothing_in_our_names() {
    let plugins = "- type: prefix-cache-scorer\n- type: token-load-scorer\n- type: queue-scorer";
    let stack = Setup { plugins, ..Setup::new(Mode::FullDuplex) }.start().await;
    for _ in 0..3 {
        stack
            .send(Call::conversation(&[unrelated(999)]).header(TENANT_HEADERS[0], r#"a"\b"#))
            .await;
    }
    let _running = stack.hold(5, Call::chat("large").held_at("headers")).await;

    let prometheus = Prometheus::scraping(stack.picker.at.metrics).await;
    for (query, expected) in [
        ("sum(podpick_inflight_requests)", 5.0),
        (r#"sum(llm_d_epp_request_output_tokens_sum{fairness_id="a\"\\b"})"#, 9.0),
        (r#"sum(llm_d_epp_scheduler_attempts_total{status="success"})"#, 8.0),
        (r#"count(llm_d_epp_plugin_duration_seconds_count{extension_point="Scorer"})"#, 3.0),
        ("count(llm_d_epp_per_endpoint_queue_size)", 4.0),
    ] {
        eventually([expected], async || prometheus.values(query).await).await;
    }

    let page = prometheus.folder.path().join("page");
    fs::write(&page, stack.picker.metrics_page().await).unwrap();
    let output = program("promtool")
        .args(["check", "metrics"])
        .stdin(File::open(page).unwrap())
        .output()
        .unwrap();
    // It takes the `d` in llm-d's prefix for a unit, which also shows that it has read the page.
    let findings = String::from_utf8(output.stderr).unwrap();
    let is_the_prefix =
        |line: &str| line.starts_with("llm_d_epp_") && line.ends_with("abbreviated units");
    assert!(!findings.is_empty() && findings.lines().all(is_the_prefix), "{findings}");
}
