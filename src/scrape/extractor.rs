//! Turns a page of an engine's metrics into a reading.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use std::collections::BTreeMap;

use super::engines::{self, Combine, EngineConfig};
use super::text::{Sample, Spec, scan};
use crate::pool::{Adapters, Labels, Reading, Snapshot, Totals};
use crate::request::MAX_NAME_BYTES;
use crate::values::Key;
use crate::yaml::unknown;

/// Of those that a pod says are running, and of those waiting. Each pick may go through them.
const MAX_ADAPTERS: usize = 1024;
const LABELS: [&str; 2] = ["llm-d.ai/engine-type", "inference.networking.k8s.io/engine-type"];

/// Reads engines' metrics. It knows `vllm`, `sglang`, `trtllm-serve`, `triton-tensorrt-llm`,
/// `triton` and `llamacpp`. If a page has nothing of the expected engine's, the others are tried.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ExtractorParameters {
    /// The pod label that names its engine.
    engine_label_key: String,
    /// The engine of a pod without that label.
    default_engine: String,
    engine_configs: Vec<EngineConfig>,
}

impl Default for ExtractorParameters {
    fn default() -> Self {
        Self {
            engine_label_key: LABELS[0].into(),
            default_engine: "vllm".into(),
            engine_configs: Vec::new(),
        }
    }
}

pub struct Extractor {
    label: String,
    default: usize,
    engines: Vec<Engine>,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Waiting,
    Running,
    CacheUse,
    Adapters,
    CacheInfo,
    BlockTokens,
    Blocks,
    StartedAt,
    PromptTokens,
    FirstTokens,
    Finished(usize),
    Custom(usize),
}

struct Engine {
    config: EngineConfig,
    fields: Vec<Field>,
    specs: Vec<Spec>,
}

impl TryFrom<ExtractorParameters> for Extractor {
    type Error = String;

    fn try_from(parameters: ExtractorParameters) -> Result<Self, String> {
        let mut configs = engines::builtin();
        for config in parameters.engine_configs {
            if ["", "default"].contains(&config.name.as_str()) {
                return Err("needs a `name` other than `default` in each of `engineConfigs`".into());
            }
            configs.retain(|it| it.name != config.name);
            configs.push(config);
        }
        let default =
            Some(parameters.default_engine.as_str()).filter(|it| !it.is_empty()).unwrap_or("vllm");
        let names = configs.iter().map(|it| it.name.as_str());
        let default = names
            .clone()
            .position(|it| it == default)
            .ok_or_else(|| format!("has an {}", unknown("engine", default, names)))?;
        let engines = configs.into_iter().map(Engine::new).collect::<Result<_, _>>()?;
        Ok(Self { label: parameters.engine_label_key, default, engines })
    }
}

impl Extractor {
    pub fn attributes(&self) -> impl Iterator<Item = &str> {
        self.engines
            .iter()
            .flat_map(|it| &it.config.custom_metrics)
            .map(|it| it.attribute_key.0.as_str())
    }

    /// `ours` is our count on the pod when it was asked, and `last` the engine that read it before.
    /// Also says whether the page had everything that the engine should report.
    pub fn read(
        &self,
        page: &[u8],
        labels: &Labels,
        ours: u32,
        last: Option<usize>,
    ) -> Option<(Reading, bool)> {
        let label = [self.label.as_str()].into_iter().chain(LABELS).find_map(|key| labels.get(key));
        let named = self.engines.iter().position(|engine| Some(&engine.config.name) == label);
        let likely = named.into_iter().chain(last).chain([self.default]);
        likely.chain(0..self.engines.len()).find_map(|engine| {
            let (reading, is_complete) = self.engines.get(engine)?.read(page, ours.into())?;
            Some((Reading { engine, ..reading }, is_complete))
        })
    }

    pub fn engine_name(&self, reading: &Reading) -> &str {
        self.engines.get(reading.engine).map_or("", |engine| &engine.config.name)
    }
}

impl Engine {
    fn new(config: EngineConfig) -> Result<Self, String> {
        let prompt_tokens = engines::prompt_tokens(&config.name);
        let first_tokens = engines::first_tokens(&config.name);
        let fixed = [
            (Field::Waiting, config.queued_requests_spec.as_str()),
            (Field::Running, &config.running_requests_spec),
            (Field::CacheUse, &config.kv_usage_spec),
            (Field::Adapters, &config.lora_spec),
            (Field::CacheInfo, &config.cache_info_spec),
            (Field::BlockTokens, &config.cache_block_size_spec),
            (Field::Blocks, &config.cache_num_blocks_spec),
            (Field::StartedAt, "process_start_time_seconds"),
            (Field::PromptTokens, &prompt_tokens),
            (Field::FirstTokens, &first_tokens),
        ];
        let finished = engines::FINISHED
            .into_iter()
            .enumerate()
            .map(|(index, spec)| (Field::Finished(index), spec));
        let custom = config
            .custom_metrics
            .iter()
            .enumerate()
            .map(|(index, it)| (Field::Custom(index), it.metric_spec.0.as_str()));
        let given =
            fixed.into_iter().chain(finished).chain(custom).filter(|(_, spec)| !spec.is_empty());
        let (fields, specs) = given
            .map(|(field, spec)| Ok((field, spec.parse::<Spec>()?)))
            .collect::<Result<_, String>>()?;
        Ok(Self { config, fields, specs })
    }

