//! What the metrics and the admin API say.

use podpick::sim::envoy::Mode;
use serde_json::json;

use crate::support::requests::Call;
use crate::support::{NO_POD, Picker, Setup, eventually};

#[tokio::test]
async fn metrics_and_the_admin_api_show_the_requests_in_flight() {
    let flags = &["--pool-name=chat", "--pool-namespace=prod"];
    let stack = Setup { pods: 1, flags, ..Setup::new(Mode::Lean) }.start().await;
    let gauge = async |model| {
        stack.picker.metric("podpick_inflight_requests", &[r#"endpoint="a""#, model]).await
    };
    let small = stack.hold(3, Call::chat("small").held_at("body")).await;
    let large = stack.hold(1, Call::chat("large").held_at("body")).await;

    assert_eq!([gauge(r#"model="small""#).await, gauge(r#"model="large""#).await], [3.0, 1.0]);
    let models = json!({"large": 1, "small": 3});
    let endpoint = json!({
        "name": "a", "namespace": "prod", "address": stack.pods[0].address, "labels": {"letter": "a", "number": "1"},
        "serves": ["large", "small"], "state": "serving", "inflight": 4, "models": models,
        "otherReplicas": null, "unseen": 0, "health": {"state": "healthy", "cause": null, "seconds": null},
    });
    let expected = json!({"pool": {"name": "chat", "namespace": "prod"}, "endpoints": [endpoint], "models": models});
    let mut report = stack.picker.report().await;
    report["endpoints"][0].as_object_mut().unwrap().remove("engine").unwrap();
    assert_eq!(report, expected);
    assert_eq!(
        Call::new("DELETE", "/api/endpoints", "").send(stack.picker.at.admin).await.status,
        405
    );

    stack.finish(small).await;
    stack.finish(large).await;
    eventually(0.0, async || gauge(r#"model="small""#).await).await;
    assert_eq!(
        stack.picker.metric("llm_d_epp_request_total", &[r#"model_name="small""#]).await,
        3.0
    );
    assert_eq!(stack.picker.metric("llm_d_epp_ready_endpoints", &[r#"name="chat""#]).await, 1.0);
    assert!(stack.picker.metric("process_resident_memory_bytes", &[]).await > 1e6);
}

#[tokio::test]
async fn the_admin_server_answers_only_to_its_own_names() {
    let picker = Picker::start(&[&NO_POD, "--admin-host=podpick.internal"]).await;
    let status =
        async |call: Call, host| call.header("host", host).send(picker.at.admin).await.status;
    for path in [
        "/",
        "/api/ready",
        "/api/endpoints",
        "/api/status",
        "/api/decisions",
        "/api/findings",
        "/api/scale-in",
    ] {
        for host in
            ["localhost", "LOCALHOST:19091", "127.0.0.1:1", "[::1]:1", "podpick.internal:80"]
        {
            assert_eq!(status(Call::get(path), host).await, 200, "{path} {host}");
        }
        for host in [
            "site.example",
            "localhost.site.example",
            "127.0.0.1.site.example:9091",
            "localhost@site.example",
            "",
        ] {
            assert_eq!(status(Call::get(path), host).await, 403, "{path} {host}");
        }
    }
    let post = Call::new("POST", "/api/explain", "{}");
    assert_eq!(status(post.clone(), "localhost").await, 200);
    assert_eq!(status(post.clone(), "site.example").await, 403);
    assert_eq!(status(post.header("origin", "http://site.example"), "localhost").await, 403);
    assert_eq!(Call { http2: true, ..Call::get("/") }.send(picker.at.admin).await.status, 200);
}

#[tokio::test]
async fn a_hostile_model_name_stays_text() {
    const NAME: &str = "a\"} 1\nforged_metric{b=\"\\";
    let stack = Setup { pods: 1, serving: &[NAME], ..Setup::new(Mode::Lean) }.start().await;
    let _running = stack.hold(1, Call::chat(NAME).held_at("headers")).await;
    assert_eq!(
        stack
            .picker
            .metric("podpick_inflight_requests", &[r#"model="a\"} 1\nforged_metric{b=\"\\""#])
            .await,
        1.0
    );
    assert_eq!(stack.picker.report().await["models"], json!({NAME: 1}));
    assert!(!stack.picker.process.log().contains("forged_metric"));
}

#[tokio::test]
async fn a_pod_that_cannot_be_reached_counts_as_an_error() {
    let stack = Setup { pods: 1, ..Setup::new(Mode::FullDuplex) }.start().await;
    stack.set_endpoints(&[('z', podpick::sim::process::free_address().unwrap())]).await;
    assert_eq!(stack.send(Call::chat("small")).await.status, 503);
    let labels = [r#"error_code="ModelServerError""#, r#"model_name="small""#];
    assert_eq!(stack.picker.metric("llm_d_epp_request_error_total", &labels).await, 1.0);
    stack.picker.assert_idle().await;
}
