//! What has happened on a pod lately.

use std::collections::VecDeque;
use std::time::Duration;

use crate::pool::{CacheId, Endpoint, Totals};

/// A window is as short as has enough requests, so that a change shows soon, but within these.
const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Default)]
struct Sample {
    at: Duration,
    /// With the run of the engine that they are from. `None` while the pod is unmeasured.
    totals: Option<(CacheId, Totals)>,
    waiting: f64,
    cache_use: Option<f64>,
    requests: u64,
    moved_away: u64,
}

#[derive(Default)]
pub(super) struct History(VecDeque<Sample>);

/// What an engine says of the requests that it finished. A figure that it lacks is `None`.
pub(super) struct Finished {
    pub(super) growth: Totals,
    /// Averages over the same time.
    pub(super) waiting: f64,
    pub(super) cache_use: Option<f64>,
}

/// What we sent.
pub(super) struct Sent {
    pub(super) requests: u64,
    pub(super) moved_away: u64,
    /// For how long the pod has not been measured.
    pub(super) unmeasured: Duration,
}

/// Each part is there only if it covers enough requests.
pub(super) struct Window<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) finished: Option<Finished>,
    pub(super) sent: Option<Sent>,
}

impl History {
    pub(super) fn record(&mut self, endpoint: &Endpoint, now: Duration) {
        let (reading, run) = (endpoint.reading(), endpoint.cache_id());
        let reading = reading.as_ref().filter(|_| endpoint.is_measured());
        let sample = Sample {
            at: now,
            totals: reading.map(|it| (run, it.totals)),
            waiting: reading.map_or(0.0, |it| it.load.waiting),
            cache_use: reading.and_then(|it| it.load.cache_use),
            requests: endpoint.own_requests(),
            moved_away: endpoint.moved_away(),
        };
        // What happened between the first scrape and this sample counts too.
        let earlier = self.0.back().copied().unwrap_or(Sample { at: now, ..Sample::default() });
        if self.0.iter().rev().find_map(|it| it.totals).is_none_or(|(known, _)| known != run) {
            let totals = reading.map(|it| (run, it.first_totals));
            self.0.extend(
                (totals.is_some() || self.0.is_empty()).then_some(Sample { totals, ..earlier }),
            );
        }
        self.0.push_back(sample);
        while self.0.front().is_some_and(|oldest| now - oldest.at > LONGEST) {
            self.0.pop_front();
        }
    }

    /// The latest sample that has enough growth since, and is old enough if any is.
    fn start(&self, has_enough: impl Fn(&Sample) -> bool) -> Option<usize> {
        let now = self.0.back()?.at;
        let old_enough = self.0.iter().rposition(|it| now - it.at >= SHORTEST && has_enough(it));
        old_enough.or_else(|| self.0.iter().position(&has_enough))
    }

    pub(super) fn window<'a>(&self, endpoint: &'a Endpoint, least: u64) -> Option<Window<'a>> {
        let last = self.0.back()?;
        let first = endpoint.reading().as_ref().map(|it| it.first_totals).unwrap_or_default();
        let growth = |earlier: &Sample| {
            let ((run, totals), (earlier_run, earlier)) = last.totals.zip(earlier.totals)?;
            (run == earlier_run).then(|| totals.since(&earlier.or(&first)))
        };
        let finished = self
            .start(|it| growth(it).and_then(|it| it.finished) >= Some(least as f64))
            .and_then(|start| {
                let mean = |figure: fn(&Sample) -> Option<f64>| {
                    let values: Vec<_> = self.0.range(start + 1..).filter_map(figure).collect();
                    values.iter().copied().reduce(|a, b| a + b).map(|sum| sum / values.len() as f64)
                };
                Some(Finished {
                    growth: growth(&self.0[start])?,
                    waiting: mean(|it| Some(it.waiting))?,
                    cache_use: mean(|it| it.cache_use),
                })
            });
        let sent = self.start(|it| last.requests - it.requests >= least).map(|start| {
            let unmeasured_since = self.0.iter().rev().take_while(|it| it.totals.is_none()).last();
            Sent {
                requests: last.requests - self.0[start].requests,
                moved_away: last.moved_away - self.0[start].moved_away,
                unmeasured: unmeasured_since.map_or(Duration::ZERO, |it| last.at - it.at),
            }
        });
        Some(Window { endpoint, finished, sent })
    }
}
