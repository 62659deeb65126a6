//! Requests and settings that get no route.

use super::*;
use crate::pool::Endpoint;
use crate::schedule::{self, Scorer};

#[test]
fn settings_that_cannot_route_are_an_error() {
    let grpc_mode = with_modes(headers(&[], false), BodySendMode::Grpc, BodySendMode::None);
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
    exchange.expect(2 << 20).unwrap();
    assert_eq!(seen(exchange.next_reply().unwrap()).part, "413");

    let exchange = &mut lean(&pool(1));
    send(exchange, headers(&[], true));
    let most = MAX_ENVELOPE_BYTES + exchange.router.settings.memory_budget;
    exchange.expect(most).unwrap();
    assert!(!exchange.is_over());
    assert_eq!(exchange.expect(most + 1).unwrap_err().code(), Code::ResourceExhausted);
}

#[test]
fn the_limits_on_headers_are_exact() {
    for (past, refused) in [(0, false), (1, true)] {
        let many = headers(&vec![("a", "b"); MAX_HEADERS + past], true);
        assert_eq!(send(&mut lean(&pool(1)), many) == "413", refused);

        let of_size = |size| headers(&[("a", &"b".repeat(size))], true).encode_to_vec();
        let framing = of_size(100_000).len() - 100_000;
        let large = Bytes::from(of_size(MAX_ENVELOPE_BYTES - framing + past));
        let mut exchange = lean(&pool(1));
        exchange.decode(large.clone(), Instant::now()).unwrap();
        assert_eq!(exchange.is_over(), refused);

        let mut forwarded = lean(&pool(1));
        send(&mut forwarded, headers(&[], true));
        assert_eq!(forwarded.decode(large, Instant::now()).is_err(), refused);
    }
    for message in [body(vec![0; 2 << 20], true), response_body(vec![0; 2 << 20], true)] {
        assert!(envelope::is_within_limit(&message.encode_to_vec().into()));
    }
}

#[test]
fn a_withheld_body_that_cannot_be_expanded_is_refused() {
    let mut exchange = open(&pool(1), BodyMode::Streamed, BodyMode::None);
    let head = headers(&[(REWRITE_HEADERS[0], "other"), ("content-encoding", "gzip")], false);
    for message in [head, body("not gzip", true)] {
        exchange.receive(message, Instant::now()).unwrap();
    }
    assert!(exchange.poll_route(&mut Context::from_waker(std::task::Waker::noop())).is_ready());
    let last = std::iter::from_fn(|| exchange.next_reply()).last();
    assert_eq!(last, Some(reply::refuse(&Refusal::Corrupt)));
}

#[test]
fn a_plugin_that_panics_fails_one_request() {
    struct Fragile;
    impl Scorer for Fragile {
        fn score(&self, context: &schedule::Context<'_>, _: &[&Endpoint], _: &mut [f64]) {
            assert_ne!(context.request.model, "bad");
        }
    }
    for config in ["", "featureGates: [flowControl]"] {
        let (pool, mut config) = (pool(1), load(config).unwrap());
        config.plan.primary.scorers[0].0.plugin = Arc::new(Fragile);
        let router = lean(&pool).router.clone();
        router.set_routing(Routing::new(pool.clone(), config.plan, config.handling));
        let [mut bad, mut good] = [(); 2].map(|()| Exchange::new(router.clone(), Instant::now()));
        assert_eq!(send(&mut bad, body(r#"{"model":"bad"}"#, true)), "500");
        assert_eq!(
            send(&mut good, body(r#"{"model":"good"}"#, true)),
            "body header=:1 model=good metadata=:1"
        );
        assert_eq!(counts(&pool), [1]);
    }
}
