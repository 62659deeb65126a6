//! A record in words and figures, for the admin API, `podpick explain` and spans.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::round::Pod;
use super::{Record, Round};

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    /// Its `x-request-id`; empty if it had none.
    pub(crate) id: String,
    pub(crate) outcome: String,
    pub(crate) summary: String,
    pub(crate) failed: bool,
    pub(crate) status: Option<u16>,
    /// The code of our own refusal.
    pub(crate) refusal: Option<String>,
    pub(crate) pod: Option<Pod>,
    pub(crate) path: String,
    pub(crate) model: String,
    pub(crate) tenant: String,
    pub(crate) priority: i32,
    pub(crate) prompt_tokens: u64,
    pub(crate) config: Option<String>,
    pub(crate) seconds: Seconds,
    /// The destination's, and then those of any other stages.
    pub(crate) rounds: Vec<Round>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Seconds {
    pub(crate) ago: f64,
    pub(crate) queued: Option<f64>,
    pub(crate) picking: Option<f64>,
    /// These two are from its arrival.
    pub(crate) to_headers: Option<f64>,
    pub(crate) to_end: Option<f64>,
}

impl Explanation {
    pub(super) fn of(record: &Record) -> Self {
        let Record { texts, attempt, arrived, .. } = record;
        let (rounds, pod) =
            (Round::all_in(&attempt.notes), record.pod.map(|(_, it)| Pod::new(it, texts)));
        let (outcome, mut summary) = outcome(record);
        if let Some(pod) = &pod {
            match rounds.first().and_then(|it| it.leaders.first()) {
                Some(winner) if winner.pod.address == pod.address => {}
                Some(winner) => {
                    summary += &format!("; Envoy passed over the pick, {}", winner.pod.name)
                }
                None => summary += "; Envoy chose it without asking",
            }
        }
        let since_arrival = |at: Instant| (at - *arrived).as_secs_f64();
        Self {
            id: record.id().into(),
            outcome: outcome.into(),
            summary,
            failed: record.has_failed(),
            status: record.status,
            refusal: record.refusal.map(|(code, _)| code.into()),
            pod,
            path: texts[record.path].into(),
            model: texts[record.model].into(),
            tenant: texts[record.tenant].into(),
            priority: record.priority,
            prompt_tokens: attempt.prompt_tokens,
            config: attempt.config.map(|it| it.to_string()),
            seconds: Seconds {
                ago: since_arrival(Instant::now()),
                queued: attempt.queued.map(|it| it.as_secs_f64()),
                picking: Some(attempt.picking.as_secs_f64()).filter(|it| *it > 0.0),
                to_headers: record.answered.map(since_arrival),
                to_end: record.ended.map(since_arrival),
            },
            rounds,
        }
    }

    pub(crate) fn of_rehearsal(record: &Record) -> Self {
        let plain = Self::of(record);
        let (outcome, summary) = match (&plain.refusal, &plain.pod) {
            (Some(_), _) => ("would-refuse", format!("would be {}", plain.summary)),
            (None, Some(pod)) => ("would-route", format!("would go to {}", pod.name)),
            (None, None) => ("would-wait", "would wait in the queue".into()),
        };
        Self { outcome: outcome.into(), summary, ..plain }
    }
}

/// In a word, and in a sentence.
fn outcome(record @ Record { texts, .. }: &Record) -> (&'static str, String) {
    let pod = record.pod.map(|(_, pod)| &texts[pod.name]);
    let verdict = if record.has_failed() { "failed" } else { "answered" };
    match (pod, record.status, record.ended) {
        _ if let Some(((code, message), status)) = record.refusal.zip(record.status) => {
            ("refused", format!("refused with {status} {code}: {}", &texts[message]))
        }
        (None, Some(status), _) => {
            (verdict, format!("Envoy answered with {status} before it had sent the whole request"))
        }
        (None, None, None) => ("waiting", "waiting for a pod".into()),
        (None, None, Some(_)) => ("abandoned", "ended while it waited for a pod".into()),
        (Some(pod), _, None) => ("running", format!("running on {pod}")),
        (Some(pod), None, Some(_)) => ("abandoned", format!("ended before {pod} answered")),
        (Some(pod), Some(status), Some(_)) => {
            let preposition = if record.has_failed() { "on" } else { "by" };
            (verdict, format!("{verdict} with {status} {preposition} {pod}"))
        }
    }
}
