//! Decision records, `podpick explain` and `podpick status`.

use std::fs;

use podpick::extproc::{DESTINATION, TENANT_HEADERS};
use podpick::sim::envoy::Mode;
use podpick::sim::process::free_address;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::command_line::podpick;
use crate::support::requests::{CHAT, Call, unrelated};
use crate::support::{Setup, Stack, eventually};

in_both_modes!(a_record_says_why_from_the_pick_to_the_end);

/// Stands in a prompt, and in each place where clients put credentials.
pub const SECRET: &str = "hunter2";
const ID: &str = "x-request-id";
const ONE_AT_A_TIME: &str = "
- {type: concurrency-detector, parameters: {maxConcurrency: 1}}
featureGates: [flowControl]
flowControl: {saturationDetector: {pluginRef: concurrency-detector}, defaultRequestTTL: 2s}";

pub fn call_with_secrets() -> Call {
    Call { path: "/v1/chat/completions?key=hunter2", ..Call::conversation(&[SECRET.repeat(99)]) }
        .header("authorization", format!("Bearer {SECRET}"))
        .header("x-api-key", SECRET)
        .header("cookie", format!("session={SECRET}"))
        .header("x-session-id", SECRET)
}

fn chat(id: &str) -> Call {
    Call::chat("small").header(ID, id)
}

fn attempt(stack: &Stack, command: &[&str]) -> (i32, String) {
    podpick(&[command, &[&format!("--admin-address={}", stack.picker.at.admin)]].concat())
}

/// The output, with each run of spaces made one.
fn text(stack: &Stack, command: &[&str]) -> String {
    let (code, output) = attempt(stack, command);
    assert_eq!(code, 0, "{output}");
    output.split(' ').filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ")
}

fn ask(stack: &Stack, command: &[&str]) -> Value {
    serde_json::from_str(&text(stack, &[command, &["--json"]].concat())).unwrap()
}

/// The record, once it has this outcome.
async fn record(stack: &Stack, id: &str, outcome: &str) -> Value {
    let expected = format!(r#""outcome": "{outcome}""#);
    let read = async || {
        Some(attempt(stack, &["explain", id, "--json"]).1).filter(|it| !it.contains(&expected))
    };
    eventually(None::<String>, read).await;
    ask(stack, &["explain", id])
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in\n{text}"));
}

fn file(body: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, body).unwrap();
    file
}

async fn a_record_says_why_from_the_pick_to_the_end(mode: Mode) {
    let plugins = "
- {name: not-d, type: label-selector-filter, parameters: {matchExpressions: [{key: letter, operator: NotIn, values: [d]}]}}
- type: inflight-requests-scorer
- {type: header-label-affinity-scorer, parameters: {headerName: x-letter, labelKey: letter}}
schedulingProfiles:
- name: main
  plugins: [{pluginRef: not-d}, {pluginRef: inflight-requests-scorer}, {pluginRef: header-label-affinity-scorer, weight: 3}]";
    let stack = Setup { plugins, ..Setup::new(mode) }.start().await;
    let on = |letter| Call::chat("small").header("x-letter", letter).held_at("body");
    let others = (stack.hold(2, on("a")).await, stack.hold(1, on("b")).await);
    const ODD_ID: &str = "a/b?c=%41 #1";
    let running = stack.hold(1, on("b").header(ID, ODD_ID).header(TENANT_HEADERS[0], "acme")).await;
    assert_eq!(record(&stack, ODD_ID, "running").await["pod"]["name"], "b");
    for running in [running, others.0, others.1] {
        stack.finish(running).await;
    }

    let ended = record(&stack, ODD_ID, "answered").await;
    assert_eq!(ended["pod"], json!({"name": "b", "address": stack.pods[1].address}));
    assert!(
        ended["seconds"]["toHeaders"].as_f64().unwrap()
            < ended["seconds"]["toEnd"].as_f64().unwrap()
    );
    let (_, hash) = podpick(&["check", "--hash", stack.config.to_str().unwrap()]);
    let expected = [
        "Outcome answered with 200 by b\n",
        "Tenant acme, priority 0\n",
        &format!("Config {hash}"),
        "Profile main, with max-score-picker: 4 of 4 pods are candidates for small\n",
        "not-d 1 3 d\n",
        "WINNER RUNNER-UP\nPod b c a\n",
        "inflight-requests-scorer × 1 0.500 1.000 0.000\n requests in flight 1 0 2\n",
        "header-label-affinity-scorer × 3 1.000 0.000 0.000\nTotal 3.500 1.000 0.000\n",
    ];
    assert_has(&text(&stack, &["explain", ODD_ID]), &expected);

    // Envoy makes up an id for a request that has none, and tells the client.
    let answer = stack.send(Call::chat("small")).await;
    let id = answer.headers[ID].to_str().unwrap();
    assert_eq!(record(&stack, id, "answered").await["pod"]["name"], answer.pod());
    assert_has(&text(&stack, &["explain"]), &[id, ODD_ID]);
}

