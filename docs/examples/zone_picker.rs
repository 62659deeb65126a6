//! podpick with one more plugin.

use std::process::ExitCode;

use podpick::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Scores 1 for the pods in the zone that the header `x-zone` names, and 0 for the rest.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SameZone {
    /// The pod label that holds its zone.
    label: String,
}

impl Scorer for SameZone {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let Some(zone) = context.request.headers.get("x-zone") else { return };
        context.measure("in the zone", candidates, scores, |pod| {
            f64::from(pod.labels().get(&self.label).is_some_and(|it| it == zone))
        });
    }
}

fn main() -> ExitCode {
    let mut types = podpick::plugins::builtin();
    types.push(PluginType::scorer::<SameZone>("same-zone-scorer"));
    podpick::cli::main(&types)
}
