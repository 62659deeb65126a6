//! The dashboard and the alerts in `manifests/monitoring`, with a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use podpick::extproc::OBJECTIVE_HEADERS;
use podpick::sim::envoy::Mode;
use podpick::sim::pod::{MetricsPage, STATUS_HEADER};
use serde_json::{Value, json};

use super::cluster::{Release, ip};
use super::demo::{Demo, GATEWAY, METRICS};
use super::program;
use super::prometheus::Prometheus;
use crate::support::requests::Call;
use crate::support::{Setup, eventually};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/monitoring");
/// It exists only where a store is configured.
const STORE_METRIC: &str = "podpick_store_up";

/// A file in YAML, or in JSON.
fn read(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()).unwrap()
}

/// The entries of the lists under `key`, in each entry of `list`.
fn nested(list: &Value, key: &str) -> Vec<Value> {
    let lists = list.as_array().unwrap().iter().filter_map(|it| it[key].as_array());
    let entries: Vec<_> = lists.flatten().cloned().collect();
    assert!(!entries.is_empty(), "no {key}");
    entries
}

fn text<'a>(entry: &'a Value, key: &str) -> &'a str {
    entry[key].as_str().unwrap_or_else(|| panic!("no {key} in {entry}"))
}

fn alerts() -> Vec<Value> {
    nested(&read("alerts.yaml")["groups"], "rules")
}

/// Chats, and one request that fails.
async fn send_round(gateway: SocketAddr, model: &str) {
    let chat = async |_| Call::chat(model).send(gateway).await.assert_whole_stream(3);
    stream::iter(0..100).for_each_concurrent(16, chat).await;
    assert_eq!(Call::chat(model).header(STATUS_HEADER, 504).send(gateway).await.status, 504);
}

