//! Reads the headers and metadata in Envoy's messages.

use std::net::SocketAddr;
use std::str::FromStr;

use envoy_types::pb::envoy::config::core::v3::{HeaderValue, Metadata};
use envoy_types::pb::envoy::service::ext_proc::v3::HttpHeaders;
use envoy_types::pb::google::protobuf::Value;
use envoy_types::pb::google::protobuf::value::Kind;

use super::{LB_NAMESPACE, ROUTING_HEADERS, SERVED, SUBSET, SUBSET_NAMESPACE};
use crate::schedule::Subset;

fn find<'a>(headers: &'a HttpHeaders, name: &str) -> Option<&'a HeaderValue> {
    headers.headers.as_ref()?.headers.iter().find(|header| header.key.eq_ignore_ascii_case(name))
}

/// The header `name`, if it is present and parses.
pub(super) fn header<T: FromStr>(headers: &HttpHeaders, name: &str) -> Option<T> {
    let header = find(headers, name)?;
    let text = if header.raw_value.is_empty() {
        &header.value
    } else {
        str::from_utf8(&header.raw_value).ok()?
    };
    text.parse().ok()
}

/// The routing headers that the client set.
pub(super) fn forged_headers(headers: &HttpHeaders) -> Vec<String> {
    ROUTING_HEADERS
        .into_iter()
        .filter(|name| find(headers, name).is_some())
        .map(String::from)
        .collect()
}

fn text(value: &Value) -> Option<&str> {
    match &value.kind {
        Some(Kind::StringValue(text)) => Some(text),
        _ => None,
    }
}

/// Who served, on response headers.
pub(super) fn served(metadata: &Metadata) -> Option<SocketAddr> {
    text(metadata.filter_metadata.get(LB_NAMESPACE)?.fields.get(SERVED)?)?.parse().ok()
}

pub(super) fn take_subset_hint(metadata: &mut Metadata) -> Option<Value> {
    metadata.filter_metadata.get_mut(SUBSET_NAMESPACE)?.fields.remove(SUBSET)
}

/// Gateways send a list, or one string with commas. Any other value allows nothing.
pub(super) fn subset(hint: &Value) -> Subset {
    let values = match &hint.kind {
        Some(Kind::ListValue(list)) => &list.values[..],
        _ => std::slice::from_ref(hint),
    };
    Subset::parse(values.iter().filter_map(text).flat_map(|entries| entries.split(',')))
}