    /// `None` if the page has none of this engine's load figures.
    fn read(&self, page: &[u8], ours: f64) -> Option<(Reading, bool)> {
        let found = scan(page, &self.specs);
        let samples = |field| {
            self.fields.iter().position(|it| *it == field).map_or(&[][..], |index| &found[index])
        };
        let value = |field, how| combine(samples(field), how);
        let is_load = |field: &&Field| {
            matches!(field, Field::Waiting | Field::Running | Field::CacheUse | Field::Custom(_))
        };
        let has_each =
            || self.fields.iter().filter(is_load).map(|field| !samples(*field).is_empty());
        has_each().find(|&has| has)?;

        let waiting = value(Field::Waiting, Combine::Sum).unwrap_or(0.0).max(0.0);
        // Without the engine's word, our requests that are not waiting are running.
        let running = value(Field::Running, Combine::Sum).unwrap_or(ours - waiting).max(0.0);
        let cache_use = value(Field::CacheUse, Combine::Mean).map(|it| it.clamp(0.0, 1.0));
        // vLLM repeats the total of all its ranks in each rank's series.
        let info = |name: &str, default, otherwise| {
            let label = samples(Field::CacheInfo)
                .first()
                .and_then(|it| it.label(if name.is_empty() { default } else { name }));
            label.and_then(|it| it.parse().ok()).or(otherwise).filter(|it: &f64| *it >= 1.0)
        };
        let block_tokens = info(
            &self.config.cache_block_size_label_name,
            "block_size",
            value(Field::BlockTokens, Combine::Max),
        );
        let blocks = info(
            &self.config.cache_num_blocks_label_name,
            "num_gpu_blocks",
            value(Field::Blocks, Combine::Sum),
        );
        let attributes = self.config.custom_metrics.iter().enumerate().filter_map(|(index, it)| {
            Some((Key::of(&it.attribute_key.0), value(Field::Custom(index), it.combine)?))
        });
        let [finished, total_seconds, queue_seconds, inference_seconds, output_tokens] =
            std::array::from_fn(|index| value(Field::Finished(index), Combine::Sum));
        let reading = Reading {
            load: Snapshot { waiting, running, cache_use, ours: ours.min(waiting + running) },
            block_tokens: block_tokens.map(|it| it as u32),
            cache_tokens: block_tokens.zip(blocks).map(|(size, count)| (size * count) as u64),
            adapters: adapters(samples(Field::Adapters)),
            attributes: attributes.collect(),
            totals: Totals {
                started_at: value(Field::StartedAt, Combine::Max),
                first_tokens: value(Field::FirstTokens, Combine::Sum),
                prompt_tokens: value(Field::PromptTokens, Combine::Sum),
                finished,
                total_seconds,
                queue_seconds,
                inference_seconds,
                output_tokens,
            },
            ..Reading::default()
        };
        Some((reading, has_each().all(|has| has)))
    }
}

