use std::cell::LazyCell;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::{Backlog, Endpoint, NEGLIGIBLE_TOKENS, SECONDS_PER_TOKEN, prefill_work};
use crate::schedule::{Context, DEFAULT_PREFIX, Need, Scorer, lowest_scores_one, score_each};

/// A pod's own pace is noisy, so it is used only past this multiple of the median.
const CLEARLY_SLOWER: f64 = 1.3;
/// The share of a prefill that counts again for stalling one running request. It grows with the
/// root of their number.
const STALL: f64 = 0.4;
/// The share that counts again for what it evicts, if the cache saves a second's work each second.
const EVICTION: f64 = 0.4;
/// Past this, savings come from popular prefixes, which are not what is evicted.
const MOST_SAVINGS: f64 = 2.0;
/// The work of one step of chunked prefill. Prompts that share a step all wait for its end.
const STEP_WORK: f64 = 0.45;
/// How many times the work in a shared step counts, and the wait from which sharing is certain.
const SHARED_STEP: f64 = 3.0;
const SURELY_SHARED: f64 = 0.3;
/// The cost of a pod that has lately done nothing but prefill, so that its requests are behind.
const STARVED_SECONDS: f64 = 1.4;
/// The cost of waiting for a request to end, however little of the cache is lacking.
const FULL_SECONDS: f64 = 0.85;
/// What each running request costs another in decoding.
const RIVAL_SECONDS: f64 = 0.015;
/// A prefix that this many running requests share is worth having on another pod too.
const POPULAR: u32 = 3;

/// The default. Scores 1 for the pod with the [lowest expected cost](routing.md) in seconds, and 0
/// for the highest. With no prompt or no metrics, that is the one with the fewest requests.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectedLatency {}

/// What it costs to have `needed` tokens of a cache in use: little at first, and more as it fills.
fn cache_pressure(needed: f64, size: Option<u64>) -> f64 {
    let size = size.map_or(f64::MAX, |it| it as f64);
    let overflow =
        if needed > size { FULL_SECONDS + SECONDS_PER_TOKEN * (needed - size) } else { 0.0 };
    SECONDS_PER_TOKEN * needed * (0.1 + 0.2 * needed / size) + overflow
}

/// What `work` costs the other requests of a pod: those queued, those running and those to come.
fn disturbance(backlog: &Backlog, work: f64, pace: f64, now: Duration) -> f64 {
    let sharing = (backlog.wait(pace, now) / SURELY_SHARED).min(1.0);
    SHARED_STEP * sharing * work.min(STEP_WORK)
        + STARVED_SECONDS * (pace * backlog.recent_work(now)).min(1.0)
        + EVICTION * work * (pace * backlog.recent_savings(now)).min(MOST_SAVINGS)
}

/// Each pod's cached tokens. A crowded pod gets no credit for a popular prefix alone, or one system
/// prompt would draw every request to it.
fn credited_tokens(context: &Context<'_>, candidates: &[&Endpoint]) -> Vec<u64> {
    let total: f64 = candidates.iter().map(|it| f64::from(it.occupancy())).sum();
    let mean = (total + 1.0) / candidates.len() as f64;
    let is_crowded =
        |pod: &Endpoint| f64::from(pod.occupancy()) + 1.0 > (1.4 * mean).max(mean + 3.0);
    let (cached, popular) = (
        context.cached_tokens(),
        LazyCell::new(|| context.shared_matches(DEFAULT_PREFIX, POPULAR)),
    );
    let credit = |pod: &&Endpoint| match cached(pod) {
        tokens @ 1.. if is_crowded(pod) && tokens < popular.tokens(pod) + NEGLIGIBLE_TOKENS => 0,
        tokens => tokens,
    };
    candidates.iter().map(credit).collect()
}

