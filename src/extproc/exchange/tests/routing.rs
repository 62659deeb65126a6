//! The headers and metadata that steer a request, and where it is counted.

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{ListValue, Value};

use super::*;
use crate::extproc::{SUBSET, SUBSET_NAMESPACE};
use crate::pool::fixtures::leases;

#[test]
fn only_the_routing_headers_that_a_client_set_are_removed() {
    let forged = [
        (DESTINATION, "10.0.0.9:1"),
        ("x-prefiller-host-port", "a"),
        ("x-prefiller-host-port", "b"),
        ("accept", "*/*"),
    ];
    assert_eq!(
        send(&mut full_duplex(&pool(1)), headers(&forged, true)),
        "headers -x-prefiller-host-port header=:1 metadata=:1"
    );
    // At once, in case a fail-open Envoy loses the picker before the body.
    assert_eq!(
        send(&mut lean(&pool(1)), headers(&forged, false)),
        format!("headers -{DESTINATION} -x-prefiller-host-port")
    );
}

#[test]
fn the_subset_hint_is_read_in_each_form_from_any_message() {
    let text = |text: &str| Kind::StringValue(text.into());
    let list = |texts: &[&str]| {
        Kind::ListValue(ListValue {
            values: texts.iter().map(|it| Value { kind: Some(text(it)) }).collect(),
        })
    };
    for (hint, expected) in [
        (list(&["127.0.0.1:2", "127.0.0.1:9"]), "body header=:2 metadata=:2"),
        (text("127.0.0.1:9, 127.0.0.1:2"), "body header=:2 metadata=:2"),
        (list(&["127.0.0.1:9"]), "503"),
        (list(&[]), "503"),
        (Kind::BoolValue(true), "503"),
    ] {
        for on_headers in [true, false] {
            let pool = pool(2);
            let _busy = leases(&pool, 2, "", 3);
            let hinted = |message, here| {
                if here {
                    with_metadata(message, SUBSET_NAMESPACE, SUBSET, hint.clone())
                } else {
                    message
                }
            };
            let exchange = &mut lean(&pool);
            send(exchange, hinted(headers(&[], false), on_headers));
            assert_eq!(send(exchange, hinted(body("{}", true), !on_headers)), expected);
        }
    }
}

#[test]
fn the_count_follows_the_pod_that_served() {
    let pool = pool(2);
    let _busy = leases(&pool, 2, "", 3);
    let exchange = &mut lean(&pool);
    send(exchange, headers(&[], true));
    assert_eq!(counts(&pool), [1, 3]);
    send(exchange, served_by(2));
    assert_eq!(counts(&pool), [0, 4]);
}

#[test]
fn a_request_that_went_on_without_a_pick_is_counted_where_it_was_served() {
    let pool = pool(2);
    let exchange = &mut lean(&pool);
    send(exchange, headers(&[], false));
    send(exchange, served_by(2));
    assert_eq!(counts(&pool), [0, 1]);
}

#[test]
fn a_name_that_no_header_can_hold_is_not_put_in_one() {
    let exchange = &mut lean(&pool(1));
    send(exchange, headers(&[], false));
    assert_eq!(
        send(exchange, body(r#"{"model":"a\r\nb: c"}"#, true)),
        "body header=:1 metadata=:1"
    );
}

#[test]
fn a_gateways_own_model_header_stands() {
    let exchange = &mut lean(&pool(1));
    send(exchange, headers(&[(MODEL_NAME, "base")], false));
    assert_eq!(send(exchange, body(r#"{"model":"adapter"}"#, true)), "body header=:1 metadata=:1");
}
