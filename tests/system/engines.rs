//! Engines' metrics steer requests, and bad or stale ones mislead nothing.

use std::time::Duration;

use podpick::sim::envoy::Mode;
use podpick::sim::pod::{MetricsPage, Pod};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::support::requests::{Answer, Call, unrelated};
use crate::support::{CHART, Setup, Stack, eventually};

in_both_modes!(a_burst_does_not_herd_on_frozen_metrics, a_restarted_engine_is_not_taken_to_be_warm);

fn page(waiting: u32, cache_use: f64) -> MetricsPage {
    MetricsPage::Fixed(
        format!("vllm:num_requests_waiting {waiting}\nvllm:num_requests_running 1\nvllm:kv_cache_usage_perc {cache_use}\n").into(),
    )
}

async fn chart(mode: Mode) -> Stack {
    Setup { plugins: CHART, ..Setup::new(mode) }.start().await
}

async fn engine_column(stack: &Stack, figure: &str) -> Vec<Value> {
    stack.picker.column("engine").await.into_iter().map(|engine| engine[figure].clone()).collect()
}

/// Sends them all at once, and waits until the pods hold them.
async fn burst(stack: &Stack, count: usize, call: impl Fn() -> Call) -> JoinSet<Answer> {
    let total = || stack.held().iter().sum::<usize>();
    let expected = total() + count;
    let running = (0..count).map(|_| call().held_at("headers").send(stack.gateway)).collect();
    eventually(expected, async || total()).await;
    running
}

async fn a_burst_does_not_herd_on_frozen_metrics(mode: Mode) {
    let stack = chart(mode).await;
    for (pod, (waiting, cache_use)) in
        stack.pods.iter().zip([(0, 0.10), (1, 0.12), (1, 0.12), (2, 0.11)])
    {
        pod.set_metrics(page(waiting, cache_use));
    }
    eventually([0.10, 0.12, 0.12, 0.11], async || engine_column(&stack, "cacheUse").await).await;
    let gauge = async |name| stack.picker.metric(name, &[]).await;
    assert_eq!(gauge("llm_d_epp_average_queue_size").await, 1.0);
    assert_eq!(gauge("llm_d_epp_std_dev_queue_size").await, (2f64 / 3.0).sqrt());

    let running = burst(&stack, 400, || Call::conversation(&[unrelated(8000)])).await;
    assert!(stack.held().iter().all(|count| (90..=110).contains(count)), "{:?}", stack.held());
    stack.finish(running).await;
    stack.assert_healthy().await;
}

#[tokio::test]
async fn a_shared_prefix_on_an_invented_path_is_counted_and_spread() {
    let stack = chart(Mode::Lean).await;
    let prefix = unrelated(2000);
    let call = || {
        Call::new(
            "POST",
            "/invented",
            json!({"prompt": prefix.clone() + &unrelated(2000)}).to_string(),
        )
    };
    let _running = burst(&stack, 100, call).await;
    assert_eq!(stack.picker.report().await["models"], json!({"": 100}));
    assert!(stack.held().iter().all(|&count| count >= 15), "{:?}", stack.held());
}

#[tokio::test]
async fn a_shared_system_prompt_piles_onto_no_pod_and_a_newcomer_gets_work() {
    let mut setup = Setup { plugins: CHART, ..Setup::new(Mode::Lean) };
    (setup.engine.max_running, setup.engine.first_token_ms) = (32, 60_000);
    let stack = setup.start().await;
    let pods: Vec<_> = ('a'..).zip(stack.pods.iter().map(|pod| pod.address)).collect();
    stack.set_endpoints(&pods[..3]).await;
    let (system, mut running) = (unrelated(8000), JoinSet::new());
    let counts = async || {
        stack.picker.counts().await.iter().map(|it| it.as_f64().unwrap()).collect::<Vec<_>>()
    };
    for sent in (10..=260).step_by(10) {
        for _ in 0..10 {
            running
                .spawn(Call::conversation(&[system.clone(), unrelated(400)]).send(stack.gateway));
        }
        eventually(f64::from(sent), async || counts().await.iter().sum::<f64>()).await;
        tokio::time::sleep(Duration::from_millis(60)).await;
        if sent == 200 {
            assert!(
                counts().await.iter().all(|&it| it < 1.5 * 200.0 / 3.0),
                "{:?}",
                counts().await
            );
            stack.set_endpoints(&pods).await;
        }
    }
    let counts = counts().await;
    assert!(counts[3] > 20.0 && counts.iter().all(|&it| it < 1.5 * 260.0 / 4.0), "{counts:?}");
}