impl Scorer for ExpectedLatency {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let (length, now) = (context.request.prompt.tokens, context.request.now);
        if length == 0 || !candidates.iter().any(|it| it.is_measured()) {
            context.measure("requests in flight", candidates, scores, |it| it.occupancy().into());
            return lowest_scores_one(scores);
        }
        score_each(candidates, scores, |it| it.backlog().pace());
        let typical = *scores.select_nth_unstable_by((candidates.len() - 1) / 2, f64::total_cmp).1;
        // What is cached matters only to a prompt of some length.
        let is_short = length < NEGLIGIBLE_TOKENS;
        let cache: Vec<_> = match is_short {
            true => vec![(0, 0); candidates.len()],
            false => credited_tokens(context, candidates)
                .into_iter()
                .zip(context.cache_needed(candidates))
                .collect(),
        };
        let most_cached = cache.iter().map(|(cached, _)| *cached).max().unwrap_or(0);
        for ((score, pod), (cached, needed)) in scores.iter_mut().zip(candidates).zip(cache) {
            let (backlog, rivals) = (pod.backlog(), f64::from(pod.occupancy()));
            let pace =
                Some(backlog.pace()).filter(|it| *it > CLEARLY_SLOWER * typical).unwrap_or(typical);
            let work = prefill_work(cached, length);
            let own = work * (1.0 + STALL * rivals.sqrt())
                + if is_short { 0.0 } else { disturbance(&backlog, work, pace, now) };
            let crowding =
                RIVAL_SECONDS * rivals + cache_pressure(needed as f64, pod.cache_tokens());
            let held = context.held_work(pod).unwrap_or(0.0);
            *score = backlog.wait(pace, now)
                + pace * (held + own + crowding)
                + typical * prefill_work(cached, most_cached);
        }
        context.show_input("expected cost in seconds", scores);
        lowest_scores_one(scores);
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![Need::Prefix(None)]
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::pool::fixtures::{counts, leases, measured, pool};
    use crate::schedule::Request;
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn the_cost_adds_the_wait_the_prefill_and_the_cache_forgone() {
        let pool = measured(&[(0.0, 0.0, 0.0); 3]);
        let (scheduler, history) = (scheduler(&pool, ""), "a".repeat(100));
        drop(scheduler.send_to(1, &history));
        let _prefilling = scheduler.send_to(2, &"b".repeat(100));
        // 6,400 tokens are 0.380 s of work, and 0.034 s of cache pressure. The warm pod adds 0.067
        // for its recent work, and the idle one costs 0.794. The busy one adds its wait, a shared
        // step, a stall, a rival, its recent work and its own cache.
        let prompt = scheduler.prompt(&history);
        let at = |seconds| {
            scheduler.scores(Request {
                prompt: &prompt,
                now: Duration::from_secs(seconds),
                ..Default::default()
            })
        };
        assert_eq!([at(0), at(1)], [[1.0, 0.0, 0.721], [1.0, 0.0, 0.271]]);
    }

    #[test]
    fn a_cold_prompt_avoids_the_pod_whose_cache_is_being_reused() {
        let pool = measured(&[(0.0, 0.0, 0.0); 2]);
        let scheduler = scheduler(&pool, "");
        for (port, letter) in [(1, "a"), (1, "a"), (2, "b")] {
            drop(scheduler.send_to(port, &letter.repeat(100)));
        }
        assert_eq!(scheduler.scores_for(&"c".repeat(100)), [0.0, 1.0]);
    }

    #[test]
    fn with_no_metrics_or_a_short_prompt_it_is_least_in_flight() {
        for (pool, blocks, middle) in [
            (pool(3), "a".repeat(100), 0.75),
            (measured(&[(0.0, 0.0, 0.0); 3]), "abc".into(), 0.72),
        ] {
            let scheduler = scheduler(&pool, "");
            let _running =
                (scheduler.send_to(1, &blocks), leases(&pool, 1, "m", 3), leases(&pool, 2, "m", 1));
            assert_eq!(scheduler.scores_for(&blocks), [0.0, middle, 1.0]);
        }
    }

    #[test]
    fn a_popular_prefix_spreads_however_long_it_is() {
        for (pods, blocks) in [(4, 20), (4, 2000), (8, 400), (32, 400)] {
            let pool = measured(&vec![(0.0, 0.0, 0.0); pods]);
            let scheduler = scheduler(&pool, "");
            let send = |second| {
                let prompt = scheduler.prompt(&"a".repeat(blocks));
                scheduler.try_pick(Request {
                    prompt: &prompt,
                    now: Duration::from_secs(second),
                    ..Default::default()
                })
            };
            let _running: Vec<_> = (0..200).map(send).collect();
            assert!(
                counts(&pool).iter().all(|it| *it as usize * pods <= 300),
                "{:?}",
                counts(&pool)
            );
        }
    }
}
