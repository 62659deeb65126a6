//! Reads the headers and metadata in Envoy's messages.

use std::collections::HashMap;
use std::net::SocketAddr;

use envoy_types::pb::envoy::config::core::v3::{HeaderValue, Metadata};
use envoy_types::pb::envoy::service::ext_proc::v3::HttpHeaders;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};

use super::{LB_NAMESPACE, SERVED, SUBSET, SUBSET_NAMESPACE};
use crate::request::Headers;
use crate::schedule::Subset;

pub(super) fn headers(message: HttpHeaders) -> Headers {
    let pair = |HeaderValue { key, value, raw_value }| {
        (key, if raw_value.is_empty() { value.into_bytes() } else { raw_value })
    };
    message.headers.unwrap_or_default().headers.into_iter().map(pair).collect()
}

fn text(value: &Value) -> Option<&str> {
    match &value.kind {
        Some(Kind::StringValue(text)) => Some(text),
        _ => None,
    }
}

/// Who served, on response headers: by a gateway's metadata, or else by Envoy's attribute.
pub(super) fn served(
    metadata: &Metadata,
    attributes: &HashMap<String, Struct>,
) -> Option<SocketAddr> {
    let stated = metadata.filter_metadata.get(LB_NAMESPACE).and_then(|it| it.fields.get(SERVED));
    let attribute = || attributes.values().find_map(|it| it.fields.get("upstream.address"));
    text(stated.or_else(attribute)?)?.parse().ok()
}

/// The same for the conformance tests, in the words that they look for.
pub(super) fn served_report(served: Option<SocketAddr>, metadata: &Metadata) -> String {
    match (served, metadata.filter_metadata.contains_key(LB_NAMESPACE)) {
        (Some(address), _) => address.to_string(),
        (None, true) => "fail: missing destination endpoint served metadata".into(),
        (None, false) => "fail: missing envoy lb metadata".into(),
    }
}

/// Gateways send a list, or one string with commas. Any other value allows nothing.
pub(super) fn subset(metadata: &Metadata) -> Option<Subset> {
    let hint = metadata.filter_metadata.get(SUBSET_NAMESPACE)?.fields.get(SUBSET)?;
    let values = match &hint.kind {
        Some(Kind::ListValue(list)) => &list.values[..],
        _ => std::slice::from_ref(hint),
    };
    Some(Subset::parse(values.iter().filter_map(text).flat_map(|entries| entries.split(','))))
}
