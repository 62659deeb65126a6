//! What the requests of one run met with.

use std::time::Duration;

use serde::Serialize;

use super::workload::Call;
use crate::sim::batching::Hardware;
use crate::sim::load::quantile;

/// The share of requests that must meet the SLO.
pub(super) const ATTAINMENT: f64 = 0.9;

#[derive(Clone, Copy, Default)]
pub(super) struct Served {
    pub(super) first_token: Duration,
    pub(super) total: Duration,
    pub(super) cached: u64,
}

#[derive(Default)]
pub(super) struct Outcome {
    requests: usize,
    late: usize,
    first_tokens: Vec<f64>,
    decoding: (f64, u64),
    cached: (u64, u64),
}

/// Times are in seconds.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) first_token_mean: f64,
    pub(super) first_token_p50: f64,
    pub(super) first_token_p99: f64,
    pub(super) first_token_max: f64,
    pub(super) time_per_token: f64,
    pub(super) cache_hits: f64,
    pub(super) within_slo: f64,
    pub(super) refused: usize,
}

impl Outcome {
    pub(super) fn new(calls: &[Call]) -> Self {
        Self { requests: calls.iter().filter(|it| it.is_measured).count(), ..Self::default() }
    }

    pub(super) fn late_share(&self) -> f64 {
        self.late as f64 / self.requests as f64
    }

    /// The SLO allows 2 s more than a cold prefill, and then 1 s and 100 ms for each token.
    pub(super) fn add(&mut self, served: Served, call: &Call, hardware: &Hardware) {
        let Call { turn, is_measured: true, .. } = call else { return };
        let (first, rest) =
            (served.first_token.as_secs_f64(), (served.total - served.first_token).as_secs_f64());
        let is_late = first > 2.0 + hardware.cold_prefill(turn.input)
            || rest > 1.0 + 0.1 / hardware.speed * turn.output as f64;
        self.late += usize::from(is_late);
        self.first_tokens.push(first);
        self.decoding = (self.decoding.0 + rest, self.decoding.1 + turn.output.saturating_sub(1));
        self.cached = (self.cached.0 + served.cached, self.cached.1 + turn.input);
    }

    pub(super) fn summary(&self) -> Summary {
        let (served, at) = (self.first_tokens.len(), |fraction| {
            quantile(self.first_tokens.iter().copied(), fraction)
        });
        Summary {
            first_token_mean: self.first_tokens.iter().sum::<f64>() / served as f64,
            first_token_p50: at(0.5),
            first_token_p99: at(0.99),
            first_token_max: at(1.0),
            time_per_token: self.decoding.0 / self.decoding.1.max(1) as f64,
            cache_hits: self.cached.0 as f64 / self.cached.1.max(1) as f64,
            within_slo: (served - self.late) as f64 / self.requests as f64,
            refused: self.requests - served,
        }
    }
}
