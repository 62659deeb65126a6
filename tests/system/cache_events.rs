//! Engines' cache events, from a libzmq publisher.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use podpick::sim::envoy::Mode;
use podpick::sim::process::free_address;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::requests::{Call, unrelated};
use crate::support::{Setup, Stack, eventually, pod, tool};

struct Publisher(Child);

impl Publisher {
    fn start(arguments: &[&str]) -> Self {
        let mut python = Command::new(tool(&["python.sh"]).join("python"));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/publisher.py"));
        Self(python.args(arguments).stdin(Stdio::piped()).spawn().unwrap())
    }

    fn command(&mut self, command: Value) {
        self.0.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
    }

    fn publish(&mut self, kind: &str, tokens: &[u32]) {
        self.command(json!({"events": [[kind, tokens]]}));
    }

    /// A publisher drops what it sends before the subscription has come.
    async fn be_heard(&mut self, stack: &Stack) {
        let before = counted(stack, "applied").await;
        let is_heard = async || {
            self.publish("clear", &[]);
            counted(stack, "applied").await > before
        };
        eventually(true, is_heard).await;
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

async fn counted(stack: &Stack, outcome: &str) -> f64 {
    stack.picker.metric("podpick_cache_events_total", &[outcome]).await
}

async fn blocks(stack: &Stack) -> f64 {
    stack.picker.metric("llm_d_epp_prefix_indexer_size", &[]).await
}

/// Two pods. A request goes to `b` only if that has it cached and `a` has not.
async fn start(events: Value, more: &str) -> Stack {
    let plugins = format!(
        "
- {{type: precise-prefix-cache-producer, parameters: {{kvEventsConfig: {events}}}}}
- type: endpoint-notification-source
- {{type: prefix-cache-scorer, parameters: {{prefixMatchInfoProducerName: precise-prefix-cache-producer}}}}
- {{type: header-label-affinity-scorer, parameters: {{headerName: x-prefer, labelKey: letter}}}}
{more}
dataLayer: {{sources: [{{pluginRef: endpoint-notification-source, extractors: [{{pluginRef: precise-prefix-cache-producer}}]}}]}}
schedulingProfiles:
- {{name: default, plugins: [{{pluginRef: prefix-cache-scorer, weight: 3}}, {{pluginRef: header-label-affinity-scorer}}]}}"
    );
    Setup { pods: 2, plugins: plugins.leak(), ..Setup::new(Mode::Lean) }.start().await
}

fn prompt(first: u32) -> Vec<u32> {
    (first..first + 64).collect()
}

async fn destination(stack: &Stack, tokens: &[u32]) -> String {
    let body = json!({"model": "small", "prompt": tokens, "max_tokens": 1}).to_string();
    stack
        .send(Call::new("POST", "/v1/completions", body).header("x-prefer", "a"))
        .await
        .pod()
        .into()
}

/// Publishers that connect to the picker, for `a` and `b`.
async fn listening(engine: &str, more: &str) -> (Stack, [Publisher; 2], SocketAddr) {
    let address = free_address().unwrap();
    let events = json!({"zmqEndpoint": format!("tcp://{address}"), "topicFilter": "kv@", "discoverPods": false});
    let stack = start(events, more).await;
    let topics = ["kv@a@small".into(), format!("kv@{}@small", stack.pods[1].address)];
    let mut publishers =
        topics.map(|it: String| Publisher::start(&[engine, "connect", &address.to_string(), &it]));
    for (publisher, total) in publishers.iter_mut().zip([4.0, 8.0]) {
        publisher.be_heard(&stack).await;
        publisher.publish("store", &prompt(9000));
        // Or its late events would be taken for the next one's.
        eventually(total, async || blocks(&stack).await).await;
    }
    (stack, publishers, address)
}

#[tokio::test]
async fn events_steer_requests_and_an_eviction_stops_the_steering() {
    for engine in ["vllm", "sglang"] {
        let (stack, [_a, mut b], _) = listening(engine, "").await;
        assert_eq!(destination(&stack, &prompt(1)).await, "a");
        b.publish("store", &prompt(1));
        eventually(12.0, async || blocks(&stack).await).await;
        assert_eq!(destination(&stack, &[prompt(1), vec![7; 20]].concat()).await, "b");
        assert_eq!(destination(&stack, &prompt(2)).await, "a");
        b.publish("evict", &prompt(1));
        eventually(8.0, async || blocks(&stack).await).await;
        assert_eq!(destination(&stack, &prompt(1)).await, "a");
        stack.assert_healthy().await;
    }
}

#[tokio::test]
async fn malformed_frames_are_counted_and_the_next_events_are_taken() {
    let (stack, [_a, mut b], address) = listening("vllm", "").await;
    b.command(json!({"frames": ["kv@a@small"]}));
    b.command(json!({"frames": ["kv@b@small", "short", "payload"]}));
    b.command(json!({"frames": ["kv@nobody@small", "12345678", "payload"]}));
    let mut stranger = tokio::net::TcpStream::connect(address).await.unwrap();
    stranger.write_all(&[b'x'; 64]).await.unwrap();
    assert_eq!(stranger.read_to_end(&mut Vec::new()).await.unwrap(), 64);
    eventually((3.0, 1.0), async || {
        (counted(&stack, "malformed").await, counted(&stack, "unknown_pod").await)
    })
    .await;
    b.publish("store", &prompt(1));
    eventually("b", async || destination(&stack, &prompt(1)).await).await;
}

#[tokio::test]
async fn missed_events_are_replayed_and_a_restart_is_forgotten() {
    for engine in ["vllm", "sglang"] {
        let [live, replay] = [(); 2].map(|()| free_address().unwrap());
        // `b` becomes the second rank, and so is the only one whose ports answer.
        let ports = json!({"socketPort": live.port() - 1, "replaySocketPort": replay.port() - 1});
        let stack = start(json!({"podDiscoveryConfig": ports}), "").await;
        let arguments = [engine, "bind", &live.to_string(), "", &replay.to_string()];
        let mut publisher = Publisher::start(&arguments);
        publisher.command(json!({"events": [["store", prompt(1)]], "lost": true}));
        let b = json!({"name": "b-rank-1", "address": "127.0.0.1", "port": stack.pods[1].address.port()});
        std::fs::write(&stack.file, json!({"endpoints": [b]}).to_string()).unwrap();
        eventually(4.0, async || blocks(&stack).await).await;

        publisher.command(json!({"events": [["store", prompt(100)]], "lost": true}));
        publisher.command(json!({"events": [["evict", prompt(1)]], "lost": true}));
        publisher.publish("store", &prompt(200));
        eventually((8.0, 7.0), async || (blocks(&stack).await, counted(&stack, "applied").await))
            .await;
        assert_eq!(counted(&stack, "gap").await, 0.0);

        drop(publisher);
        eventually(0.0, async || blocks(&stack).await).await;
        let mut publisher = Publisher::start(&arguments);
        publisher.be_heard(&stack).await;
        publisher.publish("store", &prompt(300));
        eventually(4.0, async || blocks(&stack).await).await;
    }
}

#[tokio::test]
async fn rendered_tokens_meet_the_events_and_a_late_renderer_leaves_the_estimate() {
    let renderer = pod("renderer").await;
    let producer = format!(
        "- {{type: token-producer, parameters: {{modelName: sim, vllm: {{url: 'http://{}', timeout: 2s}}}}}}",
        renderer.address
    );
    let (stack, [_a, mut b], _) = listening("vllm", &producer).await;
    let call = Call::conversation(&[[(); 200].map(|()| unrelated(5)).join(" ")]);
    let body = str::from_utf8(&call.body).unwrap().replace("small", "sim");
    let rendered =
        Call::new("POST", "/v1/chat/completions/render", body).send(renderer.address).await;
    b.publish(
        "store",
        &serde_json::from_value::<Vec<u32>>(rendered.json()["token_ids"].clone()).unwrap(),
    );
    eventually(20.0, async || blocks(&stack).await).await;
    let call = call.header("x-prefer", "a");
    assert_eq!(stack.send(call.clone()).await.pod(), "b");

    renderer.set_delay(Duration::from_secs(60));
    assert_eq!(stack.send(call).await.pod(), "b");
    assert_eq!(stack.picker.metric("podpick_render_errors_total", &[]).await, 1.0);
}
