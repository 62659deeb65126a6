//! `podpick status`: the pods, the models and the findings of a running podpick.

use clap::Args;
use http::Request;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::admin_client::AdminFlags;
use super::terminal::{or_none, period, printable, shortened, table, titled};

const EXAMPLES: &str = "\
Columns:
  OURS      requests in flight, by this podpick's count
  OTHERS    those of the other replicas, if they share a store
  RUNNING, WAITING, CACHE
            the engine's own figures, as of SCRAPED ago
  OLDEST    the age of the oldest open request
  ERRORS, SHARE
            its 5xx responses and its part of our requests, in the last minute

Examples:
  podpick status
  watch podpick status --admin-address localhost:19091
  kubectl exec deploy/podpick -- podpick status";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct StatusFlags {
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    pool: Value,
    config: Option<String>,
    queued: u64,
    endpoints: Vec<Value>,
    models: Vec<Value>,
    model_count: usize,
    findings: Vec<Value>,
}

pub(super) fn run(flags: StatusFlags) -> anyhow::Result<()> {
    flags.admin.show(Request::get("/api/status").body("".into())?, render)
}

fn text(value: &Value) -> String {
    or_none(value.as_str())
}

fn count(value: &Value) -> String {
    or_none(value.as_f64().map(f64::round))
}

fn percent(value: &Value) -> String {
    or_none(value.as_f64().map(|it| format!("{:.1}%", it * 100.0)))
}

fn age(value: &Value) -> String {
    or_none(value.as_f64().map(period))
}

fn state(pod: &Value) -> String {
    let cause = pod["health"]["cause"].as_str().filter(|_| pod["health"]["state"] != "healthy");
    text(&pod["condition"]) + &cause.map(|it| format!(" ({it})")).unwrap_or_default()
}

fn pod_table(pods: &[Value]) -> String {
    type Cell = fn(&Value) -> String;
    let all: [(&str, Cell); _] = [
        ("POD", |it| shortened(&text(&it["name"]))),
        ("ADDRESS", |it| text(&it["address"])),
        ("STATE", state),
        ("OURS", |it| count(&it["inflight"])),
        ("OTHERS", |it| count(&it["otherReplicas"])),
        ("RUNNING", |it| count(&it["engine"]["running"])),
        ("WAITING", |it| count(&it["engine"]["waiting"])),
        ("CACHE", |it| percent(&it["engine"]["cacheUse"])),
        ("OLDEST", |it| age(&it["oldestSeconds"])),
        ("SCRAPED", |it| age(&it["scrapeAgeSeconds"])),
        ("ERRORS", |it| count(&it["errors"])),
        ("SHARE", |it| percent(&it["share"])),
    ];
    let has_store = pods.iter().any(|it| !it["otherReplicas"].is_null());
    let columns = || all.iter().filter(|(title, _)| has_store || *title != "OTHERS");
    let header: Vec<_> = columns().map(|(title, _)| title.to_string()).collect();
    let rows = pods.iter().map(|pod| columns().map(|(_, cell)| cell(pod)).collect());
    table([header].into_iter().chain(rows), 3..usize::MAX)
}

fn finding(finding: &Value) -> String {
    let figure = |(name, value): (&String, &Value)| {
        format!("{name} {}", or_none(value.as_f64().map(|it| (it * 1e3).round() / 1e3)))
    };
    let evidence: Vec<_> =
        finding["evidence"].as_object().into_iter().flat_map(Map::iter).map(figure).collect();
    let [rule, pod, action] =
        ["rule", "endpoint", "action"].map(|it| printable(&text(&finding[it])));
    format!("{rule} on {pod}: {}\n  {action}\n", printable(&evidence.join(", ")))
}

fn render(
    Status { pool, config, queued, endpoints, models, model_count, findings }: Status,
) -> String {
    let inflight: u64 = endpoints.iter().filter_map(|it| it["inflight"].as_u64()).sum();
    let title = format!(
        "Pool {}/{}, config {}. Pods: {}, in flight: {inflight}, queued here: {queued}",
        text(&pool["namespace"]),
        text(&pool["name"]),
        or_none(config),
        endpoints.len(),
    );
    let model_row =
        |it: &Value| [shortened(&text(&it["name"])), count(&it["pods"]), count(&it["inflight"])];
    let mut model_table =
        titled(["MODEL", "PODS", "IN FLIGHT"], models.iter().map(model_row), 1..3);
    if model_count > models.len() {
        model_table += &format!("and {} more\n", model_count - models.len());
    }
    let findings = match findings.is_empty() {
        true => "No findings.\n".into(),
        false => format!("FINDINGS\n{}", findings.iter().map(finding).collect::<String>()),
    };
    [printable(&title) + "\n", pod_table(&endpoints), model_table, findings].join("\n")
}
