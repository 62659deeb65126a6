//! Bodies pass unchanged, up to the limit.

use bytes::Bytes;
use podpick::sim::chat_request;
use podpick::sim::envoy::Mode;
use serde_json::{Value, json};

use crate::support::requests::{CHAT, Call};
use crate::support::{Setup, Stack, eventually};

in_both_modes!(
    large_bodies_pass_unchanged_both_ways,
    odd_and_unparsable_bodies_pass_unchanged,
    a_body_over_the_limit_gets_413,
    the_default_limit_is_64_mib,
    a_forwarded_body_is_not_kept,
);

async fn assert_unchanged(stack: &Stack, call: Call) {
    let sent = call.body.clone();
    let answer = stack.send(call.echoed()).await;
    assert_eq!(answer.status, 200);
    assert!(answer.body == sent, "sent {} bytes and got {} others", sent.len(), answer.body.len());
    assert!(answer.pod_saw("content-length").iter().all(|it| *it == sent.len().to_string()));
    assert_eq!(answer.pod_saw("x-gateway-destination-endpoint").len(), 1, "no pick");
}

async fn large_bodies_pass_unchanged_both_ways(mode: Mode) {
    let stack = Stack::start(mode).await;
    for size in [70_000, 1_200_000, 5_000_000, 30_000_000, 45_000_000] {
        let call = Call::new("POST", CHAT, chat_request("large", size, 1));
        assert_unchanged(&stack, call.clone()).await;
        assert_unchanged(&stack, Call { http2: true, chunked: true, ..call }).await;
    }
    assert_eq!(
        stack.picker.metric("llm_d_epp_request_total", &[r#"model_name="large""#]).await,
        10.0
    );
    stack.assert_healthy().await;
}

async fn odd_and_unparsable_bodies_pass_unchanged(mode: Mode) {
    let stack = Stack::start(mode).await;
    let bodies: [Bytes; 6] = [
        r#"{ "seed":18446744073709551615, "temperature":0.10, "model":"small", "invented":{"a":[null]} }"#.into(),
        r#"{"model":"small","prompt":"cut off"#.into(),
        r#"{"model":["small"]}"#.into(),
        "[".repeat(100_000).into(),
        (0..=255).cycle().take(100_000).collect::<Vec<u8>>().into(),
        " ".into(),
    ];
    for body in bodies {
        assert_unchanged(&stack, Call::new("POST", CHAT, body)).await;
    }
    assert_eq!(stack.picker.metric("llm_d_epp_request_total", &[r#"model_name="""#]).await, 5.0);
    stack.assert_healthy().await;
}

/// Over HTTP/2, since an HTTP/1.1 client that is still uploading may only see the connection close.
async fn assert_limit(stack: &Stack, limit: usize, too_large: &[usize]) {
    let call =
        |size, chunked| Call { http2: true, chunked, ..Call::new("POST", CHAT, vec![b'x'; size]) };
    for chunked in [false, true] {
        for &size in too_large {
            stack.send(call(size, chunked)).await.assert_refusal(413, "request_too_large");
        }
    }
    assert_eq!(stack.pods.iter().map(|pod| pod.received()).sum::<usize>(), 0);
    let refusals =
        stack.picker.metric("llm_d_epp_request_error_total", &[r#"error_code="BadRequest""#]);
    assert_eq!(refusals.await, (2 * too_large.len()) as f64);
    // Envoy refuses some of them by itself.
    let recorded = async || {
        let failed =
            Call::get("/api/decisions?failed=true").send(stack.picker.at.admin).await.json();
        let is_413 = |it: &&Value| it["status"] == 413 && it["id"] != "";
        failed["decisions"].as_array().unwrap().iter().filter(is_413).count()
    };
    eventually(2 * too_large.len(), recorded).await;
    assert_unchanged(stack, call(limit, true)).await;
    stack.assert_healthy().await;
}

async fn a_body_over_the_limit_gets_413(mode: Mode) {
    let stack = Setup { flags: &["--max-body-size=100KB"], ..Setup::new(mode) }.start().await;
    assert_limit(&stack, 100_000, &[100_001, 5_000_000]).await;
    let answer = stack.send(Call::new("POST", CHAT, vec![b'x'; 100_001])).await;
    assert_eq!(
        answer.json()["error"]["message"],
        "the request body is over the limit of 100000 bytes"
    );
}

async fn the_default_limit_is_64_mib(mode: Mode) {
    assert_limit(&Stack::start(mode).await, 64 << 20, &[(64 << 20) + 1]).await;
}

async fn a_forwarded_body_is_not_kept(mode: Mode) {
    let stack = Stack::start(mode).await;
    let call = Call::new("POST", CHAT, chat_request("small", 2_000_000, 3)).held_at("headers");
    let mut running = vec![stack.hold(1, call.clone()).await];
    let before = stack.picker.process.peak_memory().unwrap();
    for _ in 0..60 {
        running.push(stack.hold(1, call.clone()).await);
    }
    assert_eq!(stack.picker.report().await["models"], json!({"small": 61}));
    let growth = stack.picker.process.peak_memory().unwrap() - before;
    assert!(growth < 40_000_000, "grew by {growth} bytes for 120 MB of prompts");
}
