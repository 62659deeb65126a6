//! One HTTP request's ext_proc stream, as a state machine: messages in, replies out, no I/O.
//!
//! The exchange owns the request's lease, so the count ends when the stream does, however it ends.

use std::mem::take;
use std::sync::Arc;

use envoy_types::pb::envoy::config::core::v3::Metadata;
use envoy_types::pb::envoy::service::ext_proc::v3::processing_request::Request as Message;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    HttpBody, HttpHeaders, ProcessingRequest, ProcessingResponse,
};
use envoy_types::pb::google::protobuf::Value;
use tonic::Status;

use super::outbox::Outbox;
use super::refusal::Refusal;
use super::reply::{self, Part};
use super::{BodyMode, Modes, Router, inbound};
use crate::observe::Raised;
use crate::pool::Lease;
use crate::request;
use crate::schedule::{Pick, Request};

/// Room in a message for what comes with a body: metadata and attributes.
const ENVELOPE_BYTES: usize = 1 << 20;

pub(super) struct Exchange {
    router: Arc<Router>,
    modes: Modes,
    stage: Stage,
    lease: Option<Lease>,
    response_ended: bool,
    outbox: Outbox,
    _open: Raised,
}

enum Stage {
    Undecided(Collected),
    /// The request has gone on, and nothing of it is kept.
    Forwarded,
    /// The client has been answered, and the stream is over.
    Refused,
}

/// What has come of the request so far.
#[derive(Default)]
struct Collected {
    forged_headers: Vec<String>,
    subset_hint: Option<Value>,
    content_length: usize,
    body: Vec<u8>,
}

impl Exchange {
    pub(super) fn new(router: Arc<Router>) -> Self {
        Self {
            _open: Raised::new(&router.metrics.open_streams),
            modes: router.settings.assumed_modes,
            router,
            stage: Stage::Undecided(Collected::default()),
            lease: None,
            response_ended: false,
            outbox: Outbox::default(),
        }
    }

