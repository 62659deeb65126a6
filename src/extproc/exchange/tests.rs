use envoy_types::pb::envoy::config::core::v3::{HeaderMap, HeaderValue};
use envoy_types::pb::envoy::service::ext_proc::v3::body_mutation::Mutation;
use envoy_types::pb::envoy::service::ext_proc::v3::processing_response::Response;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    CommonResponse, HttpTrailers, ProtocolConfiguration,
};
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{ListValue, Struct, Value};
use proptest::prelude::*;

use super::*;
use crate::config::tests::load;
use crate::extproc::Routing;
use crate::extproc::{
    DESTINATION, LB_NAMESPACE, MODEL_NAME, REWRITE_HEADERS, SERVED, SUBSET, SUBSET_NAMESPACE,
    Settings,
};
use crate::observe::{FlowMetrics, RequestMetrics};
use crate::pool::Pool;
use crate::pool::fixtures::{counts, leases, pool};

const LIMIT: usize = 200_000;

fn open(pool: &Arc<Pool>, request: BodyMode, response: BodyMode) -> Exchange {
    let settings = Settings {
        assumed_modes: Modes { request, response },
        max_body_bytes: LIMIT,
        memory_budget: 8 * LIMIT,
        honours_subset: true,
        emits_scores: false,
        sample_one_in: 0,
    };
    let metrics = RequestMetrics::register(pool.clone(), &prometheus::Registry::new()).unwrap();
    let config = load("").unwrap();
    let router = Router::new(
        Routing::new(pool.clone(), config.plan, config.handling),
        settings,
        metrics.into(),
        FlowMetrics::register("pool", &prometheus::Registry::new()).unwrap(),
    );
    Exchange::new(Arc::new(router), Instant::now())
}

fn full_duplex(pool: &Arc<Pool>) -> Exchange {
    open(pool, BodyMode::FullDuplex, BodyMode::FullDuplex)
}

fn lean(pool: &Arc<Pool>) -> Exchange {
    open(pool, BodyMode::Buffered, BodyMode::None)
}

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

fn headers(pairs: &[(&str, &str)], end: bool) -> ProcessingRequest {
    message(Message::RequestHeaders(http_headers(pairs, end)))
}

fn http_body(bytes: impl Into<Vec<u8>>, end_of_stream: bool) -> HttpBody {
    HttpBody { body: bytes.into(), end_of_stream, ..Default::default() }
}

fn body(bytes: impl Into<Vec<u8>>, end: bool) -> ProcessingRequest {
    message(Message::RequestBody(http_body(bytes, end)))
}

fn trailers() -> ProcessingRequest {
    message(Message::RequestTrailers(HttpTrailers::default()))
}

fn response_headers() -> ProcessingRequest {
    message(Message::ResponseHeaders(http_headers(&[(":status", "200")], false)))
}

fn response_body(bytes: impl Into<Vec<u8>>, end: bool) -> ProcessingRequest {
    message(Message::ResponseBody(http_body(bytes, end)))
}

fn response_trailers() -> ProcessingRequest {
    message(Message::ResponseTrailers(HttpTrailers::default()))
}

