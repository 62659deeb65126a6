//! Which reply carries what, in each body mode.

use super::*;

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
    assert_eq!(
        send(
            exchange,
            with_modes(headers(&[], false), BodySendMode::Buffered, BodySendMode::Streamed)
        ),
        "headers"
    );
    assert_eq!(send(exchange, body("{}", true)), "body header=:1 metadata=:1");
    assert_eq!(send(exchange, response_body("token", false)), "response-body");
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
