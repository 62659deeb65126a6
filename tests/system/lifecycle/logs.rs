//! What the log says, and what it never does.

use std::process::Command;

use podpick::sim::envoy::Mode;
use podpick::sim::picker::Addresses;
use podpick::sim::pod::STATUS_HEADER;
use podpick::sim::process::Signal;
use serde_json::{Value, json};

use crate::support::requests::{CHAT, Call};
use crate::support::{NO_POD, PODPICK, Picker, Setup, Stack, eventually};

in_both_modes!(requests_write_no_line, no_level_shows_a_prompt_or_a_credential);

async fn requests_write_no_line(mode: Mode) {
    let stack = Setup { flags: &["--sample-one-in=2"], ..Setup::new(mode) }.start().await;
    stack.settle().await;
    let at_start = stack.picker.process.log();
    assert!(at_start.contains("is listening") && at_start.lines().count() < 5, "{at_start}");

    stack.finish(stack.hold(40, Call::chat("small").held_at("body")).await).await;
    drop(stack.hold(40, Call::chat("small").held_at("body")).await);
    assert_eq!(stack.send(Call::chat("absent")).await.status, 404);
    stack
        .send(Call::new("POST", CHAT, too_deep("0")))
        .await
        .assert_refusal(400, "request_too_deep");
    stack.assert_healthy().await;
    assert_eq!(stack.picker.process.log(), at_start);
}

fn too_deep(value: &str) -> String {
    format!(r#"{{"prompt":{}{value}{}}}"#, "[".repeat(2000), "]".repeat(2000))
}

async fn no_level_shows_a_prompt_or_a_credential(mode: Mode) {
    const SECRET: &str = "hunter2";
    let mut stack = Stack::start(mode).await;
    stack.picker.kill().await;
    let mut command = Command::new(PODPICK);
    command
        .env("RUST_LOG", "trace")
        .arg("--sample-one-in=1")
        .arg("--config-file")
        .arg(&stack.config);
    stack.picker = Picker::run(&mut command, stack.picker.at).await;

    let chat = Call::conversation(&[SECRET.repeat(9)]);
    let calls = [
        (chat.clone(), 200),
        (chat.clone().echoed(), 200),
        (chat.clone().header(STATUS_HEADER, 500), 500),
        (Call { path: "/v1/chat/completions?key=hunter2", ..chat }, 200),
        (Call::new("POST", CHAT, format!(r#"{{"prompt":"{SECRET}"#)), 400),
        (Call::new("POST", CHAT, too_deep(&json!(SECRET).to_string())), 400),
    ];
    for (call, status) in calls {
        let call =
            call.header("authorization", format!("Bearer {SECRET}")).header("x-api-key", SECRET);
        assert_eq!(stack.send(call).await.status, status);
    }
    stack.picker.assert_idle().await;
    assert_eq!(stack.picker.metric("llm_d_epp_extproc_streams_total", &[]).await, 6.0);
    let scrape = Call::get("/metrics").header("authorization", format!("Bearer {SECRET}"));
    assert!(!scrape.send(stack.picker.at.metrics).await.text().contains(SECRET));

    let log = stack.picker.process.log();
    assert!(log.contains("TRACE"));
    let as_numbers = format!("{:?}", SECRET.as_bytes());
    for form in [SECRET, as_numbers.trim_matches(['[', ']'])] {
        assert_eq!(log.lines().find(|line| line.contains(form)), None);
    }
}

#[tokio::test]
async fn an_error_at_every_request_is_a_few_json_lines_and_a_count() {
    const REQUESTS: u64 = 200;
    let stack = Setup { flags: &["--zap-encoder=json"], ..Setup::new(Mode::Lean) }
        .start_with(|envoy, _| {
            let filter = envoy.ext_proc().unwrap();
            filter["observability_mode"] = true.into();
            filter["processing_mode"]["request_body_mode"] = "NONE".into();
        })
        .await;
    for _ in 0..REQUESTS {
        stack.send(Call::get("/health")).await;
    }
    let warnings = || {
        let log = stack.picker.process.log();
        let lines = log.lines().filter(|it| it.contains("cannot route with observability_mode"));
        lines.map(|it| serde_json::from_str::<Value>(it).unwrap()).collect::<Vec<_>>()
    };
    let accounted_for =
        async || warnings().iter().map(|it| it["suppressed"].as_u64().unwrap_or(1)).sum::<u64>();
    eventually(REQUESTS, accounted_for).await;
    let warnings = warnings();
    assert!(warnings.len() < 25 && warnings.iter().all(|it| it["level"] == "WARN"), "{warnings:?}");
}

#[tokio::test]
async fn a_log_that_cannot_be_written_stops_nothing() {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$0" "$@" 2>/dev/full"#, PODPICK, &NO_POD]);
    let mut picker = Picker::run(&mut command, Addresses::free().unwrap()).await;
    assert_eq!(picker.counts().await, [0]);
    picker.process.signal(Signal::SIGTERM).unwrap();
    assert_eq!(picker.exit_code().await, Some(0));
}
