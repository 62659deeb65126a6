//! Several models behind one picker: who serves what, groups, aliases, rewrites and the list.

use std::process::Command;

use podpick::extproc::{MODEL_NAME, REWRITE_HEADERS};
use podpick::sim::envoy::Mode;
use serde_json::{Value, json};

use crate::support::requests::{CHAT, Call};
use crate::support::{Setup, Stack, eventually, tool};

in_both_modes!(
    a_request_goes_only_to_pods_that_list_its_model,
    a_group_goes_to_its_least_loaded_model,
    the_list_of_models_is_merged,
    a_list_that_needs_credentials_is_forwarded,
    the_official_clients_work,
);

const SELECTOR: &str = "
- type: model-selector
  parameters:
    groups: [{name: auto, models: [small, large]}, {name: unserved, models: [absent]}]
    aliases: [{name: canary, targets: [{model: large, weight: 9}, {model: absent}]}]
    scorers: [{pluginRef: inflight-requests-scorer}]";

fn mixed(mode: Mode, plugins: &'static str) -> Setup {
    Setup { plugins, serving: &["small", "small", "small", "large"], ..Setup::new(mode) }
}

async fn a_request_goes_only_to_pods_that_list_its_model(mode: Mode) {
    let stack = mixed(mode, "").start().await;
    let mut running = vec![stack.hold(6, Call::chat("small").held_at("body")).await];
    running.push(stack.hold(5, Call::chat("large").held_at("body")).await);
    assert_eq!(stack.held(), [2, 2, 2, 5]);
    let unlisted = stack.send(Call::chat("adapter")).await;
    assert_eq!((unlisted.status.as_u16(), unlisted.pod().len()), (404, 1));

    stack.pods[3].set_models(&["large", "adapter"]);
    eventually(json!(["adapter", "large"]), async || stack.picker.column("serves").await.remove(3))
        .await;
    running.push(stack.hold(4, Call::chat("adapter").held_at("body")).await);
    assert_eq!(stack.held(), [2, 2, 2, 9]);
    for running in running {
        stack.finish(running).await;
    }
    stack.assert_healthy().await;
}

#[tokio::test]
async fn models_in_the_endpoints_file_overrule_the_pods_own_list() {
    let stack = Stack::start(Mode::Lean).await;
    let entry = |pod: usize, model| json!({"address": "127.0.0.1", "port": stack.pods[pod].address.port(), "models": [model]});
    std::fs::write(
        &stack.file,
        json!({"endpoints": [entry(0, "small"), entry(1, "other")]}).to_string(),
    )
    .unwrap();
    eventually([json!(["small"]), json!(["other"])], async || stack.picker.column("serves").await)
        .await;
    let _running = stack.hold(4, Call::chat("small").held_at("body")).await;
    assert_eq!(stack.held(), [4, 0, 0, 0]);
    eventually(["small"], async || listed(&stack).await).await;
}

