//! Reads Mooncake's and WEKA's traces.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;
use serde::Deserialize;

use super::workload::{Part, Session, Turn, chain};
use crate::sim::batching::BLOCK_TOKENS;

const MAX_TOKENS: u64 = 2_000_000;
// What is taken of a WEKA conversation.
const MAX_TURNS: usize = 40;
const MAX_INPUT: u64 = 128_000;
const MAX_OUTPUT: u64 = 8000;
const MAX_GAP_SECONDS: f64 = 120.0;
/// There are few conversations, so each is used this often, with other text.
const REPEATS: u64 = 4;

#[derive(Deserialize)]
struct MooncakeLine {
    timestamp: f64,
    input_length: u64,
    output_length: u64,
    hash_ids: Vec<u64>,
}

#[derive(Deserialize)]
struct Conversation {
    requests: Vec<WekaEntry>,
}

/// A nested group has no `in`.
#[derive(Deserialize)]
struct WekaEntry {
    t: f64,
    r#in: Option<u64>,
    #[serde(default)]
    out: u64,
    #[serde(default)]
    hash_ids: Vec<u64>,
}

/// A folder holds WEKA's conversations, and a file Mooncake's lines.
pub(super) fn read(path: &Path, part: Part) -> anyhow::Result<Vec<Session>> {
    if path.is_dir() { weka(path, part) } else { mooncake(path, part) }
}

fn text(path: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(path)
        .context("expected JSON lines, or a folder of unpacked .json files")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn mooncake(path: &Path, part: Part) -> anyhow::Result<Vec<Session>> {
    let lines = serde_json::Deserializer::from_reader(std::io::Cursor::new(text(path)?));
    let mut lines = lines.into_iter().collect::<Result<Vec<MooncakeLine>, _>>()?;
    ensure!(
        lines.iter().all(|it| it.input_length.max(it.output_length) <= MAX_TOKENS),
        "a request has over {MAX_TOKENS} tokens"
    );
    lines.sort_by(|a, b| a.timestamp.total_cmp(&b.timestamp));
    let (lines, mut random) = (&lines[part.of(lines.len())], Rng::with_seed(1));
    let groups: Vec<_> = lines.chunk_by(|a, b| a.timestamp == b.timestamp).collect();
    let (Some(first), Some(last)) = (lines.first(), lines.last()) else { return Ok(Vec::new()) };
    let end = last.timestamp + ((last.timestamp - first.timestamp) / groups.len() as f64).max(1.0);
    let mut sessions = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        // Timestamps are coarse, so those that share one are spread over the time to the next.
        let (from, to) =
            (group[0].timestamp, groups.get(index + 1).map_or(end, |it| it[0].timestamp));
        let mut offsets: Vec<_> =
            group.iter().map(|_| if group.len() > 1 { random.f64() } else { 0.0 }).collect();
        offsets.sort_by(f64::total_cmp);
        for (line, offset) in group.iter().zip(offsets) {
            let (input, output) = (line.input_length, line.output_length);
            let blocks = chain(line.hash_ids.iter().copied(), 0, input, &mut random);
            let start = (from + (to - from) * offset - first.timestamp) / (end - first.timestamp);
            ensure!(start.is_finite(), "a timestamp is out of range");
            let turn = Turn { delay: Duration::ZERO, input, output, blocks };
            sessions.push(Session { start: Some(start), turns: vec![turn.into()] });
        }
    }
    Ok(sessions)
}

fn weka(folder: &Path, part: Part) -> anyhow::Result<Vec<Session>> {
    let mut paths =
        fs::read_dir(folder)?.map(|it| Ok(it?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|it| it.extension().is_some_and(|it| it == "json"));
    paths.sort();
    let (mut sessions, mut random) = (Vec::new(), Rng::with_seed(1));
    for path in &paths[part.of(paths.len())] {
        let conversation: Conversation =
            serde_json::from_str(&text(path)?).with_context(|| path.display().to_string())?;
        for _ in 0..REPEATS {
            let (seed, mut delay, mut last) = (random.u64(..), Duration::ZERO, None);
            let entries = conversation.requests.iter().filter_map(|it| Some((it, it.r#in?)));
            let turn = |(entry, input): (&WekaEntry, u64)| {
                let gap = entry.t - last.replace(entry.t).unwrap_or(entry.t);
                delay += Duration::from_secs_f64(gap.clamp(0.0, MAX_GAP_SECONDS));
                // Its blocks have 64 tokens, and each id stands for its whole prefix.
                let step = BLOCK_TOKENS as usize / 64;
                let ids = entry.hash_ids.iter().copied().skip(step - 1).step_by(step);
                Arc::new(Turn {
                    delay,
                    input,
                    output: entry.out.min(MAX_OUTPUT),
                    blocks: chain(ids, seed, input, &mut random),
                })
            };
            let turns = entries
                .take(MAX_TURNS)
                .take_while(|(_, input)| *input <= MAX_INPUT)
                .map(turn)
                .collect();
            sessions.push(Session { start: None, turns });
        }
    }
    Ok(sessions)
}