#[tokio::test]
async fn a_record_names_the_config_that_was_in_force() {
    let stack = Setup { pods: 1, ..Setup::new(Mode::Lean) }.start().await;
    stack.send(chat("before")).await;
    fs::write(&stack.config, stack.config_with("- type: queue-scorer")).unwrap();
    let (_, hash) = podpick(&["check", "--hash", stack.config.to_str().unwrap()]);
    eventually(hash.trim(), async || ask(&stack, &["status"])["config"].clone()).await;
    stack.send(chat("after")).await;
    assert_eq!(ask(&stack, &["explain", "after"])["config"], hash.trim());
    let before = ask(&stack, &["explain", "before"]);
    assert_ne!(before["config"], hash.trim());
    assert_eq!(before["rounds"][0]["scorers"][0]["input"], "expected cost in seconds");
}

#[tokio::test]
async fn each_way_to_fail_leaves_a_record() {
    let flags = &["--max-body-size=2000"];
    let stack =
        Setup { pods: 1, plugins: ONE_AT_A_TIME, flags, ..Setup::new(Mode::Lean) }.start().await;
    stack.send(chat("broken").header("x-sim-status", 500)).await;
    stack.send(Call::new("POST", CHAT, unrelated(3000)).header(ID, "large")).await;
    let left = stack.hold(1, chat("left").held_at("headers")).await;
    let impatient = chat("impatient").spawn(1, stack.gateway);
    record(&stack, "impatient", "waiting").await;
    assert_eq!(ask(&stack, &["status"])["queued"], 1);
    drop(impatient);
    stack.send(chat("late")).await.assert_refusal(429, "queue_timeout");
    let patient = chat("patient").spawn(1, stack.gateway);
    record(&stack, "patient", "waiting").await;
    drop(left);
    record(&stack, "left", "abandoned").await;
    stack.finish(patient).await;

    assert!(
        record(&stack, "patient", "answered").await["seconds"]["queued"].as_f64().unwrap() > 0.001
    );
    assert!(record(&stack, "late", "refused").await["seconds"]["queued"].as_f64().unwrap() >= 1.9);
    let failures = text(&stack, &["explain", "--failed"]);
    let expected = [
        "failed with 500 on a",
        "refused with 413 request_too_large: the request body is over the limit",
        "ended before a answered",
        "ended while it waited for a pod",
        "refused with 429 queue_timeout",
    ];
    assert_has(&failures, &expected);
    assert_eq!(failures.lines().count(), 1 + expected.len(), "{failures}");
}

#[tokio::test]
async fn a_record_names_the_pod_that_served_when_it_is_not_the_pick() {
    let stack = Setup { pods: 1, ..Setup::new(Mode::Lean) }.start().await;
    stack.set_endpoints(&[('z', free_address().unwrap())]).await;
    stack.send(chat("moved")).await.assert_whole_stream(3);
    let expected =
        format!("answered with 200 by {}; Envoy passed over the pick, z", stack.pods[0].address);
    assert_eq!(record(&stack, "moved", "answered").await["summary"], expected);
}

