//! One HTTP request's ext_proc stream, as a state machine: messages in, replies out, no I/O.
//!
//! The exchange owns the request's lease, so the count ends when the stream does, however it ends.

use std::mem::replace;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use envoy_types::pb::envoy::config::core::v3::Metadata;
use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::ProcessingMode;
use envoy_types::pb::envoy::service::ext_proc::v3::processing_request::Request as Message;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    HttpBody, HttpHeaders, ProcessingRequest, ProcessingResponse,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message as _;
use tonic::{Code, Status};

use super::bulk::LARGE_BYTES;
use super::envelope::{self, MAX_ENVELOPE_BYTES, MAX_HEADERS};
use super::flight::Flight;
use super::incoming::Incoming;
use super::outbox::Outbox;
use super::refusal::Refusal;
use super::reply::{self, Changes, Part};
use super::router::Route;
use super::sampling::Sampling;
use super::{BodyMode, Modes, Router, inbound};
use crate::admission::Claim;
use crate::clock;
use crate::observe::{ErrorCode, Names, StreamMeter};
use crate::request::{Encoding, Headers};
use crate::schedule::{Pick, Subset};

pub(super) struct Exchange {
    router: Arc<Router>,
    modes: Modes,
    stage: Stage,
    flight: Option<Flight>,
    sampling: Sampling,
    response_ended: bool,
    outbox: Outbox,
    /// For a body that is in the outbox.
    claim: Option<Claim>,
    has_extended_timeout: bool,
    /// Or compressed, and so perhaps large.
    is_body_large: bool,
    meter: StreamMeter,
}

enum Stage {
    Undecided {
        request: Incoming,
        /// A streamed body comes after its pod has been named. It is gathered only to be rewritten.
        reserved: Option<Box<Pick>>,
    },
    /// The request is whole, and its route may take a while.
    Deciding(BoxFuture<'static, Result<(Flight, Route), Refusal>>, Waiting),
    /// The request has gone on, and nothing of it is kept.
    Forwarded,
    /// The client has been answered, and the stream is over.
    Answered,
}

/// Which of Envoy's messages wait for the route.
#[derive(Clone, Copy)]
enum Waiting {
    /// This one, whose reply carries the pick.
    Single(Part),
    /// The headers, the body that has to be sent back, and any trailers.
    FullDuplex { has_trailers: bool },
    /// The last chunk of a body that was withheld. The headers have long gone.
    LastChunk,
}

/// For a message that comes when it is too late to answer the client.
fn too_large() -> Status {
    Status::resource_exhausted("a message is over the limit")
}

impl Exchange {
    pub(super) fn new(router: Arc<Router>, arrived: Instant) -> Self {
        let request = Incoming {
            arrived,
            headers: Headers::default(),
            subset: None,
            body: Vec::new(),
            claim: router.budget.claim(),
        };
        Self {
            meter: StreamMeter::new(router.metrics.clone(), arrived),
            modes: router.settings.assumed_modes,
            router,
            stage: Stage::Undecided { request, reserved: None },
            flight: None,
            sampling: Sampling::default(),
            response_ended: false,
            outbox: Outbox::default(),
            claim: None,
            has_extended_timeout: false,
            is_body_large: false,
        }
    }

    /// Takes Envoy's next message as it came.
    pub(super) fn decode(&mut self, bytes: Bytes, now: Instant) -> Result<(), Status> {
        if !envelope::is_within_limit(&bytes) {
            self.refuse(Refusal::EnvelopeTooLarge);
            return self.is_over().then_some(()).ok_or_else(too_large);
        }
        let message = ProcessingRequest::decode(bytes)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        self.receive(message, now)
    }

