//! The plugins that a config can declare. Each is one file, and one line here.

mod context_length;
mod disagg;
mod engine_priority;
pub mod filter;
mod model_selector;
mod parameters;
pub mod pick;
pub mod produce;
mod references;
mod registry;
mod saturation;
pub mod score;
mod session_affinity;
mod static_objectives;

use std::sync::Arc;

pub(crate) use disagg::{Always, Disagg, ProfileName};
pub use engine_priority::EnginePriority;
pub use model_selector::ModelSelector;
pub use references::{LoadRef, PrefixRef};
pub use registry::{NoParameters, Parameters, Plugin, PluginType};
use session_affinity::SessionAffinity;
pub use static_objectives::StaticObjectives;

use crate::admission::{Fairness, Ordering};
use crate::discovery::FileDiscovery;
use crate::replicas::Syncer;
use crate::scrape::{ExtractorParameters, HttpSource};

/// Every plugin type that podpick ships. Another binary may add its own and pass the list to
/// [`crate::cli::main`].
#[rustfmt::skip]
pub fn builtin() -> Vec<PluginType> {
    use PluginType as Type;
    let role = |name, selector: filter::LabelSelector| Type::fixed(name, Plugin::Filter(Arc::new(selector)));
    let parser = |name| Type::fixed(name, Plugin::Parser { reads_bodies: true })
        .about("Declaring it is optional: every API is read, on any path.");
    vec![
        Type::scorer::<score::ExpectedLatency>("expected-latency-scorer"),
        Type::scorer::<score::InflightRequests>("inflight-requests-scorer"),
        Type::scorer::<score::PriorityAware>("priority-aware-scorer"),
        Type::scorer::<score::Queue>("queue-scorer"),
        Type::scorer::<score::KvCacheUtilization>("kv-cache-utilization-scorer"),
        Type::scorer::<score::PrefixCache>("prefix-cache-scorer"),
        Type::scorer::<score::ActiveRequest>("active-request-scorer"),
        Type::scorer::<score::RunningRequests>("running-requests-size-scorer"),
        Type::scorer::<score::TokenLoad>("token-load-scorer"),
        Type::scorer::<score::LoadAware>("load-aware-scorer"),
        Type::scorer::<score::LoraAffinity>("lora-affinity-scorer"),
        Type::scorer::<score::NoHitLru>("no-hit-lru-scorer"),
        Type::scorer::<SessionAffinity>("session-affinity-scorer")
            .about("Scores 1 for the pod of the request's session, and 0 for the rest."),
        Type::scorer::<score::HeaderLabelAffinity>("header-label-affinity-scorer"),
        Type::checked("endpoint-attribute-scorer", |it: score::EndpointAttribute| it.check().map(|()| Plugin::Scorer(Arc::new(it)))),
        Type::filter_and_scorer::<context_length::ContextLength>("context-length-aware"),

        Type::filter::<filter::LabelSelector>("label-selector-filter"),
        Type::checked("weighted-spread-filter", |it: filter::SpreadParameters| filter::WeightedSpread::try_from(it).map(|it| Plugin::Filter(Arc::new(it)))),
        role("decode-filter", filter::LabelSelector::decoders())
            .about("Keeps the pods whose `llm-d.ai/role` is `both` or includes decode, and those without one."),
        role("prefill-filter", filter::LabelSelector::prefillers())
            .about("Keeps the pods whose `llm-d.ai/role` is `both` or includes prefill."),
        role("encode-filter", filter::LabelSelector::encoders())
            .about("Keeps the pods whose `llm-d.ai/role` includes encode."),
        Type::filter::<filter::PrefixCacheAffinity>("prefix-cache-affinity-filter"),
        Type::filter::<SessionAffinity>("session-affinity-filter")
            .about("Keeps only the pod of the request's session, if that is a candidate."),
        Type::filter::<filter::Utilization>("utilization-filter"),
        Type::filter::<filter::EndpointAttribute>("endpoint-attribute-filter"),

        Type::picker::<pick::MaxScore>("max-score-picker"),
        Type::picker::<pick::WeightedRandom>("weighted-random-picker"),
        Type::picker::<pick::Random>("random-picker"),
        Type::new("model-selector", Plugin::ModelSelector),
        Type::new("static-objectives", Plugin::Objectives),
        Type::new("engine-priority", Plugin::EnginePriority),
        Type::new("pod-deletion-cost", Plugin::DeletionCost),
        Type::new("findings", Plugin::Findings),
        Type::new("outlier-ejection", Plugin::Ejection),

        Type::detector::<saturation::Utilization>("utilization-detector"),
        Type::detector::<saturation::Concurrency>("concurrency-detector"),
        Type::new("static-usage-limit-policy", |it: saturation::StaticUsageLimit| Plugin::UsageLimit(it.threshold.0)),
        Type::new("probabilistic-admitter", |it: saturation::Probabilistic| Plugin::Admitter(Arc::new(it))),
        Type::fixed("global-strict-fairness-policy", Plugin::Fairness(Fairness::GlobalStrict))
            .about("In a priority band, the ordering policy alone decides, whoever the tenant is."),
        Type::fixed("round-robin-fairness-policy", Plugin::Fairness(Fairness::RoundRobin))
            .about("In a priority band, tenants take turns."),
        Type::fixed("fcfs-ordering-policy", Plugin::Ordering(Ordering::FirstCome))
            .about("The request that came first goes first."),
        Type::fixed("edf-ordering-policy", Plugin::Ordering(Ordering::EarliestDeadline))
            .about("The request whose time to live ends first goes first."),
        Type::fixed("slo-deadline-ordering-policy", Plugin::Ordering(Ordering::SloDeadline))
            .about("The request whose arrival plus `x-llm-d-slo-ttft-ms` is earliest goes first, and those without that header last."),

        Type::fixed("single-profile-handler", Plugin::SingleProfile)
            .about("Runs the only profile. Declaring it is optional."),
        Type::checked("disagg-profile-handler", |it: Disagg| it.check().map(|()| Plugin::Disagg(it.into()))),
        Type::decider::<disagg::PrefixBased>("prefix-based-pd-decider"),
        Type::decider::<Always>("always-disagg-pd-decider"),
        Type::decider::<disagg::Multimodal>("always-disagg-multimodal-decider"),

        Type::new("approx-prefix-cache-producer", |it: produce::ApproxPrefix| Plugin::PrefixProducer(it.index().into(), None)),
        Type::checked("precise-prefix-cache-producer", produce::PrecisePrefix::build),
        Type::new("inflight-load-producer", Plugin::LoadProducer),
        Type::checked("token-producer", |it: produce::TokenParameters| it.try_into().map(Arc::new).map(Plugin::TokenProducer)),

        parser("openai-parser"),
        parser("anthropic-parser"),
        parser("vllmhttp-parser"),
        parser("sglanghttp-parser"),
        Type::fixed("passthrough-parser", Plugin::Parser { reads_bodies: false })
            .about("As the first of `requestHandler.parsers`, it leaves bodies unread: no model, prompt or usage."),

        Type::new::<FileDiscovery>("file-discovery", Plugin::Discovery),
        Type::new::<HttpSource>("metrics-data-source", Plugin::MetricsSource)
            .about("Where each pod's metrics are. The path is `/metrics` by default, and the interval `--refresh-metrics-interval`."),
        Type::checked("core-metrics-extractor", |it: ExtractorParameters| it.try_into().map(Arc::new).map(Plugin::MetricsExtractor)),
        Type::new::<HttpSource>("models-data-source", Plugin::ModelsSource)
            .about("Where each pod's list of models is. The path is `/v1/models` by default, and the interval 5 s."),
        Type::fixed("models-data-extractor", Plugin::ModelsExtractor)
            .about("Declaring it is optional: the list is always read."),
        Type::fixed("endpoint-notification-source", Plugin::EndpointNotifications)
            .about("A `precise-prefix-cache-producer` among its extractors subscribes to each pod's cache events."),
        Type::checked("valkey-syncer", |it: Syncer| it.check().map(|()| Plugin::Syncer(it.into()))),

        Type::filter::<filter::HeaderBasedTesting>("header-based-testing-filter"),
        Type::fixed("destination-endpoint-served-verifier", Plugin::ServedVerifier)
            .about("For conformance tests: sets `x-conformance-test-served-endpoint` on responses to the pod that the gateway says it used."),
    ]
}
