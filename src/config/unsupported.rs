//! What llm-d reads and podpick does not, with what to write instead.

/// The start of a plugin type's name, and its nearest alternative.
const PLUGINS: [(&str, &str); 30] = [
    ("agent-identity", "the header `x-llm-d-inference-fairness-id`"),
    ("burst-prefix-cache-producer", "`approx-prefix-cache-producer`"),
    ("by-label", "`label-selector-filter`"),
    (
        "data-parallel-profile-handler",
        "`single-profile-handler`, with each rank's port as a target port",
    ),
    ("dcgm-", "`customMetrics` in `core-metrics-extractor`"),
    ("disagg-headers-handler", "`disagg-profile-handler`, which sets the headers"),
    ("disaggregatedset-rollout-screener", "`header-label-affinity-scorer`"),
    ("header-profile-handler", "`header-label-affinity-scorer`"),
    ("k8s-notification-source", "pod labels, with `label-selector-filter`"),
    ("latency-scorer", "`token-load-scorer`"),
    ("latency-slo-admitter", "`utilization-filter`"),
    ("mm-embeddings-cache-", "`prefix-cache-scorer`, which matches media too"),
    ("multicluster-", "the same name without `multicluster-`"),
    ("p2p-source-producer", "`prefix-cache-scorer`"),
    ("pd-profile-handler", "`disagg-profile-handler`"),
    ("precise-prefix-cache-scorer", "`prefix-cache-scorer` with `precise-prefix-cache-producer`"),
    ("predicted-latency-", "`token-load-scorer`"),
    ("prefill-header-handler", "`disagg-profile-handler`, which sets the header"),
    ("priority-holdback-policy", "`static-usage-limit-policy`"),
    (
        "priority-then-time-eviction-order-policy",
        "`defaultNegativePriorityBand`; running requests are never evicted",
    ),
    ("program-aware-fairness", "`round-robin-fairness-policy`"),
    ("request-attribute-reporter", "the token metrics"),
    ("session-id-producer", "`sessionIdConfig.sources` with a `header`"),
    (
        "sheddable-eviction-filter",
        "`defaultNegativePriorityBand`; running requests are never evicted",
    ),
    ("slo-headroom-tier-filter", "`prefix-cache-affinity-filter`"),
    ("soft-reflective-ceiling-policy", "`static-usage-limit-policy`"),
    ("tokenizer", "`token-producer`"),
    ("topology-", "`header-label-affinity-scorer`"),
    ("vertexai-parser", "`passthrough-parser`"),
    ("vllmgrpc-parser", "`passthrough-parser`"),
];

const ON_THE_PRODUCER: &str = "that parameter of `approx-prefix-cache-producer`";

/// A field, one that stands beside it where llm-d takes it, and its replacement.
const FIELDS: [(&str, &str, &str); 20] = [
    ("parser", "apiVersion", "`requestHandler.parsers`"),
    ("saturationDetector", "apiVersion", "`flowControl.saturationDetector`"),
    ("peerDiscovery", "sources", "nothing: llm-d ignores it too"),
    ("blockSize", "blockSizeTokens", "`blockSizeTokens`"),
    ("autoTune", "matchLengthWeight", ON_THE_PRODUCER),
    ("blockSize", "matchLengthWeight", "`blockSizeTokens` of `approx-prefix-cache-producer`"),
    ("blockSizeTokens", "matchLengthWeight", ON_THE_PRODUCER),
    ("lruCapacityPerServer", "matchLengthWeight", ON_THE_PRODUCER),
    ("maxPrefixBlocksToMatch", "matchLengthWeight", ON_THE_PRODUCER),
    ("maxPrefixTokensToMatch", "matchLengthWeight", ON_THE_PRODUCER),
    ("tokenizersPoolConfig", "kvBlockIndexConfig", "`token-producer`"),
    ("udsTokenizerConfig", "vllm", "`vllm`"),
    ("decodeProfile", "deciders", "`profiles.decode`"),
    ("prefillProfile", "deciders", "`profiles.prefill`"),
    ("encodeProfile", "deciders", "`profiles.encode`"),
    ("deciderPluginName", "deciders", "`deciders.prefill`"),
    ("prefillDeciderPluginName", "deciders", "`deciders.prefill`"),
    ("encodeDeciderPluginName", "deciders", "`deciders.encode`"),
    ("attribute", "header", "`header`"),
    ("latencyPredictionInfoProducerName", "ttftSource", "`peakPrefillThroughput`"),
];

fn message(what: &str, name: &str, alternative: &str) -> String {
    format!("llm-d's {what} `{name}` is not supported; the nearest alternative is {alternative}")
}

pub(super) fn plugin(r#type: &str) -> Option<String> {
    let (_, alternative) = PLUGINS.iter().find(|(start, _)| r#type.starts_with(start))?;
    Some(message("plugin", r#type, alternative))
}

pub(super) fn field(name: &str, valid: &[&str]) -> Option<String> {
    let (_, _, alternative) =
        FIELDS.iter().find(|(it, beside, _)| *it == name && valid.contains(beside))?;
    Some(message("field", name, alternative))
}