#[tokio::test]
async fn every_dashboard_query_returns_data_from_the_demo() {
    let _demo = Demo::start(&[]).await;
    let prometheus = Prometheus::scraping(METRICS).await;
    // Only now, so that each counter grows between two scrapes.
    eventually([1.0], async || prometheus.values("up").await).await;
    for _ in 0..20 {
        send_round(GATEWAY, "sim").await;
    }

    let dashboard = read("dashboard.json");
    let variables = dashboard["templating"]["list"].as_array().unwrap();
    let variable = |name| variables.iter().find(|it| it["name"] == name).unwrap();
    let jobs = text(variable("job"), "query").strip_prefix("label_values(").unwrap();
    let jobs = format!(r#"{}{{job="podpick"}}"#, jobs.strip_suffix(", job)").unwrap());
    let window = text(&variable("sample_window")["current"], "value");

    let targets = nested(&dashboard["panels"], "targets");
    for query in targets.iter().map(|it| text(it, "expr")).chain([&*jobs]) {
        let query = query
            .replace("$job", "podpick")
            .replace("$sample_window", window)
            .replace("$__rate_interval", "1m");
        let has_data = async || {
            let values = prometheus.values(&query).await;
            (&query, !values.is_empty() && values.iter().all(|it| it.is_finite()))
        };
        eventually((&query, true), has_data).await;
    }

    // Each response has three tokens, so the estimate from the sample can be checked.
    let output = targets.iter().find(|it| it["legendFormat"] == "output").unwrap();
    let estimate =
        text(output, "expr").replace("$job", "podpick").replace("$sample_window", window);
    let each = prometheus
        .values(&format!("{estimate} / sum(rate(llm_d_epp_request_total[{window}]))"))
        .await;
    assert!((2.0..4.5).contains(&each[0]), "{each:?}");
}

#[tokio::test]
async fn the_charts_envoy_sends_samples_and_tells_the_client_its_request_id() {
    let values =
        json!({"mode": "standalone", "metrics": {"auth": false}, "flags": {"sample-one-in": 1}});
    let release = Release::install(values).await;
    let _pod = release.add_pod("a", ip(1)).await;
    let picker = release.picker("podpick-0").await;
    eventually("", async || picker.waiting_for().await).await;
    let envoy = release.sidecar(&picker, ip(1)).await;
    let answer = Call::chat("small").send(envoy.address).await;
    answer.assert_whole_stream(3);
    assert!(answer.headers.contains_key("x-request-id"));
    picker.assert_idle().await;
    assert_eq!(picker.sum_and_count("output_tokens").await, (3.0, 1.0));
}

#[tokio::test]
async fn the_chart_passes_on_the_variables_that_turn_spans_on() {
    let endpoint = json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://collector:4317"});
    let release = Release::install(json!({"mode": "standalone", "env": [endpoint]})).await;
    let pod = &release.get("deployment/podpick").await["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["env"].as_array().unwrap().last(), Some(&endpoint));
}

#[test]
fn each_alert_fires_and_stays_quiet_in_promtools_cases() {
    let mut promtool = program("promtool");
    let output =
        promtool.current_dir(FOLDER).args(["test", "rules", "alerts.test.yaml"]).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );

    let cases = nested(&read("alerts.test.yaml")["tests"], "alert_rule_test");
    let tested: BTreeSet<_> =
        cases.iter().map(|it| (text(it, "alertname"), it["exp_alerts"].is_array())).collect();
    let advice = include_str!("../../../docs/troubleshooting.md");
    for alert in alerts() {
        let name = text(&alert, "alert");
        assert!(
            tested.contains(&(name, true)) && tested.contains(&(name, false)),
            "{name} lacks a case"
        );
        assert!(advice.contains(&format!("`{name}`")), "{name} is not in docs/troubleshooting.md");
    }
}

/// Each metric that `expression` selects, with its label matchers. Labels that it groups by are
/// left out, and so are functions.
fn selectors(expression: &str) -> Vec<&str> {
    let is_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
    let (mut found, mut rest) = (Vec::new(), expression);
    while let Some(start) = rest.find(is_name) {
        let from = &rest[start..];
        let (word, after) = from.split_at(from.find(|it| !is_name(it)).unwrap_or(from.len()));
        let has_list = word == "by" || after.starts_with('{');
        let end = if has_list { from.find([')', '}']).unwrap() + 1 } else { word.len() };
        if word.contains('_') && !after.starts_with('(') {
            found.push(&from[..end]);
        }
        rest = &from[end..];
    }
    found
}

#[tokio::test]
async fn every_series_that_an_alert_selects_exists() {
    // Some series come only with their fault: a finding, a 5xx and a 429.
    let plugins =
        "- {type: static-objectives, parameters: {objectives: [{name: batch, priority: -1}]}}";
    let stack = Setup { pods: 1, plugins, ..Setup::new(Mode::Lean) }.start().await;
    let prometheus = Prometheus::scraping(stack.picker.at.metrics).await;
    let full =
        "vllm:num_requests_waiting 99\nvllm:num_requests_running 8\nvllm:kv_cache_usage_perc 1\n";
    stack.pods[0].set_metrics(MetricsPage::Fixed(full.into()));
    let sheddable = Call::chat("small").header(OBJECTIVE_HEADERS[0], "batch");
    eventually(429, async || stack.send(sheddable.clone()).await.status).await;
    stack.pods[0].set_metrics(MetricsPage::Failing);
    let has_finding = async || {
        send_round(stack.gateway, "small").await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        stack.picker.metrics_page().await.contains("podpick_finding{")
    };
    eventually(true, has_finding).await;

    for alert in alerts() {
        let selected = selectors(text(&alert, "expr"));
        assert!(!selected.is_empty(), "{alert}");
        for selector in selected.into_iter().filter(|it| *it != STORE_METRIC) {
            eventually((selector, false), async || {
                (selector, prometheus.values(selector).await.is_empty())
            })
            .await;
        }
    }
}
