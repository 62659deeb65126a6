//! What Envoy is answered.

use envoy_types::pb::envoy::service::ext_proc::v3::CommonResponse;
use envoy_types::pb::envoy::service::ext_proc::v3::body_mutation::Mutation;
use envoy_types::pb::envoy::service::ext_proc::v3::processing_response::Response;
use envoy_types::pb::google::protobuf::value::Kind;

use super::*;
use crate::extproc::LB_NAMESPACE;

/// A reply, reduced to what Envoy acts on.
#[derive(Debug, PartialEq)]
pub(super) struct Seen {
    pub(super) part: String,
    /// Removed headers, set headers and metadata.
    pub(super) changes: Vec<String>,
    pub(super) chunk: Option<(Vec<u8>, bool)>,
    pub(super) mode_override: Option<ProcessingMode>,
}

pub(super) fn seen(reply: ProcessingResponse) -> Seen {
    let (part, common) = match reply.response.unwrap() {
        Response::RequestHeaders(it) => ("headers".into(), it.response),
        Response::RequestBody(it) => ("body".into(), it.response),
        Response::RequestTrailers(_) => ("trailers".into(), None),
        Response::ResponseHeaders(it) => ("response-headers".into(), it.response),
        Response::ResponseBody(it) => ("response-body".into(), it.response),
        Response::ResponseTrailers(_) => ("response-trailers".into(), None),
        Response::ImmediateResponse(it) => (it.status.unwrap().code.to_string(), None),
        other => panic!("{other:?}"),
    };
    let CommonResponse { header_mutation, body_mutation, .. } = common.unwrap_or_default();
    let mutation = header_mutation.unwrap_or_default();
    let mut changes: Vec<_> =
        mutation.remove_headers.iter().map(|name| format!("-{name}")).collect();
    for header in mutation.set_headers.into_iter().filter_map(|it| it.header) {
        let name = header.key.replace(DESTINATION, "header").replace(MODEL_NAME, "model");
        changes.push(format!("{name}={}", String::from_utf8(header.raw_value).unwrap()));
    }
    if let Some(metadata) = reply.dynamic_metadata {
        let Some(Kind::StructValue(lb)) = &metadata.fields[LB_NAMESPACE].kind else { panic!() };
        let Some(Kind::StringValue(address)) = &lb.fields[DESTINATION].kind else { panic!() };
        changes.push(format!("metadata={address}"));
    }
    let chunk = body_mutation.map(|it| match it.mutation {
        Some(Mutation::StreamedResponse(piece)) => (piece.body, piece.end_of_stream),
        Some(Mutation::Body(bytes)) => (bytes, false),
        other => panic!("{other:?}"),
    });
    Seen { part, changes, chunk, mode_override: reply.mode_override }
}