    /// An error means that this Envoy's settings cannot be served.
    fn receive(&mut self, message: ProcessingRequest, now: Instant) -> Result<(), Status> {
        if self.is_over() {
            return Ok(());
        }
        if message.observability_mode {
            return Err(Status::failed_precondition(
                "podpick cannot route with observability_mode on",
            ));
        }
        if let Some(config) = message.protocol_config {
            self.modes = config.try_into()?;
            self.sampling.config = Some(config);
        }
        let metadata = message.metadata_context.unwrap_or_default();
        if let Stage::Undecided { request, reserved: None } = &mut self.stage
            && let Some(subset) =
                inbound::subset(&metadata).filter(|_| self.router.settings.honours_subset)
        {
            request.subset = Some(subset);
        }
        match message.request {
            Some(Message::RequestHeaders(headers)) => self.request_headers(headers),
            Some(Message::RequestBody(body)) => self.request_body(body),
            Some(Message::RequestTrailers(_)) => self.request_trailers(),
            Some(Message::ResponseHeaders(headers)) => {
                let served = inbound::served(&metadata, &message.attributes);
                self.response_headers(headers, served, &metadata);
                self.meter.handled_response(now);
            }
            Some(Message::ResponseBody(body)) => {
                self.response_body(body, now);
                self.meter.handled_response(now);
            }
            Some(Message::ResponseTrailers(_)) => {
                self.outbox.push(reply::proceed(Part::ResponseTrailers))
            }
            None => {}
        }
        Ok(())
    }

    /// Tells that the next message has `length` bytes, so that a buffered body over a limit is
    /// refused before it is read. A gRPC error would not do: a fail-open Envoy forwards on one.
    pub(super) fn expect(&mut self, length: usize) -> Result<(), Status> {
        let body_bytes = length.saturating_sub(MAX_ENVELOPE_BYTES);
        if body_bytes > self.router.settings.max_body_bytes {
            self.refuse_over_limit();
            // A buffered response may be larger than any request.
            if !self.is_over() && body_bytes > self.router.settings.memory_budget {
                return Err(too_large());
            }
        } else if let Stage::Undecided { request, .. } = &mut self.stage
            && !request.claim.grow(length, clock::now())
        {
            self.refuse(Refusal::OutOfMemory);
        }
        Ok(())
    }

    /// Pending while the route is. No message may be received until this is ready.
    pub(super) fn poll_route(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Stage::Undecided { request, .. } = &mut self.stage
            && !request.body.is_empty()
            && request.claim.is_evicted(context.waker(), clock::now())
        {
            self.refuse(Refusal::OutOfMemory);
        }
        if let Stage::Deciding(route, waiting) = &mut self.stage {
            let (Poll::Ready(outcome), waiting) = (route.poll_unpin(context), *waiting) else {
                // Envoy times no message in full duplex, and takes one extension of a timer.
                let is_timed = !matches!(waiting, Waiting::FullDuplex { .. });
                if is_timed && !replace(&mut self.has_extended_timeout, true) {
                    self.outbox.push(reply::extend_timeout(self.router.patience()));
                }
                return Poll::Pending;
            };
            self.meter.decided();
            match outcome {
                Ok((flight, route)) => {
                    (self.stage, self.flight) = (Stage::Forwarded, Some(flight));
                    self.forward(route, waiting);
                }
                Err(refusal) => self.answer(reply::refuse(&refusal)),
            }
        }
        Poll::Ready(())
    }

    /// Whether [`Self::poll_route`] has a large body to read or to edit.
    pub(super) fn is_deciding_on_much(&self) -> bool {
        self.is_body_large && matches!(self.stage, Stage::Deciding(..))
    }

    /// Tells how the stream ends, if it is we who end it.
    pub(super) fn close(&mut self, code: Code) {
        self.meter.code = code;
    }

    pub(super) fn has_reply(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub(super) fn next_reply(&mut self) -> Option<ProcessingResponse> {
        let reply = self.outbox.pop();
        self.claim.take_if(|_| reply.is_none());
        reply
    }

    /// Whether the stream should close once the replies are out. Otherwise Envoy closes it.
    pub(super) fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Answered)
    }