async fn a_restarted_engine_is_not_taken_to_be_warm(mode: Mode) {
    let stack = Setup { plugins: CHART, pods: 2, ..Setup::new(mode) }.start().await;
    let set = |pod: &Pod, started, cache_use| {
        let MetricsPage::Fixed(load) = page(0, cache_use) else { unreachable!() };
        pod.set_metrics(MetricsPage::Fixed(
            [&load, format!("process_start_time_seconds {started}").as_bytes()].concat().into(),
        ));
    };
    let call = Call::conversation(&[unrelated(4000)]);
    for (a_started, a_use, expected) in [(1, 0.1, "a"), (1, 0.3, "a"), (2, 0.31, "b")] {
        set(&stack.pods[0], a_started, a_use);
        set(&stack.pods[1], 1, 0.2);
        eventually([a_use, 0.2], async || engine_column(&stack, "cacheUse").await).await;
        assert_eq!(stack.send(call.clone()).await.pod(), expected);
    }
}

#[tokio::test]
async fn a_pod_without_metrics_gets_no_more_than_its_share() {
    let stack = chart(Mode::Lean).await;
    for (pod, page) in
        stack.pods.iter().zip([page(0, 0.1), page(0, 0.11), page(0, 0.12), MetricsPage::Failing])
    {
        pod.set_metrics(page);
    }
    eventually([json!(0.1), json!(0.11), json!(0.12), Value::Null], async || {
        engine_column(&stack, "cacheUse").await
    })
    .await;
    assert_eq!(stack.picker.metric("podpick_endpoint_measured", &[r#"endpoint="d""#]).await, 0.0);
    for _ in 0..20 {
        assert_ne!(stack.send(Call::conversation(&[unrelated(500)])).await.pod(), "d");
        stack.picker.assert_idle().await;
    }
    let _running = burst(&stack, 80, || Call::conversation(&[unrelated(500)])).await;
    assert!((15..=21).contains(&stack.held()[3]), "{:?}", stack.held());
}

#[tokio::test]
async fn requests_flow_on_our_own_counts_while_metrics_stall_or_overflow() {
    let stack = chart(Mode::Lean).await;
    let measured = async || stack.picker.metric("podpick_endpoint_measured", &[]).await;
    eventually(4.0, measured).await;
    stack.pods[..3].iter().for_each(|pod| pod.set_metrics(MetricsPage::Stalled));
    stack.pods[3]
        .set_metrics(MetricsPage::Fixed("vllm:num_requests_waiting 0\n".repeat(400_000).into()));
    eventually(0.0, measured).await;
    assert!(
        stack.picker.metric("llm_d_epp_datalayer_poll_errors_total", &["metrics-data"]).await
            >= 4.0
    );
    let running = burst(&stack, 40, || Call::conversation(&[unrelated(500)])).await;
    assert_eq!(stack.held(), [10; 4]);
    stack.finish(running).await;

    stack.pods.iter().for_each(|pod| pod.set_metrics(MetricsPage::Live));
    eventually(4.0, measured).await;
}

#[tokio::test]
async fn a_busy_pod_is_scraped_far_more_than_a_quiet_one() {
    let stack = Setup { pods: 2, ..Setup::new(Mode::Lean) }.start().await;
    let _running = stack.hold(1, Call::chat("small").held_at("headers")).await;
    let busy = stack.held().iter().position(|&count| count == 1).unwrap();
    eventually(true, async || stack.pods[busy].scrapes() >= 40).await;
    assert!(stack.pods[1 - busy].scrapes() <= 10);
}

#[tokio::test]
async fn llama_cpp_is_left_alone_while_it_runs_a_request_whose_client_has_left() {
    let pod = crate::support::pod("a").await;
    pod.set_metrics(MetricsPage::Fixed("llamacpp:requests_processing 1\n".into()));
    let started = std::time::Instant::now();
    let _picker = crate::support::Picker::start(&[&format!("--endpoint={}", pod.address)]).await;
    eventually(true, async || pod.scrapes() >= 3).await;
    assert!(started.elapsed().as_millis() > 2900);
}
