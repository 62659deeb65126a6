use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plugins::PrefixRef;
use crate::schedule::TokenCharge;
use crate::values::NotNegative;

/// Counts each pod's tokens in flight: a request's uncached prompt, until its first token. Where
/// Envoy sends no response bodies, that is until the request ends. Requests are always counted.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct InflightLoad {
    /// Also count the expected output, and count both until the request ends.
    add_estimated_output_tokens: bool,
    /// Output tokens expected for each token of the prompt, up to the request's own limit.
    output_ratio: NotNegative,
    /// The most output that is expected.
    max_estimated_output_tokens: Option<u64>,
    /// No effect: with a `valkey-syncer`, tokens are always shared.
    sync_cross_replica_state: Option<bool>,
    pub(crate) prefix_match_info_producer_name: PrefixRef,
}

impl Default for InflightLoad {
    fn default() -> Self {
        Self {
            add_estimated_output_tokens: false,
            output_ratio: NotNegative(1.5),
            max_estimated_output_tokens: None,
            sync_cross_replica_state: None,
            prefix_match_info_producer_name: PrefixRef::default(),
        }
    }
}

impl InflightLoad {
    pub(crate) fn charge(&self) -> TokenCharge {
        let output = (self.output_ratio.0, self.max_estimated_output_tokens.unwrap_or(u64::MAX));
        TokenCharge {
            prefix: self.prefix_match_info_producer_name.key(),
            output: self.add_estimated_output_tokens.then_some(output),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::pool;
    use crate::schedule::Request;
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn expected_output_is_capped_and_counts_to_the_end() {
        for (more, output_limit, expected) in [
            ("", None, 128 + 192),
            ("", Some(10), 138),
            ("maxEstimatedOutputTokens: 5", Some(10), 133),
        ] {
            let plugin = format!(
                "{{type: inflight-load-producer, parameters: {{addEstimatedOutputTokens: true, {more}}}}}"
            );
            let scheduler = scheduler(&pool(1), &plugin);
            let mut prompt = scheduler.prompt("ab");
            prompt.output_limit = output_limit;
            let mut pick =
                scheduler.try_pick(Request { prompt: &prompt, ..Default::default() }).unwrap();
            pick.first_token(Default::default());
            assert_eq!(pick.primary.lease.endpoint().inflight_tokens(), expected);
        }
    }
}
