//! Fuzzes the reading of metrics, up to the scores that come of it.

use std::sync::LazyLock;

use super::text::scan;
use super::{Extractor, ExtractorParameters};
use crate::fuzz::{Target, texts};
use crate::pool::Labels;
use crate::pool::fixtures::{endpoint, pool};
use crate::prefix::Tokens;
use crate::schedule::fixtures::scheduler;
use crate::schedule::{Request, Scheduler};

pub(crate) const METRICS: Target = Target {
    run: metrics,
    seeds: || {
        texts(&[
            "# HELP a\nvllm:num_requests_waiting{a=\"}\\\"\",} 1e3 17\nvllm:num_requests_running 2\nvllm:kv_cache_usage_perc 0.5\nvllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"9\"} 1\nvllm:lora_requests_info{max_lora=\"4\",running_lora_adapters=\"a,b\"} 1\n",
            "sglang:num_queue_reqs{dp_rank=\"0\",tp_rank=\"0\"} 1\r\nsglang:token_usage 1\nprocess_start_time_seconds 1",
            "vllm:num_requests_running 1e308\nvllm:num_requests_running 1e308\nvllm:num_requests_waiting 0",
            "a{b=\"c\"} 1\na 2\n",
        ])
    },
};

fn metrics(page: &[u8]) {
    static EXTRACTOR: LazyLock<Extractor> =
        LazyLock::new(|| ExtractorParameters::default().try_into().unwrap());
    let specs = ["a".parse().unwrap(), "vllm:num_requests_waiting".parse().unwrap()];
    for index in 0..specs.len() {
        let values = |text| scan(text, &specs).swap_remove(index).into_iter().map(|it| it.value);
        // No line, however broken, changes how the next is read.
        assert!(values(page).eq(page.split(|&byte| byte == b'\n').flat_map(values)));
    }
    let Some((reading, _)) = EXTRACTOR.read(page, &Labels::new(), 2, None) else { return };
    for inflight in [0, 9] {
        let load = reading.load.corrected(inflight);
        assert!(
            [load.waiting, load.running].iter().all(|it| (0.0..f64::MAX).contains(it)),
            "{load:?}"
        );
        assert!((0.0..=1.0).contains(&load.cache_use), "{load:?}");
    }
    SCHEDULER.with(|scheduler| {
        let pod = endpoint(&scheduler.pool, 1);
        pod.count_unseen(&reading);
        pod.record(reading);
        let (mut tokens, request) = (Tokens::keeping(999), Request::default());
        tokens.push_ids(0..200);
        let prompt = &scheduler.prepare(&request, &tokens, b"");
        assert!(
            [1, 2].contains(&scheduler.try_pick(Request { prompt, ..request }).unwrap().port())
        );
    });
}

thread_local! {
    static SCHEDULER: Scheduler = scheduler(
        &pool(2),
        "{type: expected-latency-scorer}, {type: queue-scorer}, {type: lora-affinity-scorer}, \
         {type: active-request-scorer}, {type: token-load-scorer}, {type: prefix-cache-scorer}",
    );
}
