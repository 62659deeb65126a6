use std::net::SocketAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ApproxPrefix;
use crate::cache_events::{Ports, Subscription};
use crate::plugins::Plugin;
use crate::prefix::{Exact, TIERS};
use crate::values::{Fraction, Quantity};

/// Knows what each pod has cached from [its engine's events](cache-events.md). It needs real
/// tokens, and estimates as `approx-prefix-cache-producer` does where it lacks either.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PrecisePrefix {
    kv_events_config: Events,
    indexer_config: Indexer,
    /// Count the prompt of a running request as cached, before its events come.
    speculative_indexing: bool,
    /// The memory for all pods' blocks, at 230 bytes each. Past it, new ones are estimated.
    max_bytes: Quantity,
    /// No effect: it lasts while the request runs.
    #[serde(rename = "speculativeTTL")]
    speculative_ttl: Option<Value>,
    /// No effect: block sizes come from the events, and no hash has to agree with the engine's.
    token_processor_config: Option<Value>,
}

impl Default for PrecisePrefix {
    fn default() -> Self {
        Self {
            kv_events_config: Events::default(),
            indexer_config: Indexer::default(),
            speculative_indexing: false,
            max_bytes: Quantity(512 << 20),
            speculative_ttl: None,
            token_processor_config: None,
        }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Events {
    /// Where to listen for engines that connect to us, such as `tcp://0.0.0.0:5557`.
    zmq_endpoint: Option<String>,
    /// Take only the topics that start with this.
    topic_filter: String,
    /// With false, it connects to no pod even as an extractor of `endpoint-notification-source`.
    discover_pods: Option<bool>,
    pod_discovery_config: PodPorts,
    /// No effect: every known format is read.
    engine_type: Option<Value>,
    /// No effect.
    concurrency: Option<Value>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct PodPorts {
    /// Where each pod publishes, plus its rank.
    socket_port: u16,
    /// Where each pod replays what was missed, plus its rank. 0 for nowhere.
    replay_socket_port: u16,
    /// No effect: the pods are the pool's.
    pod_label_selector: Option<Value>,
    /// No effect.
    pod_namespace: Option<Value>,
}

impl Default for PodPorts {
    fn default() -> Self {
        Self {
            socket_port: 5557,
            replay_socket_port: 0,
            pod_label_selector: None,
            pod_namespace: None,
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Indexer {
    /// What a block is worth in each medium. One that is not listed is worth 1.
    kv_cache_backend_configs: Vec<Medium>,
    /// No effect: the index is in memory, within `maxBytes`.
    kv_block_index_config: Option<Value>,
}

impl Default for Indexer {
    fn default() -> Self {
        let cpu = Medium { name: "cpu".into(), weight: Fraction(0.8) };
        Self { kv_cache_backend_configs: vec![cpu], kv_block_index_config: None }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Medium {
    name: String,
    weight: Fraction,
}

fn listening_address(text: &str) -> Result<SocketAddr, String> {
    let address =
        text.strip_prefix("tcp://").and_then(|it| it.replace('*', "0.0.0.0").parse().ok());
    address.ok_or_else(|| format!("needs a `zmqEndpoint` like tcp://0.0.0.0:5557, not `{text}`"))
}

impl PrecisePrefix {
    pub(crate) fn build(self) -> Result<Plugin, String> {
        let (mut weights, mut tiers) = ([1.0; TIERS], Vec::new());
        let lesser =
            self.indexer_config.kv_cache_backend_configs.into_iter().filter(|it| it.weight.0 < 1.0);
        for (tier, Medium { name, weight }) in (1..).zip(lesser) {
            *weights.get_mut(tier).ok_or("takes at most three media with a weight below 1")? =
                weight.0;
            tiers.push((name, tier));
        }
        let budget = self.max_bytes.0.try_into().unwrap_or(usize::MAX);
        let exact = Arc::new(Exact::new(weights, budget, self.speculative_indexing));
        let events = self.kv_events_config;
        let PodPorts { socket_port: live, replay_socket_port: replay, .. } =
            events.pod_discovery_config;
        let ports = Ports { live, replay: Some(replay).filter(|it| *it > 0) };
        let listens = events.zmq_endpoint.as_deref().filter(|it| !it.is_empty());
        let subscription = Subscription {
            exact: exact.clone(),
            topic: events.topic_filter,
            tiers,
            dials: (events.discover_pods != Some(false)).then_some(ports),
            listens: listens.map(listening_address).transpose()?,
        };
        let index = ApproxPrefix::whole_prompts().index().beside(exact);
        Ok(Plugin::PrefixProducer(index.into(), Some(subscription)))
    }
}
