//! The prompts that a pod has yet to compute, and how fast it gets through them.
//!
//! Work is in seconds on a reference pod. The engine takes prompts in order, so each first token
//! that its counter shows ends the oldest one here, and no response needs to be seen.

use std::collections::VecDeque;
use std::time::Duration;

use super::recent::Recent;

/// Fitted to llm-d's 15,928 tokens a second for Qwen3-32B on two H100s.
pub const SECONDS_PER_TOKEN: f64 = 53e-6;
/// Attention makes a token dearer by this for each one before it.
const SECONDS_PER_PAIR: f64 = 2e-9;
/// Fewer tokens than this ride along in a step that would have run anyway.
pub const NEGLIGIBLE_TOKENS: u64 = 512;
/// The work over which the pace is averaged, and how much the reference pace counts for.
const MEMORY: f64 = 60.0;
const PRIOR: f64 = 5.0;

/// The work of computing a prompt from token `from` up to token `to`.
pub fn prefill_work(from: u64, to: u64) -> f64 {
    to.saturating_sub(from) as f64
        * (SECONDS_PER_TOKEN + (from + to) as f64 / 2.0 * SECONDS_PER_PAIR)
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// Oldest first, by id.
    prompts: VecDeque<(u64, f64)>,
    work: f64,
    last_id: u64,
    /// When the oldest began to be computed.
    since: Duration,
    has_counter: bool,
    /// Prompts that have left since the last scrape and the one before, which the counter may still show.
    left_early: [u32; 2],
    time_taken: f64,
    work_done: f64,
    sent: Recent<8>,
    saved: Recent<30>,
}

impl Backlog {
    /// Seconds for each second of work.
    pub fn pace(&self) -> f64 {
        (self.time_taken + PRIOR) / (self.work_done + PRIOR)
    }

    /// How long a new prompt would wait. With a counter, one that is overdue is known to remain.
    pub fn wait(&self, pace: f64, now: Duration) -> f64 {
        let (total, elapsed) = (pace * self.work, now.saturating_sub(self.since).as_secs_f64());
        (total - elapsed).max(if self.has_counter { 0.1 * total } else { 0.0 })
    }

    /// The work that it has lately been sent each second.
    pub fn recent_work(&self, now: Duration) -> f64 {
        self.sent.rate(now)
    }

    /// The work that its cache has lately spared it each second.
    pub fn recent_savings(&self, now: Duration) -> f64 {
        self.saved.rate(now)
    }

    pub fn note_saved(&mut self, work: f64, now: Duration) {
        self.saved.add(work, now);
    }

    pub(super) fn push(&mut self, work: f64, now: Duration) -> u64 {
        while let Some(&(_, oldest)) = self.prompts.front().filter(|_| !self.has_counter)
            && let end = self.since + Duration::from_secs_f64(oldest * self.pace())
            && end <= now
        {
            self.take(0);
            self.since = end;
        }
        if self.prompts.is_empty() {
            self.since = now;
        }
        (self.last_id, self.work) = (self.last_id + 1, self.work + work);
        self.prompts.push_back((self.last_id, work));
        self.sent.add(work, now);
        self.last_id
    }

    /// Its request has had a first token at `computed_at`, or else has ended.
    pub(super) fn remove(&mut self, id: u64, computed_at: Option<Duration>) {
        if let Ok(index) = self.prompts.binary_search_by_key(&id, |it| it.0) {
            let work = self.take(index);
            self.left_early[0] = self.left_early[0].saturating_add(1);
            computed_at.into_iter().for_each(|now| self.learn(work, now));
        }
    }

    /// Takes how many first tokens the engine has counted since its last scrape, if it counts them.
    pub(super) fn scraped(&mut self, first_tokens: Option<f64>, now: Duration) {
        self.has_counter = first_tokens.is_some();
        let [recent, older] = self.left_early;
        let counted = (first_tokens.unwrap_or(0.0) as u32).saturating_sub(older);
        self.left_early = [0, recent.saturating_sub(counted)];
        let done = (counted.saturating_sub(recent) as usize).min(self.prompts.len());
        if done > 0 {
            let work = (0..done).map(|_| self.take(0)).sum();
            self.learn(work, now);
        }
    }

    fn take(&mut self, index: usize) -> f64 {
        let work = self.prompts.remove(index).map_or(0.0, |it| it.1);
        self.work = if self.prompts.is_empty() { 0.0 } else { (self.work - work).max(0.0) };
        work
    }

    fn learn(&mut self, work: f64, now: Duration) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.since, now)).as_secs_f64();
        if work > 0.0 {
            let kept = (-work / MEMORY).exp();
            // A long wait for cache space is not slowness.
            self.time_taken = self.time_taken * kept + elapsed.min(3.0 * work + 1.0);
            self.work_done = self.work_done * kept + work;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: fn(u64) -> Duration = Duration::from_secs;

    #[test]
    fn work_grows_with_the_context() {
        assert_eq!(
            [(0, 10_000), (90_000, 100_000), (9, 3)]
                .map(|(from, to)| (prefill_work(from, to) * 1e3).round()),
            [630.0, 2430.0, 0.0]
        );
    }

    #[test]
    fn without_a_counter_it_drains_by_the_clock() {
        let mut backlog = Backlog::default();
        backlog.push(2.0, AT(10));
        backlog.push(3.0, AT(11));
        assert_eq!([11, 14, 20].map(|at| backlog.wait(1.0, AT(at))), [4.0, 1.0, 0.0]);
        backlog.push(1.0, AT(20));
        assert_eq!(backlog.wait(1.0, AT(20)), 1.0);
    }

    #[test]
    fn the_counter_ends_each_prompt_once_and_teaches_the_pace() {
        let mut backlog = Backlog::default();
        backlog.scraped(Some(0.0), AT(0));
        let [first, ..] = [5.0; 3].map(|work| backlog.push(work, AT(0)));
        backlog.remove(first, Some(AT(10)));
        assert_eq!(backlog.pace(), 1.5);
        backlog.scraped(Some(1.0), AT(10));
        assert_eq!([10, 99].map(|at| backlog.wait(1.0, AT(at))), [10.0, 1.0]);
        backlog.scraped(Some(1.0), AT(20));
        assert_eq!((backlog.wait(1.0, AT(20)), (backlog.pace() * 100.0).round()), (5.0, 166.0));
    }
}