    fn request_headers(&mut self, message: HttpHeaders) {
        let Stage::Undecided { request, reserved: None } = &mut self.stage else {
            return self.outbox.push(reply::proceed(Part::RequestHeaders));
        };
        if message.headers.as_ref().is_some_and(|it| it.headers.len() > MAX_HEADERS) {
            return self.refuse(Refusal::EnvelopeTooLarge);
        }
        let has_body = !message.end_of_stream;
        request.headers = inbound::headers(message);
        if let Some(catalog) = self.router.catalog(request) {
            return self.answer(reply::catalog(catalog));
        }
        let length = request.headers.parse("content-length").unwrap_or(0);
        let at_once = Waiting::Single(Part::RequestHeaders);
        match self.modes.request {
            _ if !has_body => self.decide(at_once),
            BodyMode::None => self.decide(at_once),
            // A streamed body comes only after this reply, when it is too late to change the route.
            BodyMode::Streamed if !self.router.may_rewrite(&request.headers) => {
                self.decide(at_once)
            }
            _ if self.router.settings.max_body_bytes < length => self.refuse_over_limit(),
            BodyMode::Streamed => self.reserve(),
            // Only the reply to the headers can carry the pick, so it waits for the body.
            BodyMode::FullDuplex => {}
            BodyMode::Buffered => {
                let changes = Changes::without_forged(&request.headers);
                self.outbox.push(reply::change(Part::RequestHeaders, changes, None));
            }
        }
    }

    /// Names the pod now, and leaves the choice of the model to the end of the body.
    fn reserve(&mut self) {
        let Stage::Undecided { request, reserved } = &mut self.stage else { return };
        match self.router.reserve(request) {
            Ok((pick, mut directions)) => {
                directions.changes.remove_if_present(&request.headers, "content-length");
                if request.headers.encoding() != Some(Encoding::Unknown) {
                    directions.changes.remove_if_present(&request.headers, "content-encoding");
                }
                self.outbox.push(reply::route(Part::RequestHeaders, directions, None));
                request.subset = Some(Subset::of(pick.primary.lease.endpoint().address()));
                *reserved = Some(pick.into());
            }
            Err(refusal) => self.answer(reply::refuse(&refusal)),
        }
    }

    fn request_body(&mut self, chunk: HttpBody) {
        let full_duplex = self.modes.request == BodyMode::FullDuplex;
        let Stage::Undecided { request, reserved } = &mut self.stage else {
            // In full duplex the whole body has been sent back, so this repeats its end.
            if !full_duplex {
                self.outbox.push(reply::proceed(Part::RequestBody));
            }
            return;
        };
        if request.body.len() + chunk.body.len() > self.router.settings.max_body_bytes {
            return self.refuse_over_limit();
        }
        let is_complete = request.append(chunk.body);
        match reserved {
            Some(_) if chunk.end_of_stream || is_complete => self.decide(Waiting::LastChunk),
            Some(_) => {
                let withheld =
                    reply::change(Part::RequestBody, Changes::default(), Some(Vec::new()));
                self.outbox.push(withheld);
            }
            // A buffered body is whole even without the end flag, which trailers take from it.
            None if !full_duplex => self.decide(Waiting::Single(Part::RequestBody)),
            None if chunk.end_of_stream => self.decide(Waiting::FullDuplex { has_trailers: false }),
            None => {}
        }
    }

    fn request_trailers(&mut self) {
        match &self.stage {
            Stage::Undecided { request, reserved: Some(_) } if !request.body.is_empty() => {
                self.refuse(Refusal::LengthRequired)
            }
            Stage::Undecided { .. } if self.modes.request == BodyMode::FullDuplex => {
                self.decide(Waiting::FullDuplex { has_trailers: true })
            }
            Stage::Undecided { .. } => self.decide(Waiting::Single(Part::RequestTrailers)),
            _ => self.outbox.push(reply::proceed(Part::RequestTrailers)),
        }
    }

    fn decide(&mut self, waiting: Waiting) {
        if let Stage::Undecided { mut request, reserved } =
            replace(&mut self.stage, Stage::Forwarded)
        {
            request.claim.finish_upload();
            self.is_body_large =
                request.body.len() > LARGE_BYTES || request.headers.encoding().is_some();
            let route = self.router.clone().route(request, reserved.is_some());
            self.stage = Stage::Deciding(route.boxed(), waiting);
        }
    }

