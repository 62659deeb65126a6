//! The ext_proc server. Envoy opens one gRPC stream for each HTTP request.

mod bulk;
mod envelope;
mod exchange;
mod flight;
pub(crate) mod framing;
#[cfg(test)]
pub(crate) mod fuzz;
mod inbound;
mod incoming;
mod mode;
mod outbox;
mod pending;
mod placing;
mod refusal;
mod rehearsal;
pub(crate) mod reply;
mod router;
mod routing;
mod sampling;
mod service;
pub(crate) mod transport;

pub use mode::{BodyMode, Modes};
pub use router::{Router, Settings};
pub use routing::Routing;
pub use service::ExtProc;

/// The request header, and the key in [`LB_NAMESPACE`], that names the chosen endpoint.
pub const DESTINATION: &str = "x-gateway-destination-endpoint";
/// The key in [`LB_NAMESPACE`] under which Envoy says who served.
pub const SERVED: &str = "x-gateway-destination-endpoint-served";
/// The key in [`SUBSET_NAMESPACE`] that lists the endpoints allowed.
pub const SUBSET: &str = "x-gateway-destination-endpoint-subset";
/// The request header that names the model which the pod is asked for.
pub const MODEL_NAME: &str = "x-gateway-model-name";
/// Request headers that ask for another model than the body's. The first has precedence.
pub const REWRITE_HEADERS: [&str; 2] =
    ["x-llm-d-model-name-rewrite", "x-gateway-model-name-rewrite"];
/// Request headers that name an objective, which gives the priority.
pub const OBJECTIVE_HEADERS: [&str; 2] =
    ["x-llm-d-inference-objective", "x-gateway-inference-objective"];
/// Request headers that name the tenant.
pub const TENANT_HEADERS: [&str; 2] =
    ["x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"];
/// Request headers with the time to the first token that is wanted, in milliseconds.
pub const SLO_HEADERS: [&str; 2] = ["x-llm-d-slo-ttft-ms", "x-slo-ttft-ms"];
/// The request headers that name the pods of the other stages, for llm-d's sidecar.
pub const PREFILLER: &str = "x-prefiller-host-port";
pub const ENCODERS: &str = "x-encoder-hosts-ports";
pub const LB_NAMESPACE: &str = "envoy.lb";
pub const SUBSET_NAMESPACE: &str = "envoy.lb.subset_hint";

/// Headers that make Envoy, or llm-d's sidecar, connect somewhere. A client may set none of them.
pub const ROUTING_HEADERS: [&str; 7] = [
    DESTINATION,
    SERVED,
    SUBSET,
    PREFILLER,
    ENCODERS,
    "x-data-parallel-host-port",
    "x-kv-cache-source-host-port",
];