async fn a_group_goes_to_its_least_loaded_model(mode: Mode) {
    let stack = mixed(mode, SELECTOR).start().await;
    let running = stack.hold(120, Call::chat("auto").held_at("body")).await;
    assert_eq!(stack.held(), [20, 20, 20, 60]);
    assert_eq!(stack.picker.report().await["models"], json!({"small": 60, "large": 60}));
    stack.finish(running).await;
    let labels = [r#"model_name="auto""#, r#"target_model_name="large""#];
    assert_eq!(stack.picker.metric("llm_d_epp_request_total", &labels).await, 60.0);

    let canary = stack.send(Call::chat("canary").header(MODEL_NAME, "forged").echoed()).await;
    assert_eq!((canary.pod(), canary.pod_saw(MODEL_NAME)), ("d", vec!["large"]));
    let labels = [r#"model_rewrite_name="canary""#, r#"target_model="large""#];
    assert_eq!(stack.picker.metric("llm_d_epp_model_rewrite_decisions_total", &labels).await, 1.0);
    stack.send(Call::chat("unserved")).await.assert_refusal(503, "no_endpoints");
    stack.assert_healthy().await;
}

#[tokio::test]
async fn a_rewrite_changes_only_the_models_value_in_every_mode_that_has_a_body() {
    let body = |model: &str, size| {
        format!(
            r#"{{"seed":18446744073709551615, "model" : "{model}","temperature":0.10,"prompt":"{}"}}"#,
            "é".repeat(size)
        )
    };
    for (request, keeps_length) in [
        ("FULL_DUPLEX_STREAMED", false),
        // Envoy 1.36 has no such setting.
        ("FULL_DUPLEX_STREAMED", !*crate::support::ENVOY_IS_1_36),
        ("BUFFERED", false),
        ("BUFFERED_PARTIAL", false),
        ("STREAMED", false),
    ] {
        let stack = Setup {
            plugins: SELECTOR,
            serving: &["large"],
            pods: 1,
            ..Setup::new(Mode::FullDuplex)
        }
        .start_with(|envoy, _| {
            let filter = envoy.ext_proc().unwrap();
            filter["processing_mode"]["request_body_mode"] = request.into();
            if keeps_length {
                filter["allow_content_length_header"] = true.into();
            }
        })
        .await;
        for (size, chunked, http2) in
            [(1, false, false), (200_000, false, true), (200_000, true, false)]
        {
            let call = |model| Call {
                chunked,
                http2,
                ..Call::new("POST", CHAT, body(model, size)).echoed()
            };
            let by_header =
                REWRITE_HEADERS.map(|name| call("a-much-longer-name").header(name, "large"));
            for call in by_header.into_iter().chain(["auto", "canary", "large"].map(call)) {
                let (answer, expected) = (stack.send(call).await, body("large", size));
                assert!(answer.text() == expected, "{request}, {size}: {:.200}", answer.text());
                assert!(
                    answer
                        .pod_saw("content-length")
                        .iter()
                        .all(|it| *it == expected.len().to_string())
                );
            }
        }
        stack.picker.assert_idle().await;
    }
}

async fn listed(stack: &Stack) -> Vec<Value> {
    let page = stack.send(Call::get("/v1/models/?limit=9")).await;
    let cards = serde_json::from_slice::<Value>(&page.body).unwrap_or_default()["data"].take();
    cards.as_array().into_iter().flatten().map(|card| card["id"].clone()).collect()
}

async fn the_list_of_models_is_merged(mode: Mode) {
    let stack = mixed(mode, SELECTOR).start().await;
    assert_eq!(listed(&stack).await, ["auto", "canary", "large", "small"]);
    let page = stack.send(Call::get("/v1/models")).await;
    assert_eq!(page.headers["content-type"], "application/json");
    assert_eq!(
        page.json()["data"][2],
        Call::get("/v1/models").send(stack.pods[3].address).await.json()["data"][0]
    );
    stack.set_endpoints(&[('a', stack.pods[0].address)]).await;
    assert_eq!(listed(&stack).await, ["auto", "small"]);
    stack.assert_healthy().await;
}

async fn a_list_that_needs_credentials_is_forwarded(mode: Mode) {
    let mut setup = Setup { plugins: SELECTOR, pods: 1, ..Setup::new(mode) };
    setup.engine.api_key = Some("secret".into());
    let stack = setup.start().await;
    let with_key = |call: Call| stack.send(call.header("authorization", "Bearer secret"));
    assert_eq!(stack.send(Call::get("/v1/models")).await.status, 401);
    assert_eq!(with_key(Call::get("/v1/models")).await.pod(), "a");

    // The pod's answers tell which names are real.
    with_key(Call::chat("auto")).await.assert_whole_stream(3);
    assert_eq!(with_key(Call::chat("junk")).await.status, 404);
    let requests = async |label| stack.picker.metric("llm_d_epp_request_total", &[label]).await;
    assert_eq!(requests(r#"target_model_name="other""#).await, 1.0);
    assert_eq!(
        stack.picker.metric("llm_d_epp_request_total", &[r#"model_name="auto""#]).await,
        1.0
    );
    stack.picker.assert_idle().await;
}

async fn the_official_clients_work(mode: Mode) {
    let plugins = "- {type: model-selector, parameters: {groups: [{name: auto, models: [small]}]}}";
    let stack = mixed(mode, plugins).start().await;
    let mut script = Command::new(tool(&["python.sh"]).join("python"));
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/clients.py"));
    script.arg(format!("http://{}", stack.gateway)).env("no_proxy", "127.0.0.1");
    let output = tokio::task::spawn_blocking(move || script.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    stack.picker.assert_idle().await;
    if mode == Mode::FullDuplex {
        assert_eq!(
            stack.picker.metric("llm_d_epp_request_output_tokens_sum", &[]).await,
            7.0 * 3.0
        );
        assert_eq!(stack.picker.metric("llm_d_epp_request_input_tokens_count", &[]).await, 8.0);
    }
}
