//! What a message holds besides a body: headers, metadata and attributes.
//!
//! Decoded, those can take forty times their bytes, so they are measured first.

use bytes::Bytes;
use prost::Message;

pub(super) const MAX_ENVELOPE_BYTES: usize = 1 << 20;
/// Envoy allows 100 by default.
pub(super) const MAX_HEADERS: usize = 1000;

/// A `ProcessingRequest`, of which nothing is copied.
#[derive(Message)]
struct Bodies {
    #[prost(message, optional, tag = "4")]
    request: Option<HttpBody>,
    #[prost(message, optional, tag = "5")]
    response: Option<HttpBody>,
}

#[derive(Message)]
struct HttpBody {
    #[prost(bytes = "bytes", tag = "1")]
    body: Bytes,
}

pub(super) fn is_within_limit(message: &Bytes) -> bool {
    let body_bytes = || {
        let Bodies { request, response } = Bodies::decode(message.clone()).unwrap_or_default();
        request.or(response).map_or(0, |it| it.body.len())
    };
    message.len() <= MAX_ENVELOPE_BYTES || message.len() - body_bytes() <= MAX_ENVELOPE_BYTES
}