fn combine(samples: &[Sample<'_>], how: Combine) -> Option<f64> {
    // SGLang's tensor and pipeline ranks each repeat the figures of their data-parallel rank.
    let (mut ranks, mut values) = (BTreeMap::new(), Vec::new());
    for sample in samples {
        if sample.label("tp_rank").is_some() {
            let rank = ranks.entry(sample.label("dp_rank")).or_insert(sample.value);
            *rank = rank.max(sample.value);
        } else {
            values.push(sample.value);
        }
    }
    values.extend(ranks.into_values());
    let (count, sum) = (values.len() as f64, values.iter().sum());
    values.into_iter().reduce(f64::max).map(|max| match how {
        Combine::Sum => sum,
        Combine::Mean => sum / count,
        Combine::Max => max,
    })
}

/// Each state that the engine has been in leaves a series, whose value is its time.
fn adapters(samples: &[Sample<'_>]) -> Adapters {
    let Some(latest) = samples.iter().max_by(|a, b| a.value.total_cmp(&b.value)) else {
        return Adapters::default();
    };
    let list = |label| {
        let names = latest.label(label).unwrap_or_default().split(',').map(str::trim);
        names
            .filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))
            .take(MAX_ADAPTERS)
            .map(String::from)
            .collect()
    };
    let limit = latest.label("max_lora").and_then(|it| it.parse().ok()).unwrap_or(0);
    Adapters {
        running: list("running_lora_adapters"),
        waiting: list("waiting_lora_adapters"),
        limit,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(parameters: &str, labels: &str, page: &str) -> Option<Reading> {
        let extractor =
            Extractor::try_from(serde_saphyr::from_str::<ExtractorParameters>(parameters).unwrap())
                .unwrap();
        let page = page.replace('\'', "\"").replace("; ", "\n");
        extractor
            .read(page.as_bytes(), &serde_saphyr::from_str(labels).unwrap(), 4, None)
            .map(|it| it.0)
    }

    #[test]
    fn each_engine_is_read_with_its_ranks_combined() {
        let whole = (Some(0.5), Some(1600));
        for (page, cache) in [
            (
                "vllm:num_requests_waiting{engine='0'} 1.0; vllm:num_requests_waiting{engine='1'} 2.0; vllm:num_requests_running 1; vllm:kv_cache_usage_perc{engine='0'} 0.25; vllm:kv_cache_usage_perc{engine='1'} 0.75; vllm:cache_config_info{block_size='16',engine='0',num_gpu_blocks='100'} 1; vllm:cache_config_info{block_size='16',engine='1',num_gpu_blocks='100'} 1",
                whole,
            ),
            (
                "sglang:num_queue_reqs{dp_rank='0',tp_rank='0'} 1; sglang:num_queue_reqs{dp_rank='0',tp_rank='1'} 1; sglang:num_queue_reqs{dp_rank='1',tp_rank='2'} 2; sglang:num_running_reqs{tp_rank='0'} 1; sglang:token_usage 0.5; sglang:cache_config_info{page_size='1',num_pages='1600'} 1",
                whole,
            ),
            (
                "trtllm_num_requests_waiting 3; trtllm_num_requests_running 1; trtllm_kv_cache_utilization 0.5; trtllm_kv_cache_tokens_per_block 32; trtllm_kv_cache_max_blocks 50",
                whole,
            ),
            (
                "nv_trt_llm_request_metrics{request_type='waiting'} 3; nv_trt_llm_request_metrics{request_type='scheduled'} 1; nv_trt_llm_request_metrics{request_type='max'} 99; nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type='fraction'} 0.5; nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type='tokens_per'} 64; nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type='max'} 25",
                whole,
            ),
            (
                "nv_inference_pending_request_count{model='a'} 1; nv_inference_pending_request_count{model='b'} 2; nv_inference_exec_count 9000",
                (None, None),
            ),
            ("llamacpp:requests_deferred 3; llamacpp:requests_processing 1", (None, None)),
        ] {
            let reading = read("{}", "{}", page).unwrap();
            assert_eq!(
                reading.load,
                Snapshot { waiting: 3.0, running: 1.0, cache_use: cache.0, ours: 4.0 },
                "{page}"
            );
            assert_eq!(reading.cache_tokens, cache.1, "{page}");
        }
        assert!(read("{}", "{}", "<html>; process_start_time_seconds 1").is_none());
    }

    #[test]
    fn the_label_or_the_default_chooses_among_engines_that_fit() {
        let custom = "engineConfigs: [{name: mine, queuedRequestsSpec: 'q{kind=a}', customMetrics: [{attributeKey: k, metricSpec: q, combine: sum}]}]";
        let page = "vllm:num_requests_waiting 1; q{kind='a'} 2; q{kind='b'} 5";
        let waiting =
            |parameters: &str, labels| read(parameters, labels, page).unwrap().load.waiting;
        assert_eq!(waiting(custom, "{}"), 1.0);
        assert_eq!(waiting(custom, "llm-d.ai/engine-type: mine"), 2.0);
        assert_eq!(waiting(&format!("{custom}\nengineLabelKey: e"), "e: mine"), 2.0);
        let reading = read(&format!("{custom}\ndefaultEngine: mine"), "{}", page).unwrap();
        assert_eq!(reading.attributes, [(Key::of("k"), 7.0)]);
    }

    #[test]
    fn the_latest_adapter_state_counts() {
        let state = |running, time| {
            format!(
                "vllm:lora_requests_info{{max_lora='4',running_lora_adapters='{running}',waiting_lora_adapters=''}} {time}; "
            )
        };
        let page = [
            state("old", 1),
            state("a, b", 3),
            state("older", 2),
            "vllm:num_requests_waiting 0".into(),
        ]
        .concat();
        assert_eq!(
            read("{}", "{}", &page).unwrap().adapters,
            Adapters { running: vec!["a".into(), "b".into()], waiting: vec![], limit: 4 }
        );
    }

    #[test]
    fn adapters_past_the_limit_are_left_out() {
        let names = "a,".repeat(MAX_ADAPTERS + 1);
        let page = format!(
            "vllm:num_requests_waiting 0; vllm:lora_requests_info{{running_lora_adapters='{names}'}} 1"
        );
        assert_eq!(read("{}", "{}", &page).unwrap().adapters.running.len(), MAX_ADAPTERS);
    }
}
