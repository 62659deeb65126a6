//! Each processing mode and each shape of HTTP message, through Envoy.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use podpick::extproc::DESTINATION;
use podpick::sim::chat_request;
use podpick::sim::envoy::Mode;
use serde_json::json;

use crate::support::requests::{CHAT, Call};
use crate::support::{Setup, Stack, eventually};

in_both_modes!(
    bodiless_requests_are_answered_beside_live_streams,
    trailers_pass_both_ways_and_the_count_drops_once,
    events_from_an_http1_pod_reach_an_http2_client,
);

#[tokio::test]
async fn every_pair_of_body_modes_is_served() {
    for request in ["FULL_DUPLEX_STREAMED", "BUFFERED", "BUFFERED_PARTIAL", "STREAMED", "NONE"] {
        for response in ["FULL_DUPLEX_STREAMED", "STREAMED", "BUFFERED", "NONE"] {
            println!("request {request}, response {response}");
            // This config has no fallback, so a request that gets through was routed by the pick.
            let stack = Setup::new(Mode::FullDuplex)
                .start_with(|envoy, _| {
                    let modes = &mut envoy.ext_proc().unwrap()["processing_mode"];
                    (modes["request_body_mode"], modes["response_body_mode"]) =
                        (request.into(), response.into());
                })
                .await;
            let running = stack.hold(8, Call::chat("small").held_at("body")).await;
            assert_eq!(stack.held(), [2; 4]);
            let model = if ["STREAMED", "NONE"].contains(&request) { "" } else { "small" };
            assert_eq!(stack.picker.report().await["models"], json!({model: 8}));
            stack.finish(running).await;

            let body = chat_request("small", 300_000, 1);
            assert!(stack.send(Call::new("POST", CHAT, body.clone()).echoed()).await.body == body);
            stack.assert_healthy().await;
        }
    }
}

async fn bodiless_requests_are_answered_beside_live_streams(mode: Mode) {
    let stack = Stack::start(mode).await;
    let running = stack.hold(20, Call::chat("small").held_at("body")).await;
    let empty_post = Call::new("POST", CHAT, "");
    for http2 in [false, true] {
        for (call, status) in [
            (Call::get("/health"), 200),
            (Call::new("HEAD", "/v1/models", ""), 200),
            (Call::new("OPTIONS", CHAT, ""), 404),
            (empty_post.clone().header("content-length", 0), 400),
            (Call { chunked: true, ..empty_post.clone() }, 400),
        ] {
            let answer = stack.send(Call { http2, ..call }).await;
            assert_eq!((answer.status.as_u16(), answer.pod().len()), (status, 1));
        }
    }
    assert_eq!(
        stack.picker.metric("llm_d_epp_scheduler_e2e_duration_seconds_count", &[]).await,
        30.0
    );
    assert_eq!(stack.send(Call::get("/v1/models")).await.status, 200);
    stack.finish(running).await;
    stack.assert_healthy().await;
}

async fn trailers_pass_both_ways_and_the_count_drops_once(mode: Mode) {
    pass_trailers(mode, &["--sample-one-in=0"]).await;
}

#[tokio::test]
async fn trailers_pass_both_ways_in_a_sample() {
    pass_trailers(Mode::Lean, &["--sample-one-in=1"]).await;
}

async fn pass_trailers(mode: Mode, flags: &'static [&'static str]) {
    let stack = Setup { pods: 2, flags, ..Setup::new(mode) }
        .start_with(|envoy, _| {
            let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
            let http2 = json!({"@type": format!("type.googleapis.com/{name}"), "explicit_http_config": {"http2_protocol_options": {}}});
            envoy.cluster("pods").unwrap()["typed_extension_protocol_options"] = json!({name: http2});
        })
        .await;
    stack.set_endpoints(&[('b', stack.pods[1].address)]).await;
    let bystander = stack.hold(1, Call::chat("large").held_at("body")).await;

    let trailers = HeaderMap::from_iter([("x-checksum".parse().unwrap(), "abc".parse().unwrap())]);
    for chunks in [&[r#"{"model":"#, r#""small"}"#][..], &[]] {
        let frames = chunks
            .iter()
            .map(|&it| Frame::data(Bytes::from(it)))
            .chain([Frame::trailers(trailers.clone())]);
        let body = Body::new(StreamBody::new(stream::iter(
            frames.map(Ok::<_, Infallible>).collect::<Vec<_>>(),
        )));
        let call = Call { http2: true, ..Call::new("POST", CHAT, "").echoed() };
        let answer = call.send_body(stack.gateway, body).await;
        assert_eq!((answer.pod(), answer.text()), ("b", &*chunks.concat()));
        assert_eq!(answer.trailers.as_ref(), Some(&trailers));
        eventually([1], async || stack.picker.counts().await).await;
    }
    assert_eq!(
        stack.picker.metric("llm_d_epp_request_total", &[r#"model_name="small""#]).await,
        1.0
    );
    assert_eq!(
        stack.picker.metric("llm_d_epp_scheduler_e2e_duration_seconds_count", &[]).await,
        3.0
    );
    assert_eq!(stack.picker.metric("podpick_moved_requests_total", &[]).await, 0.0);
    stack.finish(bystander).await;
    stack.assert_healthy().await;
}

async fn events_from_an_http1_pod_reach_an_http2_client(mode: Mode) {
    let mut setup = Setup { pods: 1, ..Setup::new(mode) };
    setup.engine.token_ms = 1;
    let stack = setup.start().await;
    let call = Call { http2: true, ..Call::new("POST", CHAT, chat_request("small", 100, 200)) };
    let through_envoy = stack.send(call.clone()).await;
    through_envoy.assert_whole_stream(200);
    assert_eq!(through_envoy.body, call.clone().send(stack.pods[0].address).await.body);

    let echoed = stack.send(call.header("x-twice", 1).header("x-twice", 2).echoed()).await;
    assert_eq!(echoed.pod_saw("x-twice"), ["1", "2"]);
    assert_eq!(echoed.pod_saw(DESTINATION), [stack.pods[0].address.to_string()]);
    stack.assert_healthy().await;
}