fn with_metadata(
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

fn served_by(port: u16) -> ProcessingRequest {
    with_metadata(
        response_headers(),
        LB_NAMESPACE,
        SERVED,
        Kind::StringValue(format!("127.0.0.1:{port}")),
    )
}

fn with_modes(
    message: ProcessingRequest,
    request_body_mode: i32,
    response_body_mode: i32,
) -> ProcessingRequest {
    let config =
        ProtocolConfiguration { request_body_mode, response_body_mode, ..Default::default() };
    ProcessingRequest { protocol_config: Some(config), ..message }
}

/// A reply, reduced to what Envoy acts on.
#[derive(Default)]
struct Seen {
    part: String,
    /// Removed headers, set headers and metadata.
    changes: Vec<String>,
    chunk: Option<(Vec<u8>, bool)>,
}

fn seen(reply: ProcessingResponse) -> Seen {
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
    Seen { part, changes, chunk }
}

fn replies(exchange: &mut Exchange, message: ProcessingRequest) -> Vec<Seen> {
    exchange.receive(message, Instant::now()).unwrap();
    assert!(exchange.poll_route(&mut Context::from_waker(std::task::Waker::noop())).is_ready());
    std::iter::from_fn(|| exchange.next_reply()).map(seen).collect()
}

/// The replies to `message` as text, such as `headers header=:1 metadata=:1; body 12 end`.
fn send(exchange: &mut Exchange, message: ProcessingRequest) -> String {
    let describe = |Seen { part, changes, chunk }| {
        let chunk =
            chunk.map(|(bytes, end)| format!("{}{}", bytes.len(), if end { " end" } else { "" }));
        [part].into_iter().chain(changes).chain(chunk).collect::<Vec<_>>().join(" ")
    };
    let all: Vec<_> = replies(exchange, message).into_iter().map(describe).collect();
    all.join("; ").replace("127.0.0.1", "")
}

#[test]
fn full_duplex_holds_the_headers_until_the_body_ends() {
    let pool = pool(1);
    let exchange = &mut full_duplex(&pool);
    assert_eq!(send(exchange, headers(&[], false)), "");
    assert_eq!(send(exchange, body(r#"{"mod"#, false)), "");
    assert_eq!(send(exchange, body(r#"el":"m"}"#, false)), "");
    assert_eq!(counts(&pool), [0]);
    assert_eq!(
        send(exchange, body("", true)),
        "headers header=:1 model=m metadata=:1; body 13 end"
    );
    assert_eq!(pool.report()[0].models["m"], 1);
    assert_eq!(send(exchange, response_headers()), "response-headers");
    assert_eq!(send(exchange, response_body("token", false)), "response-body 5");
    assert_eq!(send(exchange, response_body("", true)), "response-body 0 end");
}

#[test]
fn full_duplex_replies_stay_under_64_kb() {
    let exchange = &mut full_duplex(&pool(1));
    send(exchange, headers(&[], false));
    assert_eq!(
        send(exchange, body([b'x'; 124_001], true)),
        "headers header=:1 metadata=:1; body 62000; body 62000; body 1 end"
    );
    assert_eq!(
        send(exchange, response_body([b'x'; 124_000], true)),
        "response-body 62000; response-body 62000 end"
    );
}

#[test]
fn a_buffered_body_carries_the_pick_with_or_without_its_end_flag() {
    for end in [true, false] {
        let exchange = &mut lean(&pool(1));
        assert_eq!(send(exchange, headers(&[], false)), "headers");
        assert_eq!(send(exchange, body("{}", end)), "body header=:1 metadata=:1");
        assert_eq!(send(exchange, trailers()), "trailers");
    }
}

#[test]
fn the_headers_carry_the_pick_when_no_body_can() {
    use BodyMode::{Buffered, FullDuplex, Streamed};
    for (mode, end) in
        [(FullDuplex, true), (Buffered, true), (Streamed, false), (BodyMode::None, false)]
    {
        let exchange = &mut open(&pool(1), mode, BodyMode::None);
        assert_eq!(send(exchange, headers(&[], end)), "headers header=:1 metadata=:1");
    }
}

#[test]
fn trailers_end_a_full_duplex_body_that_has_no_end_flag() {
    let exchange = &mut full_duplex(&pool(1));
    send(exchange, headers(&[], false));
    send(exchange, body("{}", false));
    assert_eq!(send(exchange, trailers()), "headers header=:1 metadata=:1; body 2; trailers");
    assert_eq!(send(exchange, response_trailers()), "response-trailers");
}

#[test]
fn a_repeated_end_flag_makes_no_second_pick_or_body() {
    let pool = pool(1);
    let exchange = &mut full_duplex(&pool);
    send(exchange, headers(&[], false));
    assert_eq!(send(exchange, body("{}", true)), "headers header=:1 metadata=:1; body 2 end");
    assert_eq!(send(exchange, body("{}", true)), "");
    assert_eq!(counts(&pool), [1]);
    assert_eq!(send(exchange, response_body("ok", true)), "response-body 2 end");
    assert_eq!(send(exchange, response_body("ok", true)), "");
}

#[test]
fn protocol_config_overrules_the_assumed_modes() {
    let exchange = &mut full_duplex(&pool(1));
    assert_eq!(send(exchange, with_modes(headers(&[], false), 2, 1)), "headers");
    assert_eq!(send(exchange, body("{}", true)), "body header=:1 metadata=:1");
    assert_eq!(send(exchange, response_body("token", false)), "response-body");
}

#[test]
fn settings_that_cannot_route_are_an_error() {
    let grpc_mode = with_modes(headers(&[], false), 5, 0);
    assert_eq!(
        lean(&pool(1)).receive(grpc_mode, Instant::now()).unwrap_err().code(),
        tonic::Code::Unimplemented
    );
    let observing = ProcessingRequest { observability_mode: true, ..headers(&[], true) };
    assert!(
        lean(&pool(1))
            .receive(observing, Instant::now())
            .unwrap_err()
            .message()
            .contains("observability_mode")
    );
}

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
fn the_body_limit_is_exact_however_the_size_shows() {
    let pool = pool(1);
    for (size, refused) in [(LIMIT, false), (LIMIT + 1, true)] {
        let declared =
            send(&mut lean(&pool), headers(&[("content-length", &size.to_string())], false));
        assert_eq!(declared == "413", refused);
        assert_eq!(send(&mut lean(&pool), body(vec![0; size], true)) == "413", refused);
        let exchange = &mut full_duplex(&pool);
        send(exchange, body(vec![0; size - 1], false));
        assert_eq!(send(exchange, body([0], false)) == "413", refused);
    }
}

#[test]
fn an_oversized_message_is_refused_unread_unless_it_is_the_response() {
    let exchange = &mut lean(&pool(1));
    exchange.expect(2 << 20);
    assert_eq!(seen(exchange.next_reply().unwrap()).part, "413");

    let exchange = &mut lean(&pool(1));
    send(exchange, headers(&[], true));
    exchange.expect(2 << 20);
    assert!(!exchange.is_over());
}

#[test]
fn a_rewrite_keeps_the_length_right_in_each_mode() {
    use BodyMode::{Buffered, FullDuplex, Streamed};
    let asked = [(REWRITE_HEADERS[0], "long"), ("content-length", "13")];
    let routed = "header=:1 model=long content-length=16 metadata=:1";
    for (mode, expected) in [
        (FullDuplex, format!("|headers {routed}; body 16 end")),
        (Buffered, format!("headers|body {routed} 16")),
        (Streamed, "headers -content-length header=:1 model=long metadata=:1|body 16".into()),
    ] {
        let pool = pool(1);
        let exchange = &mut open(&pool, mode, BodyMode::None);
        let sent =
            [headers(&asked, false), body(r#"{"model":"m"}"#, true)].map(|it| send(exchange, it));
        assert_eq!(sent.join("|"), expected);
        assert_eq!(pool.report()[0].models, [("long".into(), 1)].into());
    }
}

#[test]
fn a_streamed_body_that_is_withheld_is_never_lost_to_trailers() {
    for (length, expected) in [("13", "body 0|body 13|trailers"), ("", "body 0|body 0|411")] {
        let exchange = &mut open(&pool(1), BodyMode::Streamed, BodyMode::None);
        send(exchange, headers(&[(REWRITE_HEADERS[1], "b"), ("content-length", length)], false));
        let rest = [body(r#"{"model""#, false), body(r#":"a"}"#, false), trailers()];
        assert_eq!(rest.map(|it| send(exchange, it)).join("|"), expected);
    }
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

fn any_mode() -> impl Strategy<Value = BodyMode> {
    prop::sample::select(vec![
        BodyMode::FullDuplex,
        BodyMode::Buffered,
        BodyMode::Streamed,
        BodyMode::None,
    ])
}

fn any_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        4 => prop::collection::vec(any::<u8>(), 0..8),
        2 => Just(br#"{"model":"m"}"#.to_vec()),
        1 => (60_000..130_000usize).prop_map(|size| (0..size).map(|it| (it % 251) as u8).collect()),
    ]
}

fn any_message() -> impl Strategy<Value = ProcessingRequest> {
    prop_oneof![
        2 => any::<bool>().prop_map(|end| headers(&[], end)),
        4 => (any_bytes(), any::<bool>()).prop_map(|(bytes, end)| body(bytes, end)),
        1 => Just(trailers()),
        1 => Just(response_headers()),
        1 => (1..5u16).prop_map(served_by),
        2 => (any_bytes(), any::<bool>()).prop_map(|(bytes, end)| response_body(bytes, end)),
        1 => Just(response_trailers()),
        1 => Just(ProcessingRequest::default()),
        1 => (0..5, 0..5).prop_map(|(request, response)| with_modes(headers(&[], false), request, response)),
    ]
}

proptest! {
    #[test]
    fn any_messages_in_any_order_pick_and_count_at_most_once(
        pods in 0..4u16,
        modes in (any_mode(), any_mode()),
        messages in prop::collection::vec(any_message(), 0..12),
    ) {
        let pool = pool(pods);
        let mut exchange = open(&pool, modes.0, modes.1);
        let (mut picks, mut refused, mut served) = (0, false, None);
        for message in messages {
            if matches!(message.request, Some(Message::ResponseHeaders(_))) && !refused {
                served.get_or_insert(message.metadata_context.is_some());
            }
            for reply in replies(&mut exchange, message) {
                prop_assert!(!refused, "a reply after a refusal");
                refused = reply.part.parse::<u16>().is_ok();
                picks += reply.changes.iter().filter(|it| it.starts_with("metadata=")).count();
                prop_assert!(reply.chunk.is_none_or(|(bytes, _)| bytes.len() < 64_000));
            }
            prop_assert!(picks + usize::from(refused) <= 1);
            prop_assert_eq!(counts(&pool).iter().sum::<u32>(), u32::from(picks == 1 || served == Some(true)));
        }
        drop(exchange);
        prop_assert_eq!(counts(&pool), vec![0; pods.into()]);
    }

    #[test]
    fn full_duplex_returns_each_body_whole_and_ends_it_once(
        chunks in prop::collection::vec(any_bytes(), 1..5).prop_filter("over the limit", |it| it.concat().len() <= LIMIT),
        has_trailers: bool,
    ) {
        let mut exchange = full_duplex(&pool(1));
        let ends = |index| !has_trailers && index == chunks.len() - 1;
        let mut script = vec![headers(&[], false)];
        script.extend(chunks.iter().enumerate().map(|(index, it)| body(&it[..], ends(index))));
        script.extend(has_trailers.then(trailers));
        script.push(response_headers());
        script.extend(chunks.iter().enumerate().map(|(index, it)| response_body(&it[..], ends(index))));
        let all: Vec<_> = script.into_iter().flat_map(|it| replies(&mut exchange, it)).collect();

        prop_assert_eq!(&all[0].part, "headers");
        for part in ["body", "response-body"] {
            let (pieces, flags): (Vec<_>, Vec<_>) = all.iter().filter(|it| it.part == part).filter_map(|it| it.chunk.clone()).unzip();
            prop_assert!(pieces.concat() == chunks.concat());
            prop_assert_eq!(flags.iter().position(|&end| end), (!has_trailers).then(|| flags.len() - 1));
        }
    }
}

#[test]
fn a_plugin_that_panics_fails_one_request() {
    struct Fragile;
    impl crate::schedule::Scorer for Fragile {
        fn score(
            &self,
            context: &crate::schedule::Context<'_>,
            _: &[&crate::pool::Endpoint],
            _: &mut [f64],
        ) {
            assert_ne!(context.request.model, "bad");
        }
    }
    for config in ["", "featureGates: [flowControl]"] {
        let (pool, mut config) = (pool(1), load(config).unwrap());
        config.plan.primary.scorers[0].0.plugin = Arc::new(Fragile);
        let router = lean(&pool).router.clone();
        router.set_routing(Routing::new(pool.clone(), config.plan, config.handling));
        let outcomes = ["bad", "good"].map(|model| {
            let body = format!(r#"{{"model":"{model}"}}"#).into_bytes();
            let request = Incoming {
                arrived: Instant::now(),
                headers: Headers::default(),
                subset: None,
                body,
                claim: router.budget.claim(),
            };
            router.clone().route(request, false).now_or_never().unwrap()
        });
        assert!(matches!(outcomes, [Err(Refusal::Internal), Ok(_)]));
        assert_eq!(counts(&pool), [1]);
    }
}

#[test]
fn a_withheld_body_that_cannot_be_expanded_is_refused() {
    let mut exchange = open(&pool(1), BodyMode::Streamed, BodyMode::None);
    let head = headers(&[(REWRITE_HEADERS[0], "other"), ("content-encoding", "gzip")], false);
    for message in [head, message(Message::RequestBody(http_body("not gzip", true)))] {
        exchange.receive(message, Instant::now()).unwrap();
    }
    assert!(exchange.poll_route(&mut Context::from_waker(std::task::Waker::noop())).is_ready());
    let last = std::iter::from_fn(|| exchange.next_reply()).last();
    assert_eq!(last, Some(reply::refuse(&Refusal::Corrupt)));
}
