//! llm-d's flags that podpick accepts without acting on them, and those that it refuses.

use clap::builder::BoolishValueParser;
use clap::{Arg, Command};

/// Each with whether it is a switch.
pub(super) const NO_EFFECT: [(&str, bool); 10] = [
    ("allow-experimental-plugins", true),
    ("enable-grpc-stream-metrics", true),
    ("enable-pprof", true),
    ("grpc-max-recv-msg-size", false),
    ("grpc-max-send-msg-size", false),
    ("health-checking", true),
    ("refresh-prometheus-metrics-interval", false),
    ("zap-devel", true),
    ("zap-stacktrace-level", false),
    ("zap-time-encoding", false),
];

const ENGINE_CONFIGS: &str = "set `engineConfigs` of `core-metrics-extractor` instead";
const SOURCE: &str = "set that parameter of `metrics-data-source` instead";

const REPLACED: [(&str, &str); 9] = [
    ("cache-info-metric", ENGINE_CONFIGS),
    ("kv-cache-usage-percentage-metric", ENGINE_CONFIGS),
    ("lora-info-metric", ENGINE_CONFIGS),
    ("total-queued-requests-metric", ENGINE_CONFIGS),
    ("total-running-requests-metric", ENGINE_CONFIGS),
    ("model-server-metrics-https-insecure-skip-verify", SOURCE),
    ("model-server-metrics-path", SOURCE),
    ("model-server-metrics-port", SOURCE),
    ("model-server-metrics-scheme", SOURCE),
];

/// Makes a flag a Go switch: `--name`, or `--name=false`.
pub(super) fn switch(arg: Arg) -> Arg {
    arg.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .hide_possible_values(true)
        .value_parser(BoolishValueParser::new())
}

pub(super) fn extend(command: Command) -> Command {
    let hidden = |name| Arg::new(name).long(name).hide(true);
    let ignored = NO_EFFECT
        .map(|(name, is_switch)| if is_switch { switch(hidden(name)) } else { hidden(name) });
    let refused = REPLACED.map(|(name, advice)| {
        hidden(name)
            .num_args(0..=1)
            .default_missing_value("")
            .value_parser(move |_: &str| Err::<String, _>(advice))
    });
    with_switches(command).args(ignored).args(refused)
}

/// Makes each flag that takes true or false a [`switch`].
pub(super) fn with_switches(command: Command) -> Command {
    let is_switch = |arg: &Arg| {
        arg.get_value_parser().type_id() == clap::builder::ValueParser::bool().type_id()
    };
    command.mut_args(|arg| {
        if is_switch(&arg) && arg.get_action().takes_values() { switch(arg) } else { arg }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_flag_without_effect_is_documented() {
        for (name, _) in super::NO_EFFECT {
            assert!(
                include_str!("../../docs/migrating.md").contains(&format!("`--{name}`")),
                "{name}"
            );
        }
    }
}
