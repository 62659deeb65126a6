//! Tokens and times, read from responses as they pass.

use futures_util::{StreamExt, stream};
use podpick::extproc::TENANT_HEADERS;
use podpick::sim::chat_request;
use podpick::sim::envoy::Mode;
use podpick::sim::load::client;
use podpick::sim::pod::SPLIT_HEADER;

use crate::support::requests::{CHAT, Call};
use crate::support::{Setup, Stack};

#[tokio::test]
async fn usage_is_exact_and_bytes_are_unchanged_under_every_split() {
    let stack = Stack::start(Mode::FullDuplex).await;
    let usage = r#"{"usage":{"prompt_tokens":11,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":4}}}"#;
    let mut calls = Vec::new();
    for (field, end) in
        [("data: ", "\n\n"), ("data:", "\n\n"), ("data: ", "\r\n\r\n"), ("data:", "\r\n\r\n")]
    {
        let events = [r#"{"text":"é€"}"#, "{\"junk", usage, usage]
            .map(|it| format!("{field}{it}{end}"))
            .concat();
        let call = Call::new("POST", CHAT, events).header("content-type", "text/event-stream");
        calls.extend((1..call.body.len()).map(|at| call.clone().header(SPLIT_HEADER, at).echoed()));
    }
    let count = calls.len() as f64;
    let check = async |call: Call| assert_eq!(stack.send(call.clone()).await.body, call.body);
    stream::iter(calls).for_each_concurrent(16, check).await;
    stack.picker.assert_idle().await;
    for (figure, each) in [("input_tokens", 11.0), ("output_tokens", 7.0), ("cached_tokens", 4.0)] {
        assert_eq!(stack.picker.sum_and_count(figure).await, (each * count, count), "{figure}");
    }
}

#[tokio::test]
async fn half_an_event_is_not_held_back() {
    let stack = Stack::start(Mode::FullDuplex).await;
    let request = http::Request::post(stack.envoy.chat_url().unwrap())
        .header("content-type", "text/event-stream")
        .header(SPLIT_HEADER, 9)
        .header("x-sim-echo", 1)
        .header("x-sim-hold", "body");
    let response = client(false).request(request.body("data: {\"a\":1}\n\n".into()).unwrap()).await;
    let mut chunks = axum::body::Body::new(response.unwrap().into_body()).into_data_stream();
    let first = tokio::time::timeout(crate::support::PATIENCE, chunks.next()).await;
    assert_eq!(first.unwrap().unwrap().unwrap(), "data: {\"a");
}

#[tokio::test]
async fn times_are_recorded_where_the_response_shows_them() {
    for (mode, has_tokens, has_times) in [
        ("FULL_DUPLEX_STREAMED", true, true),
        ("STREAMED", true, true),
        ("BUFFERED", true, false),
        ("NONE", false, false),
    ] {
        let mut setup = Setup::new(Mode::FullDuplex);
        (setup.engine.first_token_ms, setup.engine.token_ms) = (300, 100);
        let stack = setup
            .start_with(|envoy, _| {
                envoy.ext_proc().unwrap()["processing_mode"]["response_body_mode"] = mode.into()
            })
            .await;
        stack
            .send(Call::new("POST", CHAT, chat_request("small", 100, 5)))
            .await
            .assert_whole_stream(5);
        assert_eq!(stack.send(Call::chat("absent")).await.status, 404);
        stack.picker.assert_idle().await;

        let page = stack.picker.metrics_page().await;
        assert_eq!(page.contains("request_output_tokens"), has_tokens, "{mode}");
        assert_eq!(page.contains("request_ttft_seconds"), has_times, "{mode}");
        let (duration, count) = stack.picker.sum_and_count("duration_seconds").await;
        assert!(duration >= 0.7 && count == 2.0, "{mode}: {duration}");
        if has_times {
            let (first_token, count) = stack.picker.sum_and_count("ttft_seconds").await;
            let (per_token, _) = stack.picker.sum_and_count("streaming_tpot_seconds").await;
            assert!(first_token >= 0.3 && count == 1.0 && page.contains(r#"streaming="true""#));
            assert!(per_token > 0.0 && (0.7..=duration).contains(&(first_token + 4.0 * per_token)));
        }
    }
}

#[tokio::test]
async fn junk_names_add_no_series_and_a_real_model_keeps_its_label() {
    let stack = Stack::start(Mode::FullDuplex).await;
    let flood = async |names: std::ops::Range<u32>| {
        let send = async |name: u32| {
            drop(
                stack
                    .send(
                        Call::chat(&format!("junk-{name}"))
                            .header(TENANT_HEADERS[0], name)
                            .echoed(),
                    )
                    .await,
            )
        };
        stream::iter(names).for_each_concurrent(16, send).await;
        stack.picker.assert_idle().await;
        stack.picker.metrics_page().await.lines().count()
    };
    assert_eq!(flood(0..10).await, flood(10..2000).await);
    stack.send(Call::chat("large").header(TENANT_HEADERS[0], "team")).await.assert_whole_stream(3);
    let requests = async |labels| stack.picker.metric("llm_d_epp_request_total", labels).await;
    assert_eq!(requests(&[r#"model_name="large""#, r#"fairness_id="team""#]).await, 1.0);
    assert_eq!(requests(&[r#"model_name="other""#, r#"fairness_id="other""#]).await, 2000.0);
}
