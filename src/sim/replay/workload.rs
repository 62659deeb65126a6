//! Requests to replay: read from a trace or generated, and laid out at any rate.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::traces;
use crate::sim::batching::BLOCK_TOKENS;

/// A workload is sized for this many pods, and repeated with other prompts for more.
const PODS_A_COPY: usize = 8;
const MAX_WINDOW_SECONDS: f64 = 365.0 * 86_400.0;
/// Bounds the warm-up at a rate that no pods could serve.
const MAX_EARLIER_LAPS: f64 = 8.0;

pub(super) struct Turn {
    /// After its session's start.
    pub(super) delay: Duration,
    pub(super) input: u64,
    pub(super) output: u64,
    /// One for each block of the input, which stands for all up to its end.
    pub(super) blocks: Vec<u64>,
}

pub(super) struct Session {
    /// As a fraction of the whole. `None` for a random time.
    pub(super) start: Option<f64>,
    pub(super) turns: Vec<Arc<Turn>>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Part {
    Whole,
    First,
    Second,
}

impl Part {
    pub(super) fn of(self, length: usize) -> Range<usize> {
        match self {
            Self::Whole => 0..length,
            Self::First => 0..length / 2,
            Self::Second => length / 2..length,
        }
    }
}

pub(super) struct Workload {
    pub(super) name: String,
    sessions: Vec<Session>,
}

pub(super) struct Call {
    pub(super) at: Duration,
    pub(super) turn: Arc<Turn>,
    /// The others only warm the pods up.
    pub(super) is_measured: bool,
    salt: u64,
}

impl Call {
    pub(super) fn blocks(&self) -> impl Iterator<Item = u64> {
        self.turn.blocks.iter().map(|block| block ^ self.salt)
    }

    /// Its prompt, with `block_bytes` for each block.
    pub(super) fn text(&self, block_bytes: usize) -> String {
        let mut text = String::with_capacity(self.turn.blocks.len() * block_bytes);
        for block in self.blocks() {
            let (start, end) = (text.len(), text.len() + block_bytes);
            text += &format!("{block:016x}");
            while text.len() < end {
                text.extend_from_within(start..text.len().min(start + end - text.len()));
            }
        }
        text.truncate((self.turn.input as usize * block_bytes).div_ceil(BLOCK_TOKENS as usize));
        text
    }
}

/// Makes each id stand for its whole prefix, and fills up with new ones to cover `input`.
pub(super) fn chain(
    ids: impl Iterator<Item = u64>,
    seed: u64,
    input: u64,
    random: &mut Rng,
) -> Vec<u64> {
    let link = |last: &mut u64, id: u64| {
        *last = xxh3_64_with_seed(&id.to_le_bytes(), *last);
        Some(*last)
    };
    let ids = ids.chain(std::iter::repeat_with(|| random.u64(..)));
    ids.take(input.div_ceil(BLOCK_TOKENS) as usize).scan(seed, link).collect()
}

/// 150 prefixes of 6,144 tokens, with Zipf's popularity.
fn hot(random: &mut Rng) -> Session {
    let mut draw = random.f64() * (1..=150).map(|rank| 1.0 / f64::from(rank)).sum::<f64>();
    let prefix = (1..150)
        .find(|&rank| {
            draw -= 1.0 / f64::from(rank);
            draw < 0.0
        })
        .unwrap_or(150);
    let (input, output) = (6144 + random.u64(200..1800), random.u64(100..700));
    let blocks = chain(0..12, prefix as u64, input, random);
    Session {
        start: None,
        turns: vec![Turn { delay: Duration::ZERO, input, output, blocks }.into()],
    }
}

/// A conversation that grows from one of 8 system prompts.
fn chat(random: &mut Rng) -> Session {
    let (system, own) = (random.u64(..8), random.u64(..u64::MAX / 2));
    let (mut delay, mut input) = (Duration::ZERO, 2048);
    let turns = random.usize(2..12);
    let turn = |_| {
        (delay, input) =
            (delay + Duration::from_secs(random.u64(10..40)), input + random.u64(500..6000));
        let ids = (0..4).chain(own..).take((input / BLOCK_TOKENS) as usize);
        Turn {
            delay,
            input,
            output: random.u64(50..600),
            blocks: chain(ids, system, input, random),
        }
        .into()
    };
    Session { start: None, turns: (0..turns).map(turn).collect() }
}

impl Workload {
    /// `source` is `hot`, `chat` or a trace's path.
    pub(super) fn load(source: &str, part: Part) -> anyhow::Result<Self> {
        let (path, mut random) = (Path::new(source), Rng::with_seed(1));
        let mut generate = |make: fn(&mut Rng) -> Session, count| {
            let mut sessions: Vec<_> = (0..count).map(|_| make(&mut random)).collect();
            sessions.drain(part.of(count)).collect()
        };
        let sessions: Vec<Session> = match source {
            "hot" => generate(hot, 8000),
            "chat" => generate(chat, 1200),
            _ => traces::read(path, part)
                .with_context(|| format!("cannot read the trace {source}"))?,
        };
        ensure!(sessions.iter().any(|it| !it.turns.is_empty()), "{source} has no requests");
        Ok(Self { name: path.file_stem().unwrap_or_default().to_string_lossy().into(), sessions })
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.sessions.iter().flat_map(|it| &it.turns).map(Arc::as_ref)
    }

