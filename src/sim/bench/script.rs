//! What Envoy sends on an ext_proc stream, encoded once for driving a picker directly.

use bytes::Bytes;
use envoy_types::pb::envoy::config::core::v3::{HeaderMap, HeaderValue};
use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::processing_mode::BodySendMode;
use envoy_types::pb::envoy::service::ext_proc::v3::processing_request::Request as Message;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    HttpBody, HttpHeaders, ProcessingRequest, ProtocolConfiguration,
};

use crate::extproc::framing;
use crate::sim::envoy::Mode;

pub(super) const PATH: &str = "/envoy.service.ext_proc.v3.ExternalProcessor/Process";

/// Bytes to send, and the fewest bytes of replies to wait for after them.
pub(super) type Step = (Bytes, usize);

fn headers(pairs: &[(&str, &str)]) -> HttpHeaders {
    let header = |&(key, value): &(&str, &str)| HeaderValue {
        key: key.into(),
        raw_value: value.into(),
        ..Default::default()
    };
    HttpHeaders {
        headers: Some(HeaderMap { headers: pairs.iter().map(header).collect() }),
        ..Default::default()
    }
}

fn encode(message: Message, protocol_config: Option<ProtocolConfiguration>) -> Bytes {
    let mut bytes = Vec::new();
    framing::encode(
        &ProcessingRequest { request: Some(message), protocol_config, ..Default::default() },
        &mut bytes,
    );
    bytes.into()
}

/// A request and the start of its response. In full duplex, `output` follows as one chunk.
pub(super) fn script(mode: Mode, body: &[u8], output: &[u8]) -> Vec<Step> {
    let mut config = ProtocolConfiguration::default();
    if mode == Mode::Lean {
        config.set_request_body_mode(BodySendMode::Buffered);
    } else {
        config.set_request_body_mode(BodySendMode::FullDuplexStreamed);
        config.set_response_body_mode(BodySendMode::FullDuplexStreamed);
    }
    let request = headers(&[
        (":authority", "gateway"),
        (":path", "/v1/chat/completions"),
        (":method", "POST"),
        (":scheme", "http"),
        ("content-type", "application/json"),
        ("content-length", &body.len().to_string()),
        ("x-forwarded-proto", "http"),
        ("x-request-id", "0b5c7e1e-6f0a-4c52-9d3e-2f6b1a7c8d90"),
    ]);
    let response = headers(&[(":status", "200"), ("content-type", "text/event-stream")]);
    let chunk = |body: &[u8], end_of_stream| HttpBody {
        body: body.into(),
        end_of_stream,
        ..Default::default()
    };
    let request = encode(Message::RequestHeaders(request), Some(config));
    let (body_bytes, body) = (body.len(), encode(Message::RequestBody(chunk(body, true)), None));
    let response = (encode(Message::ResponseHeaders(response), None), 1);
    match mode {
        Mode::Lean => vec![(request, 1), (body, 1), response],
        Mode::FullDuplex => {
            let output = (encode(Message::ResponseBody(chunk(output, false)), None), output.len());
            vec![(request, 0), (body, body_bytes), response, output]
        }
    }
}
