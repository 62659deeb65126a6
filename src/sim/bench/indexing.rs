//! Measures how fast the exact index takes engines' events, and what memory it needs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Report, Target, time};
use crate::cache_events::{Follower, Outcome};
use crate::config::Config;
use crate::plugins::builtin;
use crate::pool::{EndpointSpec, Pool};
use crate::prefix::Tokens;
use crate::schedule::{Request, Scheduler};
use crate::sim::process::{loopback, resident_memory};
use crate::sim::table;
use crate::yaml::Source;

const PODS: u16 = 100;
const BLOCK_TOKENS: usize = 16;
const PROMPT_BLOCKS: u64 = 250;
/// Each pod then holds 320,000 tokens.
const PROMPTS_HELD: u64 = 80;
const BUDGET_MIB: f64 = 512.0;
const CONFIG: &str = "
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins: [{type: precise-prefix-cache-producer, parameters: {kvEventsConfig: {zmqEndpoint: 'tcp://127.0.0.1:1'}}}]";

fn tokens(prompt: u64) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(prompt);
    (0..PROMPT_BLOCKS as usize * BLOCK_TOKENS).map(|_| random.u32(..150_000)).collect()
}

/// Stores a prompt, and evicts the oldest one block by block, as vLLM does.
fn batch(prompt: u64) -> anyhow::Result<Vec<u8>> {
    let hashes = |prompt| {
        (0..PROMPT_BLOCKS)
            .map(move |it| fastrand::Rng::with_seed(prompt * PROMPT_BLOCKS + it).u64(..))
    };
    let evicted = prompt.checked_sub(PROMPTS_HELD).into_iter().flat_map(hashes).rev();
    let removals = evicted.map(
        |it| json!({"type": "BlockRemoved", "block_hashes": [it], "medium": "GPU", "group_idx": 0}),
    );
    let store = json!({
        "type": "BlockStored", "block_hashes": hashes(prompt).collect::<Vec<_>>(), "parent_block_hash": null,
        "token_ids": tokens(prompt), "block_size": BLOCK_TOKENS, "lora_id": null, "medium": "GPU", "lora_name": null,
        "extra_keys": vec![(); PROMPT_BLOCKS as usize], "group_idx": 0, "kv_cache_spec_kind": "full_attention",
    });
    Ok(rmp_serde::to_vec(&json!([1.5, removals.chain([store]).collect::<Vec<_>>(), 0]))?)
}

pub(super) fn run(report: &mut Report) -> anyhow::Result<()> {
    let name = "cache events of 100 pods";
    if !report.wants(name) {
        return Ok(());
    }
    let (config, pool) =
        (Config::load(&Source::new(name, CONFIG), &builtin())?, Arc::new(Pool::default()));
    pool.replace((1..=PODS).map(loopback).map(EndpointSpec::at).collect());
    let (subscription, members) =
        (config.subscriptions.first().context("no subscription")?, pool.members());
    let count = |_: Outcome| {};
    let mut followers: Vec<_> =
        members.endpoints().iter().map(|it| Follower::new(subscription, it.id(), &count)).collect();
    let (before, mut busy, rounds) = (resident_memory()?, Duration::ZERO, 5 * PROMPTS_HELD);
    for number in 0..rounds {
        let (payload, start) = (batch(number)?, Instant::now());
        followers.iter_mut().for_each(|it| it.take(number, &payload));
        busy += start.elapsed();
    }
    let mib = resident_memory()?.saturating_sub(before) as f64 / f64::from(1 << 20);
    let held = subscription.exact.size() as u64;
    ensure!(
        held == u64::from(PODS) * PROMPTS_HELD * PROMPT_BLOCKS,
        "{name}: it holds {held} blocks"
    );
    let rate = (rounds * PROMPT_BLOCKS * u64::from(PODS)) as f64 / busy.as_secs_f64() / 1e6;

    let (scheduler, mut prompt) =
        (Scheduler { pool: pool.clone(), plan: config.plan.clone() }, Tokens::keeping(usize::MAX));
    prompt.push_ids(tokens(rounds - 1));
    prompt.are_real = true;
    let look_up = time(|| (), |()| scheduler.prepare(&Request::default(), &prompt, b""));

    let mut table = table(&[
        "Exact index",
        "Million blocks a second",
        "Target",
        "Blocks",
        "MiB",
        "Target",
        "Look-up, µs",
    ]);
    table.add_row([
        name.into(),
        format!("{rate:.2}"),
        report.judge(name, rate, Some(Target::AtLeast(1.0))),
        held.to_string(),
        format!("{mib:.0}"),
        report.judge(name, mib, Some(Target::AtMost(BUDGET_MIB))),
        format!("{:.0}", look_up.as_secs_f64() * 1e6),
    ]);
    report.tables.push(table);
    Ok(())
}
