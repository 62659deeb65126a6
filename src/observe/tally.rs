//! Measures one routed request, and records it once, however it ends.

use std::sync::Arc;
use std::time::Instant;

use super::label_sets::OTHER;
use super::series::{ErrorCode, Figure, Series};
use super::{Names, Raised, RequestMetrics};
use crate::request::{Headers, UsageReader};

pub(crate) struct Tally {
    metrics: Arc<RequestMetrics>,
    series: Arc<Series>,
    /// Kept while the model may yet prove real. The request is counted once that is settled.
    unsettled: Option<Box<Names<String>>>,
    /// Whether a success shows that the model is real.
    can_vouch: bool,
    request: Sent,
    response: Option<Response>,
    _running: Raised,
}

/// What is measured of the request itself.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) arrived: Instant,
    pub(crate) body_bytes: usize,
    pub(crate) asks_to_stream: bool,
    pub(crate) reads_usage: bool,
}

struct Response {
    is_success: bool,
    is_stream: bool,
    /// Whether Envoy should send the body. `None` if there is none to send.
    is_body_due: Option<bool>,
    /// `None` until Envoy sends some of the body, which in lean mode it does only for a sample.
    bytes: Option<usize>,
    usage: Option<UsageReader>,
    /// When its first and its latest bytes came.
    chunks: Option<(Instant, Instant)>,
    /// False if Envoy gathers a stream before it sends it, so that its chunks time nothing.
    is_live: bool,
}

impl Tally {
    /// `may_be_real` if the pod's list is unknown, so that only its answer can vouch for the model.
    pub(crate) fn new(
        metrics: Arc<RequestMetrics>,
        names: &Names<&str>,
        may_be_real: bool,
        request: Sent,
    ) -> Self {
        let series = metrics.series(names);
        // Without a body, as for `/health`, a pod answers whatever model a header names.
        let can_vouch = may_be_real && request.body_bytes > 0;
        let unsettled = (can_vouch && series.labels[1] == OTHER)
            .then(|| Box::new(names.map(|name| (*name).to_owned())));
        let _running = Raised::new(&series.running);
        let tally =
            Self { metrics, series, unsettled, can_vouch, request, response: None, _running };
        if tally.unsettled.is_none() {
            tally.count_request();
        }
        tally
    }

    fn count_request(&self) {
        self.series.requests.inc();
        if self.request.body_bytes > 0 {
            self.series.observe(Figure::RequestBytes, self.request.body_bytes as f64);
        }
    }

    fn settle(&mut self, is_real: bool) {
        let Some(names) = self.unsettled.take() else { return };
        if is_real {
            self.metrics.labels.confirm(&names.target);
            self.series = self.metrics.series(&names.map(String::as_str));
            self._running = Raised::new(&self.series.running);
        }
        self.count_request();
    }

    pub(crate) fn response_headers(&mut self, status: u16, headers: &Headers, is_buffered: bool) {
        let is_success = (200..300).contains(&status);
        if is_success && self.can_vouch && self.unsettled.is_none() {
            self.metrics.labels.note_use(&self.series.labels[1]);
        }
        self.settle(is_success);
        if status >= 500 {
            self.series.count_error(ErrorCode::ModelServerError);
        }
        let is_stream = headers.has_type("text/event-stream")
            || self.request.asks_to_stream && !headers.has_type("application/json");
        self.response = Some(Response {
            is_success,
            is_stream,
            is_body_due: None,
            bytes: None,
            usage: (self.request.reads_usage && is_success && headers.encoding().is_none())
                .then(|| UsageReader::new(is_stream)),
            chunks: None,
            is_live: !(is_stream && is_buffered),
        });
    }

    /// Whether [`Tally::response_headers`] has been called, which an Envoy that skips them prevents.
    pub(crate) fn has_response(&self) -> bool {
        self.response.is_some()
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.response.as_ref().is_some_and(|it| it.is_success)
    }

