//! The default scorer through Envoy, and the replay that measures it.

use std::fs;
use std::process::{Command, Output};

use podpick::sim::envoy::Mode;
use podpick::sim::pod::Pod;
use podpick::sim::{EngineOptions, Hardware};
use serde_json::{Value, json};

use crate::overload::enqueue;
use crate::support::requests::{Call, unrelated};
use crate::support::{ENVOY, Setup, Stack, eventually};

in_both_modes!(
    follow_up_turns_stay_on_their_pod,
    one_system_prompt_piles_onto_no_pod,
    late_binding_holds_a_request_while_its_pod_computes_and_lets_the_shortest_go_first,
);

async fn follow_up_turns_stay_on_their_pod(mode: Mode) {
    let stack = Stack::start(mode).await;
    stack.settle().await;
    let running = stack.hold(6, Call::chat("small").held_at("body")).await;
    let mut chats = [(); 12].map(|()| (vec![unrelated(20_000)], None));
    for _ in 0..4 {
        for (turns, home) in &mut chats {
            let pod = stack.send(Call::conversation(turns)).await.pod().to_owned();
            assert_eq!(*home.get_or_insert(pod.clone()), pod);
            turns.extend([unrelated(500), unrelated(3000)]);
        }
    }
    stack.finish(running).await;
    stack.assert_healthy().await;
}

async fn one_system_prompt_piles_onto_no_pod(mode: Mode) {
    let stack = Stack::start(mode).await;
    stack.settle().await;
    for system_bytes in [3000, 24_000, 200_000] {
        let (system, mut running) = (unrelated(system_bytes), Vec::new());
        for _ in 0..200 {
            running.push(
                stack
                    .hold(1, Call::conversation(&[system.clone(), unrelated(200)]).held_at("body"))
                    .await,
            );
        }
        assert!(
            stack.held().iter().all(|it| *it <= 75),
            "{:?} of {system_bytes} bytes",
            stack.held()
        );
        stack.pods.iter().for_each(Pod::release);
        for requests in running {
            stack.finish(requests).await;
        }
    }
    stack.assert_healthy().await;
}

async fn late_binding_holds_a_request_while_its_pod_computes_and_lets_the_shortest_go_first(
    mode: Mode,
) {
    let hardware = Hardware {
        cache_tokens: 300_000.try_into().unwrap(),
        step_tokens: 8192.try_into().unwrap(),
        speed: 1.0,
    };
    let engine = EngineOptions { batching: Some(hardware), ..Setup::new(mode).engine };
    let plugins = "featureGates: [flowControl]\nflowControl: {lateBinding: {maxHold: 20s}}";
    let stack = Setup { pods: 1, engine, plugins, ..Setup::new(mode) }.start().await;
    stack.settle().await;
    // About 5 s, 1.5 s and 50 ms of prefill.
    let [first, long, short] =
        [200_000, 80_000, 4000].map(|bytes| Call::conversation(&[unrelated(bytes)]));
    let first = first.spawn(1, stack.gateway);
    eventually(1, async || stack.pods[0].received()).await;
    let mut long = enqueue(&stack, 1, long).await;
    let short = enqueue(&stack, 1, short).await;
    assert_eq!(stack.pods[0].received(), 1);
    stack.finish(short).await;
    assert!(long.try_join_next().is_none());
    stack.finish(first).await;
    stack.finish(long).await;
    stack.assert_healthy().await;
}

fn replay(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_podpick-sim")).arg("replay").args(arguments).output().unwrap()
}

fn cells(arguments: &[&str]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = replay(&[arguments, &["--json", file.path().to_str().unwrap()]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// The rows of the first workload.
fn rows(arguments: &[&str]) -> Vec<Value> {
    cells(arguments)[0]["rows"].as_array().unwrap().clone()
}

#[test]
fn a_replay_needs_no_data_and_repeats_itself() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let arguments = ["--rate=4", "--requests=300", "--svg", plot.path().to_str().unwrap()];
    let seen = rows(&arguments);
    assert_eq!(seen, rows(&arguments));
    let figure = |policy: &str, name: &str| {
        seen.iter().find(|it| it["policy"] == policy).unwrap()["runs"][0][name].as_f64().unwrap()
    };
    assert!(figure("default", "cacheHits") > 1.5 * figure("round robin", "cacheHits"));
    assert!(figure("default", "firstTokenMean") < figure("least in flight", "firstTokenMean"));
    assert_eq!(figure("late binding", "refused"), 0.0);
    assert!(fs::read_to_string(&plot).unwrap().contains("llm-d sticky"));
}

#[test]
fn each_seed_is_a_run_of_its_own() {
    let cells = cells(&["--rate=4", "--requests=50", "--baselines=none", "--seed=5", "--seed=6"]);
    assert_eq!([&cells[0]["seed"], &cells[1]["seed"]], [5, 6]);
    assert_ne!(cells[0]["rows"], cells[1]["rows"]);
}

#[test]
fn both_trace_formats_are_read_and_a_bad_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (lines, conversation) = (folder.path().join("trace.jsonl"), folder.path().join("one.json"));
    let line = |at| json!({"timestamp": at, "input_length": 1100, "output_length": 2, "hash_ids": [7, 8, at]});
    fs::write(&lines, format!("\u{feff}{}\r\n\r\n{}", line(0), line(3000))).unwrap();
    let turn = |at| json!({"t": at, "in": 1100, "out": 2, "hash_ids": (0..17).collect::<Vec<_>>()});
    fs::write(
        conversation,
        json!({"requests": [turn(0), {"t": 1, "requests": []}, turn(2)]}).to_string(),
    )
    .unwrap();
    for source in [&lines, folder.path()] {
        let seen =
            rows(&["--rate=0.001", "--baselines=none", "--workload", source.to_str().unwrap()]);
        assert_eq!(seen[0]["runs"][0]["cacheHits"], 1024.0 / 2200.0);
    }
    fs::write(&lines, format!("{}\n{{\"timestamp\": 1}}", line(0))).unwrap();
    let message =
        String::from_utf8(replay(&["--workload", lines.to_str().unwrap()]).stderr).unwrap();
    assert!(
        message.contains("trace.jsonl") && message.contains("`input_length` at line 2"),
        "{message}"
    );
}

#[test]
fn a_replay_also_runs_through_envoy() {
    let envoy = ENVOY.to_str().unwrap();
    let seen = rows(&[
        "--workload=hot",
        "--rate=20",
        "--requests=10",
        "--speed=5",
        "--baselines=none",
        "--through-envoy",
        envoy,
    ]);
    assert_eq!(
        (&seen[2]["policy"], &seen[2]["runs"][0]["refused"]),
        (&json!("default, in real time"), &json!(0))
    );
    // A cold prefill of 6,344 tokens at that speed.
    assert!(seen[2]["runs"][0]["firstTokenMax"].as_f64() > Some(0.075));
}
