//! Times a pick with each plugin that runs in one.

use super::picking::scheduler;
use super::{Report, time};
use crate::prefix::Tokens;
use crate::schedule::{Request, Trace};
use crate::sim::table;

const METRIC: &str = "{type: core-metrics-extractor, parameters: {engineConfigs: \
    [{name: vllm, customMetrics: [{attributeKey: heat, metricSpec: heat}]}]}}";

/// Each with its parameters.
const PLUGINS: [(&str, &str); 32] = [
    ("expected-latency-scorer", ""),
    ("inflight-requests-scorer", "scope: model"),
    ("priority-aware-scorer", ""),
    ("queue-scorer", ""),
    ("kv-cache-utilization-scorer", ""),
    ("prefix-cache-scorer", ""),
    ("active-request-scorer", ""),
    ("running-requests-size-scorer", ""),
    ("token-load-scorer", ""),
    ("load-aware-scorer", ""),
    ("lora-affinity-scorer", ""),
    ("no-hit-lru-scorer", ""),
    ("session-affinity-scorer", "strategy: session_id"),
    ("header-label-affinity-scorer", "headerName: x-zone, labelKey: zone"),
    ("endpoint-attribute-scorer", "attributeKey: heat, algorithm: {type: linear_lower_is_better}"),
    ("context-length-aware", "enableFiltering: true"),
    ("label-selector-filter", "matchExpressions: [{key: zone, operator: In, values: [a, b]}]"),
    (
        "weighted-spread-filter",
        "groups: [{name: a, weight: 7, matchLabels: {zone: a}}, {name: b, weight: 3, matchLabels: {zone: b}}]",
    ),
    ("decode-filter", ""),
    ("prefill-filter", ""),
    ("prefix-cache-affinity-filter", ""),
    ("session-affinity-filter", "strategy: session_id"),
    (
        "utilization-filter",
        "conditions: [{metric: waiting-queue, maxValue: 99}], fallbackOnEmpty: true",
    ),
    (
        "endpoint-attribute-filter",
        "attribute: heat, algorithm: {type: threshold, threshold: {operator: LessThan}}",
    ),
    ("max-score-picker", "maxNumOfEndpoints: 3"),
    ("weighted-random-picker", ""),
    ("random-picker", ""),
    ("utilization-detector", ""),
    ("concurrency-detector", ""),
    ("probabilistic-admitter", ""),
    ("model-selector", "aliases: [{name: sim, targets: [{model: sim}]}]"),
    ("disagg-profile-handler", ""),
];

fn config(name: &str, parameters: &str) -> String {
    if name == "disagg-profile-handler" {
        return include_str!("../../../config/prefill-decode.yaml").into();
    }
    // One cheap scorer keeps the default from being added to a filter's time.
    let scorer = "{type: inflight-requests-scorer, name: base}";
    format!(
        "{{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, \
         plugins: [{METRIC}, {scorer}, {{type: {name}, parameters: {{{parameters}}}}}]}}"
    )
}

pub(super) fn run(report: &mut Report) -> anyhow::Result<()> {
    let mut table =
        table(&["A pick with in-flight counts, µs", "100 pods", "1,000", "Ratio", "Target"]);
    for (plugin, parameters) in PLUGINS {
        let name = format!("plugin: {plugin}");
        if !report.wants(&name) {
            continue;
        }
        let mut costs = [0.0; 2];
        for (pods, cost) in [100, 1000].into_iter().zip(&mut costs) {
            let (scheduler, mut tokens) =
                (scheduler(pods, &config(plugin, parameters))?, Tokens::keeping(4000));
            tokens.push_ids(0..4000);
            let headers = &[("x-zone", "a"), ("x-session-id", "1")].into_iter().collect();
            let request = Request { model: "sim", headers, ..Request::default() };
            let request = Request { prompt: &scheduler.prepare(&request, &tokens, b""), ..request };
            let pick = |mut trace| scheduler.pick(request, &mut trace);
            pick(Trace::default())?;
            *cost = time(Trace::with_notes, pick).as_secs_f64() * 1e6;
        }
        report.add_growth(&mut table, name, costs);
    }
    report.tables.push(table);
    Ok(())
}