    /// Tells that the response has a body, and whether Envoy is set, or has been asked, to send it.
    pub(crate) fn await_body(&mut self, is_due: bool) {
        if let Some(response) = &mut self.response {
            response.is_body_due = Some(is_due);
        }
    }

    pub(crate) fn response_chunk(&mut self, chunk: &[u8], now: Instant) {
        let Some(response) = &mut self.response else { return };
        *response.bytes.get_or_insert(0) += chunk.len();
        if let Some(usage) = &mut response.usage {
            usage.feed(chunk);
        }
        if chunk.is_empty() || !response.is_success || !response.is_live {
            return;
        }
        if let Some((_, latest)) = response.chunks.filter(|_| response.is_stream) {
            self.series.observe(Figure::BetweenChunks, (now - latest).as_secs_f64());
        }
        response.chunks = Some((response.chunks.map_or(now, |(first, _)| first), now));
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.settle(false);
        let (Some(response), series) = (&self.response, &self.series) else { return };
        let duration = self.request.arrived.elapsed().as_secs_f64();
        series.observe(Figure::Duration, duration);
        let bodies = &self.metrics.bodies;
        match (response.bytes, response.is_body_due) {
            (Some(_), _) if response.is_success => bodies.read.inc(),
            (None, Some(true)) => bodies.missed.inc(),
            (None, Some(false)) => bodies.skipped.inc(),
            _ => {}
        }
        if let Some(bytes) = response.bytes {
            series.observe(Figure::ResponseBytes, bytes as f64);
        }
        let usage = response.usage.as_ref().map(UsageReader::usage).unwrap_or_default();
        if usage.input > 0 {
            series.observe(Figure::InputTokens, usage.input as f64);
        }
        if let Some(cached) = usage.cached {
            series.observe(Figure::CachedTokens, cached as f64);
        }
        if usage.output > 0 {
            series.observe(Figure::OutputTokens, usage.output as f64);
            series.observe(Figure::DurationPerToken, duration / usage.output as f64);
        }
        let Some((first, last)) = response.chunks else { return };
        let figure =
            if response.is_stream { Figure::FirstTokenStreamed } else { Figure::FirstTokenWhole };
        series.observe(figure, (first - self.request.arrived).as_secs_f64());
        if response.is_stream && usage.output > 1 && last > first {
            series.observe(
                Figure::TimePerToken,
                (last - first).as_secs_f64() / (usage.output - 1) as f64,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::fixtures::pool;

    fn metrics() -> Arc<RequestMetrics> {
        Arc::new(RequestMetrics::register(pool(1), &prometheus::Registry::new()).unwrap())
    }

    fn answer(metrics: &Arc<RequestMetrics>, target: &str, body_bytes: usize) {
        let sent =
            Sent { arrived: Instant::now(), body_bytes, asks_to_stream: false, reads_usage: false };
        let mut tally =
            Tally::new(metrics.clone(), &Names { target, ..Names::default() }, true, sent);
        tally.response_headers(200, Headers::NONE, false);
    }

    #[test]
    fn only_a_request_with_a_body_vouches_for_its_model() {
        let metrics = metrics();
        answer(&metrics, "junk", 0);
        answer(&metrics, "real", 9);
        assert_eq!(["junk", "real"].map(|it| metrics.model(it)), [OTHER, "real"]);
    }

    #[test]
    fn a_model_in_use_wins_a_label_from_junk_and_keeps_it() {
        let metrics = metrics();
        (0..130).for_each(|it| answer(&metrics, &format!("once-{it}"), 9));
        (0..9).for_each(|_| answer(&metrics, "real", 9));
        assert_eq!(metrics.model("real"), "real");
        metrics.labels.sweep(Instant::now());
        (0..1000).for_each(|it| answer(&metrics, &format!("often-{}", it / 5), 9));
        assert_eq!(metrics.model("real"), "real");
    }
}