#[tokio::test]
async fn the_benchmarks_baseline_routes_and_keeps_no_record() {
    let flags = &["--bench-without-records"];
    let stack = Setup { pods: 1, flags, ..Setup::new(Mode::Lean) }.start().await;
    stack.send(chat("unrecorded")).await.assert_whole_stream(3);
    assert_eq!(stack.picker.metric("llm_d_epp_request_total", &[]).await, 1.0);
    assert_eq!(ask(&stack, &["explain"])["decisions"], json!([]));
}

#[tokio::test]
async fn asking_about_a_body_foretells_the_pick_and_leaves_no_trace() {
    let plugins = "- type: prefix-cache-scorer\n- {type: session-affinity-scorer, parameters: {strategy: session_id}}";
    let stack = Setup { plugins, ..Setup::new(Mode::Lean) }.start().await;
    let [warm, cold] = [(); 2].map(|()| Call::conversation(&[unrelated(4000)]));
    let home = stack.send(warm.clone()).await;
    stack.settle().await;
    let counts = async || {
        let page = stack.picker.metrics_page().await;
        let is_count = |line: &&str| {
            ["_total", "_count", "inflight", "indexer_size"].iter().any(|it| line.contains(it))
        };
        let lines = page
            .lines()
            .filter(is_count)
            .filter(|it| !it.contains("process_") && !it.contains("datalayer"));
        (lines.collect::<Vec<_>>().join("\n"), text(&stack, &["explain"]).lines().count())
    };
    let rehearse = |call: &Call| {
        let body = file(&call.body);
        ask(
            &stack,
            &[
                "explain",
                "--body",
                body.path().to_str().unwrap(),
                "-H",
                "x-session-id: s",
                "-H",
                "x-llm-d-inference-fairness-id: acme",
            ],
        )
    };
    let before = counts().await;
    let answer = rehearse(&warm);
    assert_eq!(answer["summary"], format!("would go to {}", home.pod()));
    assert_eq!([&answer["tenant"], &answer["path"]], ["acme", CHAT]);
    assert!(answer["rounds"][0]["leaders"][0]["cachedTokens"].as_u64().unwrap() > 900);
    // Neither the prompt nor the session is remembered from one question to the next.
    for _ in 0..2 {
        assert_eq!(rehearse(&cold)["rounds"][0]["leaders"][0]["total"], 0.0);
    }
    assert_eq!(counts().await, before);
}