    fn forward(&mut self, Route { directions, body, claim }: Route, waiting: Waiting) {
        self.claim = Some(claim);
        match waiting {
            Waiting::Single(part) => {
                let replacement = (part == Part::RequestBody && body.edited).then_some(body.bytes);
                self.outbox.push(reply::route(part, directions, replacement));
            }
            Waiting::FullDuplex { has_trailers } => {
                self.outbox.push(reply::route(Part::RequestHeaders, directions, None));
                if !has_trailers || !body.bytes.is_empty() {
                    self.outbox.echo(Part::RequestBody, body.bytes, !has_trailers);
                }
                if has_trailers {
                    self.outbox.push(reply::proceed(Part::RequestTrailers));
                }
            }
            Waiting::LastChunk => self.outbox.push(reply::change(
                Part::RequestBody,
                Changes::default(),
                Some(body.bytes),
            )),
        }
    }

    fn refuse_over_limit(&mut self) {
        self.refuse(Refusal::BodyTooLarge { limit: self.router.settings.max_body_bytes });
    }

    fn refuse(&mut self, refusal: Refusal) {
        if let Stage::Undecided { request, .. } = &self.stage {
            self.answer(reply::refuse(&self.router.refuse(&request.headers, "", refusal)));
        }
    }

    fn answer(&mut self, reply: ProcessingResponse) {
        self.outbox.push(reply);
        self.stage = Stage::Answered;
    }

    fn response_headers(
        &mut self,
        message: HttpHeaders,
        served: Option<SocketAddr>,
        metadata: &Metadata,
    ) {
        let has_body = !message.end_of_stream;
        let headers = inbound::headers(message);
        let status = headers.parse(":status").unwrap_or(0);
        // Envoy may answer by itself before the request is whole, and then nothing is left to pick.
        let stage = replace(&mut self.stage, Stage::Forwarded);
        match (served, &mut self.flight, stage) {
            (Some(address), Some(flight), _) => self
                .router
                .metrics
                .moved
                .inc_by(flight.pick.served_by(address, clock::now()).into()),
            (Some(address), None, Stage::Undecided { request, .. }) => {
                self.flight = Some(self.router.adopt(address, &request))
            }
            (None, None, Stage::Undecided { request, .. }) => {
                self.router.record_unread(&request).update(|record| record.answered(status))
            }
            _ => {}
        }
        let mut changes = Changes::default();
        match &mut self.flight {
            Some(flight) => changes = flight.answered(status, &headers, self.modes.response),
            // The body overflowed Envoy's buffer before it could reach us.
            None if status == 413 => {
                self.router.metrics.count_error(&Names::default(), ErrorCode::BadRequest)
            }
            None => {}
        }
        if self.router.routing().handling.reports_served {
            changes.set(
                "x-conformance-test-served-endpoint",
                inbound::served_report(served, metadata),
            );
        }
        let mode_override = has_body.then(|| self.await_response_body()).flatten();
        let reply = reply::change(Part::ResponseHeaders, changes, None);
        self.outbox.push(ProcessingResponse { mode_override, ..reply });
    }

    /// Returns the override that asks for the body, if this response is to be a sample.
    fn await_response_body(&mut self) -> Option<ProcessingMode> {
        let tally = &mut self.flight.as_mut().filter(|it| it.tally.has_succeeded())?.tally;
        let mode_override = self.sampling.draw(&self.router.lottery);
        tally.await_body(self.sampling.is_asked() || self.modes.response != BodyMode::None);
        mode_override
    }

    fn response_body(&mut self, chunk: HttpBody, now: Instant) {
        let is_repeat = replace(&mut self.response_ended, chunk.end_of_stream);
        self.response_ended |= is_repeat;
        if let Some(flight) = self.flight.as_mut().filter(|_| !is_repeat) {
            match self.sampling.is_asked() {
                // A sample is only measured. Its first token reaches the pod's backlog through the
                // engine's counter, as every other does, and must not end a second prompt there.
                true => flight.tally.response_chunk(&chunk.body, now),
                false => flight.chunk(&chunk.body, self.modes.response, now),
            }
        }
        if self.modes.response != BodyMode::FullDuplex {
            self.outbox.push(reply::proceed(Part::ResponseBody));
        } else if !is_repeat {
            self.outbox.echo(Part::ResponseBody, chunk.body, chunk.end_of_stream);
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