    /// Takes Envoy's next message. An error means that this Envoy's settings cannot be served.
    pub(super) fn receive(&mut self, message: ProcessingRequest) -> Result<(), Status> {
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
        }
        let mut metadata = message.metadata_context.unwrap_or_default();
        if let Stage::Undecided(request) = &mut self.stage
            && let Some(hint) = inbound::take_subset_hint(&mut metadata)
        {
            request.subset_hint = Some(hint);
        }
        match message.request {
            Some(Message::RequestHeaders(headers)) => self.request_headers(&headers),
            Some(Message::RequestBody(body)) => self.request_body(body),
            Some(Message::RequestTrailers(_)) => self.request_trailers(),
            Some(Message::ResponseHeaders(headers)) => self.response_headers(&headers, &metadata),
            Some(Message::ResponseBody(body)) => self.response_body(body),
            Some(Message::ResponseTrailers(_)) => {
                self.outbox.push(reply::proceed(Part::ResponseTrailers))
            }
            None => {}
        }
        Ok(())
    }

    /// Tells that the next message has `length` bytes, so that a buffered body over the limit is
    /// refused before it is read. A gRPC error would not do: a fail-open Envoy forwards on one.
    pub(super) fn expect(&mut self, length: usize) {
        let over_limit =
            length.saturating_sub(ENVELOPE_BYTES) > self.router.settings.max_body_bytes;
        if over_limit && matches!(self.stage, Stage::Undecided(_)) {
            self.refuse_over_limit();
        }
    }

    pub(super) fn next_reply(&mut self) -> Option<ProcessingResponse> {
        self.outbox.pop()
    }

    /// Whether the stream should close once the replies are out. Otherwise Envoy closes it.
    pub(super) fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Refused)
    }

    fn request_headers(&mut self, headers: &HttpHeaders) {
        let Stage::Undecided(request) = &mut self.stage else {
            return self.outbox.push(reply::proceed(Part::RequestHeaders));
        };
        request.forged_headers = inbound::forged_headers(headers);
        let length: usize = inbound::header(headers, "content-length").unwrap_or(0);
        request.content_length = length;
        match self.modes.request {
            // A streamed body comes only after this reply, when it is too late to change the route.
            BodyMode::None | BodyMode::Streamed => drop(self.decide(Part::RequestHeaders)),
            _ if headers.end_of_stream => drop(self.decide(Part::RequestHeaders)),
            _ if length > self.router.settings.max_body_bytes => self.refuse_over_limit(),
            // Only the reply to the headers can carry the pick, so it waits for the body.
            BodyMode::FullDuplex => {}
            BodyMode::Buffered => self.outbox.push(reply::strip(take(&mut request.forged_headers))),
        }
    }

    fn request_body(&mut self, chunk: HttpBody) {
        let full_duplex = self.modes.request == BodyMode::FullDuplex;
        let Stage::Undecided(request) = &mut self.stage else {
            // In full duplex the whole body has been sent back, so this repeats its end.
            if !full_duplex {
                self.outbox.push(reply::proceed(Part::RequestBody));
            }
            return;
        };
        if request.body.len() + chunk.body.len() > self.router.settings.max_body_bytes {
            return self.refuse_over_limit();
        }
        if request.body.is_empty() {
            request.body = chunk.body;
        } else {
            // Growing by doubling would copy a large body again and again. The client's word on
            // its length is taken only once it has sent a fair part.
            if request.body.len() >= request.content_length / 64 {
                request.body.reserve(request.content_length.saturating_sub(request.body.len()));
            }
            request.body.extend_from_slice(&chunk.body);
        }
        if !full_duplex {
            // A buffered body is whole even without the end flag, which trailers take from it.
            self.decide(Part::RequestBody);
        } else if chunk.end_of_stream {
            self.finish_full_duplex(true);
        }
    }

    fn request_trailers(&mut self) {
        match self.stage {
            Stage::Undecided(_) if self.modes.request == BodyMode::FullDuplex => {
                self.finish_full_duplex(false)
            }
            Stage::Undecided(_) => return drop(self.decide(Part::RequestTrailers)),
            Stage::Forwarded | Stage::Refused => {}
        }
        if !self.is_over() {
            self.outbox.push(reply::proceed(Part::RequestTrailers));
        }
    }

    /// Answers the held headers with the pick, then sends the body back.
    fn finish_full_duplex(&mut self, end: bool) {
        if let Some(body) = self.decide(Part::RequestHeaders)
            && (end || !body.is_empty())
        {
            self.outbox.echo(Part::RequestBody, body, end);
        }
    }

    /// Picks an endpoint and says so in the reply to `part`. Returns the body, unless it refused.
    fn decide(&mut self, part: Part) -> Option<Vec<u8>> {
        let Stage::Undecided(request) = std::mem::replace(&mut self.stage, Stage::Forwarded) else {
            return None;
        };
        let model = request::model(&request.body).unwrap_or_default();
        let subset = request.subset_hint.as_ref().map(inbound::subset);
        match self.router.pick(Request { model: &model, subset: subset.as_ref() }) {
            Ok(Pick { lease, destination }) => {
                self.lease = Some(lease);
                self.outbox.push(reply::route(part, destination, request.forged_headers));
                Some(request.body)
            }
            Err(refusal) => {
                self.refuse(&model, &refusal);
                None
            }
        }
    }

    fn refuse_over_limit(&mut self) {
        self.refuse("", &Refusal::BodyTooLarge { limit: self.router.settings.max_body_bytes });
    }

    fn refuse(&mut self, model: &str, refusal: &Refusal) {
        self.router.metrics.count_error(model, refusal.metric_code());
        self.outbox.push(reply::refuse(refusal));
        self.stage = Stage::Refused;
    }

    fn response_headers(&mut self, headers: &HttpHeaders, metadata: &Metadata) {
        // Envoy may answer by itself before the request is whole, and then nothing is left to pick.
        self.stage = Stage::Forwarded;
        if let Some(address) = inbound::served(metadata) {
            self.router.served_by(address, &mut self.lease);
        }
        if let Some(status) = inbound::header(headers, ":status") {
            self.router.answered(self.lease.as_ref(), status);
        }
        self.outbox.push(reply::proceed(Part::ResponseHeaders));
    }

    fn response_body(&mut self, chunk: HttpBody) {
        if self.modes.response != BodyMode::FullDuplex {
            self.outbox.push(reply::proceed(Part::ResponseBody));
        } else if !self.response_ended {
            self.response_ended = chunk.end_of_stream;
            self.outbox.echo(Part::ResponseBody, chunk.body, chunk.end_of_stream);
        }
    }
}

#[cfg(test)]
mod tests;