    /// Starts sessions at `rate` requests a second. The gaps within each stay as they are.
    ///
    /// Sessions take long to build up their load, so earlier laps of the workload, with other
    /// prompts, lead up to the window that is measured. Each turn falls in that window once.
    pub(super) fn calls(&self, pods: usize, rate: f64, seed: u64) -> anyhow::Result<Vec<Call>> {
        let (copies, mut random) = (pods.div_ceil(PODS_A_COPY), Rng::with_seed(seed));
        let window = (copies * self.turns().count()) as f64 / rate;
        ensure!(window <= MAX_WINDOW_SECONDS, "at that rate, {} would take over a year", self.name);
        let longest = self.turns().map(|it| it.delay).max().unwrap_or_default().as_secs_f64();
        let warm_up = longest.min(MAX_EARLIER_LAPS * window);
        let mut calls = Vec::new();
        for copy in 0..copies {
            let salt = random.u64(..);
            for Session { start, turns } in &self.sessions {
                let start = start
                    .map_or_else(|| random.f64(), |it| (it + copy as f64 / copies as f64) % 1.0);
                let starts = (0..).map(|lap| (lap, warm_up + window * (start - lap as f64)));
                for (lap, start) in starts.take_while(|(_, start)| *start >= 0.0) {
                    let call = |turn: &Arc<Turn>| {
                        let at = start + turn.delay.as_secs_f64();
                        (at < warm_up + window).then(|| Call {
                            at: Duration::from_secs_f64(at),
                            turn: turn.clone(),
                            is_measured: at >= warm_up,
                            salt: salt.wrapping_add(lap),
                        })
                    };
                    calls.extend(turns.iter().filter_map(call));
                }
            }
        }
        calls.sort_by_key(|it| it.at);
        Ok(calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_measured_load_is_the_rate_from_start_to_end() {
        let workload = Workload::load("chat", Part::First).unwrap();
        // At the higher rate, the window is shorter than a conversation.
        for rate in [4.0, 40.0] {
            let mut calls = workload.calls(8, rate, 1).unwrap();
            calls.retain(|it| it.is_measured);
            assert_eq!(calls.len(), workload.turns().count());
            for third in calls.chunks_exact(calls.len() / 3) {
                let seconds = (third[third.len() - 1].at - third[0].at).as_secs_f64();
                let share = third.len() as f64 / seconds / rate;
                assert!((0.85..1.15).contains(&share), "{share} of {rate}");
            }
        }
    }

    #[test]
    fn an_absurd_rate_is_refused_or_bounded() {
        let workload = Workload::load("chat", Part::First).unwrap();
        assert!(workload.calls(8, 1e-300, 1).is_err());
        assert!(workload.calls(8, 1e12, 1).unwrap().len() < 10 * workload.turns().count());
    }
}
