//! Several pickers behind one Envoy, and the Valkey that they may share.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::envoy::{Envoy, EnvoyConfig, Mode};
use super::load::{Load, client};
use super::picker::{Addresses, endpoint_flags};
use super::process::{Process, free_address};

/// Starts a Valkey that keeps nothing on disk. `flags` may overrule the rest.
pub async fn valkey(binary: &Path, address: SocketAddr, flags: &[&str]) -> anyhow::Result<Process> {
    let mut command = Command::new(binary);
    command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
    Process::start(command.args(["--save", ""]).args(flags), address).await
}

/// Adds the header, and perhaps a plugin, to the rest of a config.
pub(super) fn whole_config(mut config: Value, plugin: Option<Value>) -> Value {
    (config["apiVersion"], config["kind"]) =
        (json!("llm-d.ai/v1alpha1"), json!("EndpointPickerConfig"));
    config["plugins"] =
        config["plugins"].as_array().into_iter().flatten().cloned().chain(plugin).collect();
    config
}

/// Adds the header, and a syncer if there is a `store`, to the rest of a config.
pub fn config_flag(mut config: Value, store: Option<SocketAddr>) -> String {
    let syncer = store.map(|store| {
        config["dataLayer"]["crossReplicaSyncerPluginRef"] = json!("valkey-syncer");
        json!({"type": "valkey-syncer", "parameters": {"url": format!("redis://{store}")}})
    });
    format!("--config-text={}", whole_config(config, syncer))
}

pub struct Fleet {
    pub envoy: Envoy,
    pub pickers: Vec<(Process, Addresses)>,
}

/// How a fleet placed some conversations.
#[derive(Debug)]
pub struct Placing {
    /// The share of the prompts that their pod had seen, as with a cache that never fills.
    pub hit_rate: f64,
    /// The requests of the pod that got the most.
    pub busiest: usize,
}

impl Fleet {
    /// Envoy takes the pickers in turn for each request, as a gateway does.
    pub async fn start(
        (envoy, picker): (&Path, &Path),
        count: usize,
        pods: &[SocketAddr],
        flags: &[String],
    ) -> anyhow::Result<Self> {
        let mut pickers = Vec::new();
        for _ in 0..count {
            let at = Addresses::free()?;
            pickers.push((at.start(picker, endpoint_flags(pods).iter().chain(flags)).await?, at));
        }
        let addresses: Vec<_> = pickers.iter().map(|(_, at)| at.grpc).collect();
        let mut config = EnvoyConfig::new(Mode::Lean, free_address()?, addresses[0], pods)?;
        config.set_members("picker", &addresses)?;
        Ok(Self { envoy: config.start(envoy, 1).await?, pickers })
    }

    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        self.pickers.iter().map(|(process, _)| process.cpu_time()).sum()
    }

    /// Runs 200 conversations of ten turns, 40 at a time, with the model `sim`.
    pub async fn converse(&self) -> anyhow::Result<Placing> {
        let (client, url) = (client(false), self.envoy.chat_url()?);
        let text = |length| (0..length).map(|_| fastrand::alphanumeric()).collect::<String>();
        let chat = async |_| {
            let (mut messages, mut turns) =
                (vec![json!({"role": "user", "content": text(6000)})], Vec::new());
            for _ in 0..10 {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(50..150))).await;
                let body =
                    json!({"model": "sim", "messages": messages, "max_tokens": 3}).to_string();
                let bytes = body.len();
                let load = Load { body: body.into(), requests: 1, concurrency: 1, header: None };
                turns.push((load.send(&client, &url).await?.pod, bytes));
                messages.push(json!({"role": "user", "content": text(1500)}));
            }
            anyhow::Ok(turns)
        };
        let chats: Vec<_> =
            stream::iter(0..200).map(chat).buffer_unordered(40).try_collect().await?;
        let (mut cached, mut sent, mut requests) = (0, 0, foldhash::HashMap::<_, usize>::default());
        for turns in &chats {
            let mut seen = foldhash::HashMap::default();
            for (pod, bytes) in turns {
                cached += seen.insert(pod, *bytes).unwrap_or(0);
                sent += bytes;
                *requests.entry(pod).or_default() += 1;
            }
        }
        Ok(Placing {
            hit_rate: cached as f64 / sent as f64,
            busiest: requests.into_values().max().unwrap_or(0),
        })
    }
}
