//! A request's OpenTelemetry span, which ends with its decision record.

mod export;

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

pub(crate) use export::Export;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span};

use super::Explanation;
use crate::request::Headers;

const TRACEPARENT: &str = "traceparent";
/// What W3C Trace Context asks to be carried of a `tracestate`.
const MOST_HEADER_BYTES: usize = 512;

/// Boxed, so that a request without one pays for a pointer.
pub(super) struct RequestSpan(Box<Span>);

impl RequestSpan {
    /// `None` if the request is not sampled.
    pub(super) fn start(tracer: &SdkTracer, headers: &Headers, arrived: Instant) -> Option<Self> {
        let header = |name: &str| {
            let value = headers.get(name).filter(|it| it.len() <= MOST_HEADER_BYTES)?;
            Some((name.to_owned(), value.to_owned()))
        };
        let carrier: HashMap<_, _> =
            [TRACEPARENT, "tracestate"].into_iter().filter_map(header).collect();
        let span = tracer
            .span_builder("podpick.request")
            .with_kind(SpanKind::Server)
            .with_start_time(SystemTime::now() - arrived.elapsed())
            .start_with_context(tracer, &TraceContextPropagator::new().extract(&carrier));
        span.is_recording().then(|| Self(span.into()))
    }

    pub(super) fn traceparent(&self) -> Option<String> {
        let (context, mut carrier) = (
            Context::new().with_remote_span_context(self.0.span_context().clone()),
            HashMap::new(),
        );
        TraceContextPropagator::new().inject_context(&context, &mut carrier);
        carrier.remove(TRACEPARENT)
    }

    pub(super) fn end(mut self, request: Explanation) {
        let text = |text: &str| (!text.is_empty()).then(|| Value::from(text.to_owned()));
        let (round, pod) = (request.rounds.first(), request.pod.as_ref());
        let leader = |place: usize| text(&round?.leaders.get(place)?.pod.name);
        let attributes = [
            ("url.path", text(&request.path)),
            ("http.response.status_code", request.status.map(|it| i64::from(it).into())),
            ("gen_ai.request.model", text(&request.model)),
            ("podpick.request_id", text(&request.id)),
            ("podpick.outcome", text(&request.outcome)),
            ("podpick.refusal", request.refusal.as_deref().and_then(text)),
            ("podpick.target_model", round.and_then(|it| text(&it.model))),
            ("podpick.tenant", text(&request.tenant)),
            ("podpick.priority", Some(i64::from(request.priority).into())),
            ("podpick.prompt_tokens", Some(request.prompt_tokens.cast_signed().into())),
            ("podpick.candidates", round.map(|it| i64::from(it.candidates).into())),
            ("podpick.winner", leader(0)),
            ("podpick.runner_up", leader(1)),
            ("podpick.endpoint.name", pod.and_then(|it| text(&it.name))),
            ("podpick.endpoint.address", pod.map(|it| it.address.to_string().into())),
            ("podpick.seconds.queued", request.seconds.queued.map(Value::from)),
            ("podpick.seconds.picking", request.seconds.picking.map(Value::from)),
            ("podpick.seconds.to_headers", request.seconds.to_headers.map(Value::from)),
            ("podpick.config", request.config.as_deref().and_then(text)),
        ];
        self.0.set_attributes(
            attributes.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))),
        );
        // For a server's span, OpenTelemetry's conventions leave a 4xx unmarked.
        if request.status >= Some(500) {
            self.0.set_status(Status::error(request.summary));
        }
        self.0.end();
    }
}
