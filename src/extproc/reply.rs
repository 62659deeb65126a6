//! Builds the messages that go back to Envoy.

use envoy_types::pb::envoy::config::core::v3::header_value_option::HeaderAppendAction;
use envoy_types::pb::envoy::config::core::v3::{HeaderValue, HeaderValueOption};
use envoy_types::pb::envoy::service::ext_proc::v3::body_mutation::Mutation;
use envoy_types::pb::envoy::service::ext_proc::v3::processing_response::Response;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    BodyMutation, BodyResponse, CommonResponse, HeaderMutation, HeadersResponse, ImmediateResponse,
    ProcessingResponse, StreamedBodyResponse, TrailersResponse,
};
use envoy_types::pb::envoy::r#type::v3::HttpStatus;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};

use super::refusal::Refusal;
use super::{DESTINATION, LB_NAMESPACE};

/// The message that a reply answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    RequestHeaders,
    RequestBody,
    RequestTrailers,
    ResponseHeaders,
    ResponseBody,
    ResponseTrailers,
}

impl Part {
    /// Replies to trailers have no room for `changes`.
    fn reply(self, changes: Option<CommonResponse>) -> ProcessingResponse {
        let response = match self {
            Self::RequestHeaders => Response::RequestHeaders(HeadersResponse { response: changes }),
            Self::RequestBody => Response::RequestBody(BodyResponse { response: changes }),
            Self::RequestTrailers => Response::RequestTrailers(TrailersResponse::default()),
            Self::ResponseHeaders => {
                Response::ResponseHeaders(HeadersResponse { response: changes })
            }
            Self::ResponseBody => Response::ResponseBody(BodyResponse { response: changes }),
            Self::ResponseTrailers => Response::ResponseTrailers(TrailersResponse::default()),
        };
        ProcessingResponse { response: Some(response), ..Default::default() }
    }
}

/// Lets `part` go on unchanged.
pub(crate) fn proceed(part: Part) -> ProcessingResponse {
    part.reply(None)
}

/// Lets the request headers go on without `remove_headers`.
pub(super) fn strip(remove_headers: Vec<String>) -> ProcessingResponse {
    Part::RequestHeaders.reply((!remove_headers.is_empty()).then(|| CommonResponse {
        header_mutation: Some(HeaderMutation { remove_headers, set_headers: Vec::new() }),
        ..Default::default()
    }))
}

/// Sends the request to `destination`, without `remove_headers`.
pub(super) fn route(
    part: Part,
    destination: String,
    mut remove_headers: Vec<String>,
) -> ProcessingResponse {
    remove_headers.retain(|name| name != DESTINATION);
    let set_headers = vec![set_header(DESTINATION, &destination)];
    let reply = part.reply(Some(CommonResponse {
        header_mutation: Some(HeaderMutation { set_headers, remove_headers }),
        // A route may match on the destination header.
        clear_route_cache: true,
        ..Default::default()
    }));
    ProcessingResponse { dynamic_metadata: Some(destination_metadata(destination)), ..reply }
}

/// The dynamic metadata that names the chosen endpoint.
pub(crate) fn destination_metadata(destination: String) -> Struct {
    let single =
        |key: &str, kind| Struct { fields: [(key.to_owned(), Value { kind: Some(kind) })].into() };
    single(LB_NAMESPACE, Kind::StructValue(single(DESTINATION, Kind::StringValue(destination))))
}

/// Hands a piece of a full-duplex body back.
pub(crate) fn chunk(part: Part, body: Vec<u8>, end_of_stream: bool) -> ProcessingResponse {
    let piece = StreamedBodyResponse { body, end_of_stream, ..Default::default() };
    let body_mutation = Some(BodyMutation { mutation: Some(Mutation::StreamedResponse(piece)) });
    part.reply(Some(CommonResponse { body_mutation, ..Default::default() }))
}

/// Answers the client directly.
pub(super) fn refuse(refusal: &Refusal) -> ProcessingResponse {
    let set_headers = vec![set_header("content-type", "application/json")];
    let response = ImmediateResponse {
        status: Some(HttpStatus { code: refusal.status().as_u16().into() }),
        headers: Some(HeaderMutation { set_headers, remove_headers: Vec::new() }),
        body: refusal.body().into_bytes(),
        details: format!("podpick_{}", refusal.code()),
        grpc_status: None,
    };
    ProcessingResponse {
        response: Some(Response::ImmediateResponse(response)),
        ..Default::default()
    }
}

fn set_header(name: &str, value: &str) -> HeaderValueOption {
    HeaderValueOption {
        header: Some(HeaderValue {
            key: name.into(),
            raw_value: value.into(),
            value: String::new(),
        }),
        append_action: HeaderAppendAction::OverwriteIfExistsOrAdd.into(),
        ..Default::default()
    }
}
