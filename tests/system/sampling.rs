//! In lean mode, a sample of responses is read, and lean mode's promises hold for those too.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use podpick::sim::chat_request;
use podpick::sim::envoy::Mode;
use podpick::sim::load::client;
use podpick::sim::pod::{HOLD_HEADER, SPLIT_HEADER};
use podpick::sim::process::Signal;
use serde_json::json;
use tokio::task::JoinSet;

use crate::support::requests::{CHAT, Call, unrelated};
use crate::support::{PATIENCE, Setup, Stack, eventually};

fn sampling_all() -> Setup {
    Setup { flags: &["--sample-one-in=1"], ..Setup::new(Mode::Lean) }
}

/// How many were read, missed and skipped, once every request has ended.
async fn bodies(stack: &Stack) -> [f64; 3] {
    stack.picker.assert_idle().await;
    let count =
        async |outcome| stack.picker.metric("podpick_response_bodies_total", &[outcome]).await;
    [count("read").await, count("missed").await, count("skipped").await]
}

async fn chat_many(stack: &Stack, count: usize) {
    let chat = async |_| stack.send(Call::chat("small")).await.assert_whole_stream(3);
    stream::iter(0..count).for_each_concurrent(16, chat).await;
}

/// Starts chats that are held after their first token, and returns once each client has that token.
/// So each has been asked for, and is being read.
async fn begin_streams(stack: &Stack, count: usize, tokens: u32) -> JoinSet<String> {
    let mut running = JoinSet::new();
    for _ in 0..count {
        let request =
            http::Request::post(stack.envoy.chat_url().unwrap()).header(HOLD_HEADER, "body");
        let request = request.body(chat_request("small", 100, tokens).into()).unwrap();
        let response = client(false).request(request).await.unwrap();
        let mut chunks = axum::body::Body::new(response.into_body()).into_data_stream();
        let first = tokio::time::timeout(PATIENCE, chunks.next()).await.unwrap().unwrap().unwrap();
        running.spawn(async move {
            let rest: Vec<Bytes> =
                chunks.map(|it| it.expect("the response was cut")).collect().await;
            String::from_utf8([first.to_vec(), rest.concat()].concat()).unwrap()
        });
    }
    running
}

async fn assert_whole(running: JoinSet<String>, tokens: usize) {
    for text in tokio::time::timeout(PATIENCE, running.join_all()).await.expect("a response hung") {
        assert_eq!(text.matches("data: {").count(), tokens);
        assert!(text.ends_with("data: [DONE]\n\n"));
    }
}