#[tokio::test]
async fn asking_about_a_body_foretells_a_wait_or_a_refusal() {
    let flags = &["--max-body-size=5000"];
    let stack =
        Setup { pods: 1, plugins: ONE_AT_A_TIME, flags, ..Setup::new(Mode::Lean) }.start().await;
    let _busy = stack.hold(1, Call::chat("small").held_at("headers")).await;
    for (body, code, expected) in [
        (Call::chat("small").body, 0, "would wait in the queue"),
        (
            format!(r#"{{"a":{}"#, "[".repeat(2000)).into(),
            0,
            "would be refused with 400 request_too_deep",
        ),
        (unrelated(6000).into(), 1, "over the limit of 5000 bytes"),
    ] {
        let output = attempt(&stack, &["explain", "--body", file(&body).path().to_str().unwrap()]);
        assert!(output.0 == code && output.1.contains(expected), "{output:?}");
    }
}

#[tokio::test]
async fn status_sets_our_counts_beside_the_engines() {
    let stack =
        Setup { pods: 2, serving: &["small", "large"], ..Setup::new(Mode::Lean) }.start().await;
    stack.send(Call::chat("large").header("x-sim-status", 500)).await;
    let running = stack.hold(3, Call::chat("small").held_at("body")).await;
    let row = |name: &str| {
        let status = text(&stack, &["status"]);
        status.lines().find(|it| it.starts_with(&format!("{name} "))).unwrap().to_owned()
    };
    let counted = format!("a {} serving 3 3 0 ", stack.pods[0].address);
    eventually(true, async || row("a").starts_with(&counted)).await;
    assert!(row("a").ends_with("s 0 75.0%") && row("b").ends_with("s 1 25.0%"), "{}", row("b"));
    assert_has(&row("b"), &["serving 0 0 0 0.0% - "]);
    assert_has(
        &text(&stack, &["status"]),
        &["Pods: 2, in flight: 3", "small 1 3\nlarge 1 0\n", "No findings."],
    );
    let oldest = || ask(&stack, &["status"])["endpoints"][0]["oldestSeconds"].as_f64();
    assert!(oldest().unwrap() < oldest().unwrap());

    stack.set_endpoints(&[('z', free_address().unwrap())]).await;
    assert_has(&row("a"), &["draining 3"]);
    eventually(true, async || row("z").contains("failing (connection-refused) 0 - - - - - 0"))
        .await;
    stack.finish(running).await;
    // Envoy does not know z, and so sends these elsewhere.
    stack.picker.assert_idle().await;
    for _ in 0..30 {
        stack.send(Call::conversation(&[unrelated(9)])).await;
    }
    eventually(true, async || text(&stack, &["status"]).contains(" on z: ")).await;
}

#[tokio::test]
async fn prompts_and_credentials_are_never_shown_and_names_stay_text() {
    const NAME: &str = "\u{1b}[2J\u{9b}\n\u{202e}x";
    let plugins = "- {type: session-affinity-scorer, parameters: {strategy: session_id}}\n- type: prefix-cache-scorer";
    let stack =
        Setup { pods: 2, serving: &["small", NAME], plugins, ..Setup::new(Mode::FullDuplex) }
            .start()
            .await;
    stack
        .send(call_with_secrets().header(ID, "secret").header(DESTINATION, SECRET))
        .await
        .assert_whole_stream(3);
    let _running = stack.hold(1, Call::chat(NAME).header(ID, "odd").held_at("body")).await;
    let body = file(&call_with_secrets().body);
    let rehearsal = [
        "explain",
        "--body",
        body.path().to_str().unwrap(),
        "-H",
        "authorization: hunter2",
        "--path=/v1/completions?key=hunter2",
    ];
    for command in
        [&["status"][..], &["explain"], &["explain", "secret"], &["explain", "odd"], &rehearsal]
    {
        for output in [text(&stack, command), text(&stack, &[command, &["--json"]].concat())] {
            assert!(output.contains("small") || output.contains(r"\u001b[2J\u009b\"), "{output}");
            assert!(
                !output.contains(SECRET) && !output.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
                "{output}"
            );
        }
    }
    assert_has(&text(&stack, &["status"]), &["\n\\u001b[2J\\u009b\\u000a\\u202ex 1 1\n"]);
    assert_eq!(ask(&stack, &["explain", "odd"])["model"], NAME);
    assert!(!stack.picker.process.log().contains(SECRET));
}

#[tokio::test]
async fn a_question_that_cannot_be_answered_says_why() {
    let stack = Setup { pods: 1, ..Setup::new(Mode::Lean) }.start().await;
    let [admin, metrics, nobody] =
        [stack.picker.at.admin, stack.picker.at.metrics, free_address().unwrap()]
            .map(|it| format!("--admin-address={it}"));
    let cases: [(&[&str], &str); 7] = [
        (&["explain", "never-sent", &admin], "no record has this x-request-id"),
        (&["explain", "--body=no-such.json", &admin], "cannot read no-such.json"),
        (&["explain", "an-id", "--body=x", &admin], "cannot be used with"),
        (&["explain", "--body=x", "-H", "nameless", &admin], "expected NAME: VALUE"),
        (&["status", &nobody], "(--admin-address): Connection refused"),
        (&["status", &metrics], "but not as podpick's admin API does"),
        (&["status", "--admin-address=localhost"], "expected HOST:PORT"),
    ];
    for (command, cause) in cases {
        let (code, output) = podpick(command);
        assert!(code != 0 && output.starts_with("error: ") && output.contains(cause), "{output}");
    }
}
