//! Which of each engine's metrics mean what.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::Text;

/// A spec is `name` or `name{label=value,…}`. One that is left out is not read.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct EngineConfig {
    /// The value of the engine label. A built-in engine's name replaces that engine whole.
    pub(super) name: String,
    /// Waiting requests. Several series are added up.
    pub(super) queued_requests_spec: String,
    /// Running requests. Several series are added up.
    pub(super) running_requests_spec: String,
    /// The share of the KV cache in use. Several series are averaged.
    pub(super) kv_usage_spec: String,
    /// The series whose labels list the running and waiting adapters.
    pub(super) lora_spec: String,
    /// The series whose labels give the cache's size.
    pub(super) cache_info_spec: String,
    /// By default `block_size`.
    pub(super) cache_block_size_label_name: String,
    /// By default `num_gpu_blocks`.
    pub(super) cache_num_blocks_label_name: String,
    /// Tokens in a block, for an engine that has no such labels.
    pub(super) cache_block_size_spec: String,
    /// Blocks in the cache, likewise.
    pub(super) cache_num_blocks_spec: String,
    /// More to read, for `endpoint-attribute-scorer` and `endpoint-attribute-filter`.
    pub(super) custom_metrics: Vec<CustomMetric>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct CustomMetric {
    /// What those plugins call it.
    pub(super) attribute_key: Text,
    pub(super) metric_spec: Text,
    /// What to make of several series.
    #[serde(default)]
    pub(super) combine: Combine,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Combine {
    #[default]
    Mean,
    Sum,
    Max,
}

pub(super) fn builtin() -> Vec<EngineConfig> {
    let engine = |name: &str, waiting: &str, running: &str, cache_use: &str| EngineConfig {
        name: name.into(),
        queued_requests_spec: waiting.into(),
        running_requests_spec: running.into(),
        kv_usage_spec: cache_use.into(),
        ..Default::default()
    };
    let requests = |kind| format!("nv_trt_llm_request_metrics{{request_type={kind}}}");
    let blocks = |kind| format!("nv_trt_llm_kv_cache_block_metrics{{kv_cache_block_type={kind}}}");
    vec![
        EngineConfig {
            lora_spec: "vllm:lora_requests_info".into(),
            cache_info_spec: "vllm:cache_config_info".into(),
            ..engine(
                "vllm",
                "vllm:num_requests_waiting",
                "vllm:num_requests_running",
                "vllm:kv_cache_usage_perc",
            )
        },
        EngineConfig {
            cache_info_spec: "sglang:cache_config_info".into(),
            cache_block_size_label_name: "page_size".into(),
            cache_num_blocks_label_name: "num_pages".into(),
            ..engine(
                "sglang",
                "sglang:num_queue_reqs",
                "sglang:num_running_reqs",
                "sglang:token_usage",
            )
        },
        EngineConfig {
            cache_block_size_spec: "trtllm_kv_cache_tokens_per_block".into(),
            cache_num_blocks_spec: "trtllm_kv_cache_max_blocks".into(),
            ..engine(
                "trtllm-serve",
                "trtllm_num_requests_waiting",
                "trtllm_num_requests_running",
                "trtllm_kv_cache_utilization",
            )
        },
        EngineConfig {
            cache_block_size_spec: blocks("tokens_per"),
            cache_num_blocks_spec: blocks("max"),
            ..engine(
                "triton-tensorrt-llm",
                &requests("waiting"),
                &requests("scheduled"),
                &blocks("fraction"),
            )
        },
        // Triton has no gauge of running requests. `nv_inference_exec_count` only ever grows.
        engine("triton", "nv_inference_pending_request_count", "", ""),
        engine("llamacpp", "llamacpp:requests_deferred", "llamacpp:requests_processing", ""),
    ]
}

/// vLLM's sums over finished requests. Queue time runs from its scheduler's queue to the first
/// scheduling, inference from there to the last token, and the whole from the front end's arrival.
pub(super) const FINISHED: [&str; 5] = [
    "vllm:e2e_request_latency_seconds_count",
    "vllm:e2e_request_latency_seconds_sum",
    "vllm:request_queue_time_seconds_sum",
    "vllm:request_inference_time_seconds_sum",
    "vllm:request_generation_tokens_sum",
];

/// A counter of the requests that have had their first token.
pub(super) fn first_tokens(engine: &str) -> String {
    match engine {
        "vllm" | "sglang" => format!("{engine}:time_to_first_token_seconds_count"),
        _ => String::new(),
    }
}

/// A counter that falls only when an engine of this name restarts.
pub(super) fn prompt_tokens(engine: &str) -> String {
    match engine {
        "vllm" | "sglang" | "llamacpp" => format!("{engine}:prompt_tokens_total"),
        "triton" | "triton-tensorrt-llm" => "nv_inference_count".into(),
        _ => String::new(),
    }
}

/// How long to leave an engine alone so that it drops the requests whose clients have left.
/// llama.cpp looks for those after a second without news, and a scrape counts as news.
pub(super) fn silence_to_cancel(engine: &str) -> Duration {
    Duration::from_millis(if engine == "llamacpp" { 1500 } else { 0 })
}