#[tokio::test]
async fn a_sample_gives_tokens_and_times_and_says_that_it_is_one() {
    let mut setup = sampling_all();
    (setup.engine.first_token_ms, setup.engine.token_ms) = (300, 50);
    let stack = setup.start().await;
    stack.send(Call::chat("small")).await.assert_whole_stream(3);
    let whole = json!({"model": "small", "prompt": "Hello", "max_tokens": 5});
    assert_eq!(
        stack.send(Call::new("POST", "/v1/completions", whole.to_string())).await.status,
        200
    );
    assert_eq!(stack.send(Call::chat("absent")).await.status, 404);
    assert_eq!(bodies(&stack).await, [2.0, 0.0, 0.0]);

    assert_eq!(stack.picker.sum_and_count("output_tokens").await, (8.0, 2.0));
    let first_token =
        stack.picker.metric("llm_d_epp_request_ttft_seconds_sum", &[r#"streaming="true""#]).await;
    let (per_token, _) = stack.picker.sum_and_count("streaming_tpot_seconds").await;
    assert!(first_token >= 0.3 && per_token > 0.0, "{first_token}, {per_token}");

    // The figures that only a sample gives are exactly those whose help says so.
    let unsampled = Setup { flags: &["--sample-one-in=0"], ..Setup::new(Mode::Lean) }.start().await;
    chat_many(&unsampled, 200).await;
    assert_eq!(bodies(&unsampled).await, [0.0, 0.0, 200.0]);
    let (page, without) =
        (stack.picker.metrics_page().await, unsampled.picker.metrics_page().await);
    let is_of_requests = |line: &&str| line.starts_with("# HELP llm_d_epp_re");
    for help in page.lines().filter(is_of_requests) {
        assert_eq!(help.contains("Sampled in lean mode"), !without.contains(help), "{help}");
    }
    assert_eq!(page.matches("Sampled in lean mode").count(), 7);
}

#[tokio::test]
async fn by_default_one_in_fifty_is_read_and_every_request_is_counted() {
    let mut setup = Setup::new(Mode::Lean);
    (setup.engine.first_token_ms, setup.engine.token_ms) = (0, 0);
    let stack = setup.start().await;
    chat_many(&stack, 1500).await;
    let [read, missed, skipped] = bodies(&stack).await;
    assert_eq!([read, missed, skipped], [30.0, 0.0, 1470.0]);
    assert_eq!(stack.picker.sum_and_count("output_tokens").await, (3.0 * read, read));
    assert_eq!(stack.picker.sum_and_count("duration_seconds").await.1, 1500.0);
    assert_eq!(stack.picker.metric("llm_d_epp_request_total", &[]).await, 1500.0);
}

#[tokio::test]
async fn a_samples_bytes_are_unchanged() {
    let stack = sampling_all().start().await;
    // The largest is several times Envoy's buffer.
    let sizes = [2, 70_000, 5_000_000];
    for (size, http2) in sizes.into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let call = Call { http2, ..Call::new("POST", CHAT, unrelated(size)) };
        let answer = stack.send(call.clone().header(SPLIT_HEADER, size / 2).echoed()).await;
        assert!(answer.body == call.body, "{size}");
    }
    assert_eq!(bodies(&stack).await, [6.0, 0.0, 0.0]);
    let seen = stack.picker.metric("llm_d_epp_response_size_bytes_sum", &[]).await;
    assert_eq!(seen, 2.0 * sizes.iter().sum::<usize>() as f64);
}

#[tokio::test]
async fn a_sample_is_counted_until_it_ends_or_its_client_leaves() {
    let stack = sampling_all().start().await;
    let (staying, leaving) = (begin_streams(&stack, 8, 3).await, begin_streams(&stack, 4, 3).await);
    assert_eq!(stack.picker.report().await["models"], json!({"small": 12}));
    drop(leaving);
    eventually(json!({"small": 8}), async || stack.picker.report().await["models"].clone()).await;
    stack.pods.iter().for_each(|pod| pod.release());
    assert_whole(staying, 3).await;
    assert_eq!(bodies(&stack).await, [12.0, 0.0, 0.0]);
}

#[tokio::test]
async fn an_envoy_that_ignores_the_override_serves_and_counts_as_before() {
    let only_buffered =
        json!([{"request_body_mode": "BUFFERED", "response_body_mode": "BUFFERED"}]);
    for (setting, value) in
        [("allow_mode_override", json!(false)), ("allowed_override_modes", only_buffered)]
    {
        let stack =
            sampling_all().start_with(|envoy, _| envoy.ext_proc().unwrap()[setting] = value).await;
        let running = begin_streams(&stack, 8, 3).await;
        assert_eq!(stack.picker.report().await["models"], json!({"small": 8}));
        stack.pods.iter().for_each(|pod| pod.release());
        assert_whole(running, 3).await;
        assert_eq!(bodies(&stack).await, [0.0, 8.0, 0.0], "{setting}");
        assert!(!stack.picker.metrics_page().await.contains("request_ttft_seconds"));
    }
}

/// Freezes the picker, and lets the pods go on, so that Envoy holds chunks that get no answer.
async fn freeze_with_chunks_under_way(stack: &Stack) {
    stack.picker.process.signal(Signal::SIGSTOP).unwrap();
    stack.pods.iter().for_each(|pod| pod.release());
    tokio::time::sleep(Duration::from_millis(300)).await;
}

#[tokio::test]
async fn killing_the_picker_cuts_no_sample() {
    let mut setup = sampling_all();
    (setup.engine.first_token_ms, setup.engine.token_ms) = (0, 5);
    let mut stack = setup.start().await;
    // Unanswered at the kill are: only the end of the stream, all the rest, and a part of the rest.
    let mut groups = Vec::new();
    for tokens in [1, 3, 300] {
        groups.push((begin_streams(&stack, 4, tokens).await, tokens as usize));
    }
    freeze_with_chunks_under_way(&stack).await;
    assert!(groups.iter_mut().all(|(running, _)| running.try_join_next().is_none()));
    stack.picker.kill().await;
    for (running, tokens) in groups {
        assert_whole(running, tokens).await;
    }
}

#[tokio::test]
async fn a_frozen_picker_stalls_a_sample_only_until_envoys_timeout() {
    let stack = sampling_all()
        .start_with(|envoy, _| envoy.ext_proc().unwrap()["message_timeout"] = "2s".into())
        .await;
    let running = begin_streams(&stack, 4, 3).await;
    freeze_with_chunks_under_way(&stack).await;
    assert_whole(running, 3).await;
    stack.picker.process.signal(Signal::SIGCONT).unwrap();
    stack.assert_healthy().await;
}
