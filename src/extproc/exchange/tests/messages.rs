//! What Envoy sends.

use envoy_types::pb::envoy::config::core::v3::{HeaderMap, HeaderValue};
use envoy_types::pb::envoy::service::ext_proc::v3::{HttpTrailers, ProtocolConfiguration};
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};

use super::*;
use crate::extproc::{LB_NAMESPACE, SERVED};

fn message(message: Message) -> ProcessingRequest {
    ProcessingRequest { request: Some(message), ..Default::default() }
}

fn http_headers(pairs: &[(&str, &str)], end_of_stream: bool) -> HttpHeaders {
    let header = |&(key, value): &(&str, &str)| HeaderValue {
        key: key.into(),
        raw_value: value.into(),
        ..Default::default()
    };
    let headers = Some(HeaderMap { headers: pairs.iter().map(header).collect() });
    HttpHeaders { headers, end_of_stream, ..Default::default() }
}

pub(super) fn headers(pairs: &[(&str, &str)], end: bool) -> ProcessingRequest {
    message(Message::RequestHeaders(http_headers(pairs, end)))
}

fn http_body(bytes: impl Into<Vec<u8>>, end_of_stream: bool) -> HttpBody {
    HttpBody { body: bytes.into(), end_of_stream, ..Default::default() }
}

pub(super) fn body(bytes: impl Into<Vec<u8>>, end: bool) -> ProcessingRequest {
    message(Message::RequestBody(http_body(bytes, end)))
}

pub(super) fn trailers() -> ProcessingRequest {
    message(Message::RequestTrailers(HttpTrailers::default()))
}

pub(super) fn response_headers() -> ProcessingRequest {
    response_with("200", false)
}

pub(super) fn response_with(status: &str, end: bool) -> ProcessingRequest {
    message(Message::ResponseHeaders(http_headers(&[(":status", status)], end)))
}

pub(super) fn response_body(bytes: impl Into<Vec<u8>>, end: bool) -> ProcessingRequest {
    message(Message::ResponseBody(http_body(bytes, end)))
}

pub(super) fn response_trailers() -> ProcessingRequest {
    message(Message::ResponseTrailers(HttpTrailers::default()))
}

pub(super) fn with_metadata(
    message: ProcessingRequest,
    namespace: &str,
    key: &str,
    kind: Kind,
) -> ProcessingRequest {
    let fields = Struct { fields: [(key.to_owned(), Value { kind: Some(kind) })].into() };
    let metadata =
        Metadata { filter_metadata: [(namespace.to_owned(), fields)].into(), ..Default::default() };
    ProcessingRequest { metadata_context: Some(metadata), ..message }
}

pub(super) fn served_by(port: u16) -> ProcessingRequest {
    with_metadata(
        response_headers(),
        LB_NAMESPACE,
        SERVED,
        Kind::StringValue(format!("127.0.0.1:{port}")),
    )
}

pub(super) fn with_modes(
    message: ProcessingRequest,
    request: BodySendMode,
    response: BodySendMode,
) -> ProcessingRequest {
    let config = ProtocolConfiguration {
        request_body_mode: request.into(),
        response_body_mode: response.into(),
        ..Default::default()
    };
    ProcessingRequest { protocol_config: Some(config), ..message }
}
