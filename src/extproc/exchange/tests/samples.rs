//! Which responses are asked for in lean mode, and what their chunks touch.

use std::time::Duration;

use super::*;
use crate::pool::fixtures::endpoint;

fn lean_opening(end: bool) -> ProcessingRequest {
    with_modes(headers(&[], end), BodySendMode::Buffered, BodySendMode::None)
}

fn is_asked_for(
    mut exchange: Exchange,
    request: ProcessingRequest,
    response: ProcessingRequest,
) -> bool {
    send(&mut exchange, request);
    replies(&mut exchange, response)[0].mode_override.is_some()
}

#[test]
fn only_a_success_with_a_body_is_asked_for() {
    let asked =
        [("200", false), ("200", true), ("404", false), ("503", false)].map(|(status, end)| {
            is_asked_for(lean(&pool(1)), lean_opening(true), response_with(status, end))
        });
    assert_eq!(asked, [true, false, false, false]);
}

#[test]
fn an_envoy_that_would_ignore_it_or_states_no_modes_is_not_asked() {
    let mut eager = lean_opening(true);
    eager.protocol_config.as_mut().unwrap().send_body_without_waiting_for_header_response = true;
    let full_duplex =
        with_modes(headers(&[], true), BodySendMode::FullDuplexStreamed, BodySendMode::None);
    for request in [eager, full_duplex, headers(&[], true)] {
        assert!(!is_asked_for(lean(&pool(1)), request, response_headers()));
    }
}

#[test]
fn one_in_so_many_is_drawn_and_not_in_step_with_a_client() {
    for (one_in, expected) in [(0, [0, 0]), (1, [5000, 2500]), (50, [100, 50])] {
        let router = sampling(&pool(1), one_in).router.clone();
        let open = || Exchange::new(router.clone(), Instant::now());
        let asked: Vec<_> = (0..5000)
            .filter(|_| is_asked_for(open(), lean_opening(true), response_headers()))
            .collect();
        let even = asked.iter().filter(|it| *it % 2 == 0).count();
        assert_eq!(asked.len(), expected[0], "one in {one_in}");
        assert!(even.abs_diff(expected[1]) <= 15, "{even} at one in {one_in}");
    }
}

#[test]
fn a_samples_first_token_is_left_to_the_engines_counter() {
    for (mode, stays) in [(BodySendMode::None, true), (BodySendMode::Streamed, false)] {
        let pool = pool(1);
        let backlog = || endpoint(&pool, 1).backlog().wait(1.0, Duration::ZERO);
        let exchange = &mut lean(&pool);
        send(exchange, with_modes(headers(&[], false), BodySendMode::Buffered, mode));
        send(exchange, body(format!(r#"{{"prompt":"{}"}}"#, "word".repeat(9000)), true));
        let work = backlog();
        assert!(work > 0.0);
        send(exchange, response_headers());
        assert_eq!(send(exchange, response_body("token", false)), "response-body");
        assert_eq!(backlog(), if stays { work } else { 0.0 });
    }
}
