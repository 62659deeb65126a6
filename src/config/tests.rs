use super::*;
use crate::plugins::builtin;
use crate::pool::fixtures::{counts, leases, measured, pool};
use crate::schedule::{Request, Scheduler};

const HEADER: &str = "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig\n";

fn load_bytes(bytes: impl Into<Vec<u8>>) -> Result<Config, Diagnostic> {
    Config::load(&Source::new("c.yaml", bytes), &builtin())
}

/// `body` starts on line 3.
pub(crate) fn load(body: &str) -> Result<Config, Diagnostic> {
    load_bytes(format!("{HEADER}{body}"))
}

fn weights(config: &Config) -> Vec<f64> {
    config.plan.primary.scorers.iter().map(|it| it.1).collect()
}

/// Where a request for model `a` goes, when pod 1 has 3 for `b`, pod 2 has 1 for `a`, and pod 3
/// has 2 for `a`.
fn destination(body: &str) -> String {
    let pool = pool(3);
    let _held = [leases(&pool, 1, "b", 3), leases(&pool, 2, "a", 1), leases(&pool, 3, "a", 2)];
    let scheduler = Scheduler { pool: pool.clone(), plan: load(body).unwrap().plan };
    let pick = scheduler.try_pick(Request { model: "a", ..Default::default() }).unwrap();
    pick.primary.destination.replace("127.0.0.1:", "")
}

#[test]
fn without_profiles_every_declared_plugin_runs() {
    let body = "
plugins:
- {type: max-score-picker, parameters: {maxNumOfEndpoints: 3}}
- {parameters: {scope: model}, type: inflight-requests-scorer}
- type: single-profile-handler";
    assert_eq!(destination(body), "1,2,3");
}

#[test]
fn weights_decide_between_scorers() {
    let body = |weight| {
        format!(
            "
plugins:
- {{type: inflight-requests-scorer, name: all}}
- {{type: inflight-requests-scorer, name: own, parameters: {{scope: model}}}}
schedulingProfiles:
- {{name: default, plugins: [{{pluginRef: all}}, {{pluginRef: own, weight: {weight}}}]}}"
        )
    };
    // Pod 1 totals w, and pod 2 totals 1 + w/2.
    assert_eq!(destination(&body("1.9")), "2");
    assert_eq!(destination(&body("2.1")), "1");
}

#[test]
fn a_profile_without_a_picker_takes_the_first_declared() {
    let body = "
plugins:
- {type: max-score-picker, parameters: {maxNumOfEndpoints: 2}}
- type: random-picker
- type: inflight-requests-scorer
schedulingProfiles:
- {name: default, plugins: [{pluginRef: inflight-requests-scorer}]}";
    assert_eq!(destination(body), "2,3");
}

#[test]
fn a_picker_may_be_listed_first_and_weights_default_to_one() {
    let body = "
plugins: [{type: inflight-requests-scorer}, {type: max-score-picker}]
schedulingProfiles:
- {name: default, plugins: [{pluginRef: max-score-picker}, {pluginRef: inflight-requests-scorer}]}";
    assert_eq!(weights(&load(body).unwrap()), [1.0]);
    assert_eq!(destination(body), "2");
}

#[test]
fn a_config_with_only_discovery_routes_by_load() {
    let body = "plugins: [{type: file-discovery, parameters: {path: pods.yaml}}]";
    let config = load(body).unwrap();
    assert_eq!(weights(&config), [1.0]);
    assert_eq!(config.discovery.unwrap().path(), "pods.yaml");
    assert_eq!(destination(body), "2");
}

#[test]
fn a_weight_that_does_nothing_is_a_warning() {
    let config = load(
        "plugins: [{type: random-picker}]\nschedulingProfiles:\n- name: p\n  plugins:\n  - {pluginRef: random-picker, weight: 2}",
    );
    let warnings: Vec<_> = config.unwrap().warnings.iter().map(ToString::to_string).collect();
    assert_eq!(
        warnings,
        ["c.yaml:7:40: `random-picker` is not a scorer, so its `weight` has no effect"]
    );
}

#[test]
fn a_scorer_left_out_of_the_profile_is_a_warning() {
    let config = load("plugins:\n- type: inflight-requests-scorer\nschedulingProfiles:\n- name: p");
    let warnings: Vec<_> = config.unwrap().warnings.iter().map(ToString::to_string).collect();
    assert_eq!(
        warnings,
        [
            "c.yaml:6:9: this profile has no scorer, so it picks at random",
            "c.yaml:4:9: `inflight-requests-scorer` is in no profile or handler, so it has no effect",
        ]
    );
}

#[test]
fn files_as_people_save_them_load_alike() {
    let clean = format!(
        "{HEADER}plugins:\n- type: inflight-requests-scorer\n  name: &n load\n  parameters:\n\
         schedulingProfiles:\n- name: default\n  plugins:\n  - pluginRef: *n\n    weight: 2\n"
    );
    let json = r#"{"apiVersion": "inference.networking.x-k8s.io/v1alpha1", "kind": "EndpointPickerConfig",
        "featureGates": ["flowControl=false"], "dataLayer": null,
        "plugins": [{"type": "inflight-requests-scorer", "name": "load", "parameters": null}],
        "schedulingProfiles": [{"name": "default", "plugins": [{"pluginRef": "load", "weight": 2}]}]}"#;
    let forms: [Vec<u8>; 9] = [
        format!("{clean}---\n").into(),
        clean.replace("weight: 2", "<<: {weight: 2}").into(),
        clean.clone().into(),
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        format!("# ours\n---\n{clean}").into(),
        clean.replace("weight: 2", "weight: \"2\"").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        json.into(),
    ];
    for (index, form) in forms.into_iter().enumerate() {
        assert_eq!(weights(&load_bytes(form).unwrap()), [2.0], "form {index}");
    }
}

#[test]
fn errors_give_the_line_the_cause_and_the_nearest_name() {
    let profile = "plugins: [{type: inflight-requests-scorer}, {type: random-picker}, {type: max-score-picker}]\nschedulingProfiles:\n- name: p\n  plugins:\n";
    let selector =
        "plugins:\n- type: label-selector-filter\n  parameters:\n    matchExpressions:\n";
    let cases = [
        ("plugin: []".into(), 3, "unknown field `plugin`; the nearest valid name is `plugins`"),
        ("plugins:\n- type: inflight-request-scorer".into(), 4, "unknown plugin type `inflight-request-scorer`; the nearest valid name is `inflight-requests-scorer`"),
        ("plugins:\n- type: inflight-requests-scorer\n  parameters:\n    scop: model".into(), 6, "unknown field `scop`; the nearest valid name is `scope`"),
        ("plugins:\n- parameters:\n    scope: modle\n  type: inflight-requests-scorer".into(), 5, "unknown value `modle`; the nearest valid name is `model`"),
        ("plugins:\n- type: random-picker\n  parameters:\n    maxNumOfEndpoints: many".into(), 6, "expected a whole number"),
        ("plugins:\n- type: random-picker\n- type: file-discovery\n- type: max-score-picker".into(), 5, "missing field `path`"),
        ("plugins:\n- name: x".into(), 4, "missing field `type`"),
        ("plugins:\n- type: random-picker\n- type: random-picker".into(), 5, "the plugin on line 4 is also named `random-picker`"),
        ("plugins:\n- type: random-picker\n- type: max-score-picker".into(), 5, "`max-score-picker` is a second picker"),
        (format!("{profile}  - pluginRef: inflight-scorer"), 7, "unknown pluginRef `inflight-scorer`; the nearest valid name is `inflight-requests-scorer`"),
        (format!("{profile}  - pluginRef: random-picker\n  - pluginRef: max-score-picker"), 8, "is a second picker"),
        (format!("{profile}  - pluginRef: inflight-requests-scorer\n    weight: .nan"), 8, "must be a finite number"),
        (format!("{profile}- name: q"), 7, "`q` is a second scheduling profile"),
        (format!("{selector}    - {{key: a, operator: Exists}}\n    - {{key: a, operator: In}}"), 8, "operator `In` needs `values`"),
        (format!("{selector}    - {{key: a, operator: Exists, values: [b]}}"), 7, "operator `Exists` takes no `values`"),
        (format!("{selector}    - {{key: a, operator: notin, values: [b]}}"), 7, "the nearest valid name is `NotIn`"),
        ("plugins: [{type: random-picker}]\ndataLayer: {discovery: {pluginRef: random-picker}}".into(), 4, "`random-picker` is not a discovery plugin"),
        ("plugins:\n- {type: file-discovery, parameters: {path: a}}\n- {type: file-discovery, name: b, parameters: {path: b}}".into(), 5, "`b` is a second discovery plugin"),
        ("plugins:\n- type: by-label".into(), 4, "llm-d's plugin `by-label` is not supported; the nearest alternative is `label-selector-filter`"),
        ("requestHandler:\n  parsers: [{pluginRef: vllmgrpc-parser}]".into(), 4, "llm-d's plugin `vllmgrpc-parser`"),
        ("requestHandler:\n  parsers: [{pluginRef: queue-scorer}]".into(), 4, "`queue-scorer` is not a parser"),
        ("parser: {pluginRef: openai-parser}".into(), 3, "the nearest alternative is `requestHandler.parsers`"),
        ("plugins:\n- {type: prefix-cache-scorer, parameters: {autoTune: false}}".into(), 4, "that parameter of `approx-prefix-cache-producer`"),
        ("plugins:\n- {type: prefix-cache-scorer, parameters: {matchLengthWeight: 2}}".into(), 4, "expected a number from 0 to 1"),
        ("plugins:\n- {type: prefix-cache-scorer, parameters: {prefixMatchInfoProducerName: gone}}".into(), 4, "unknown pluginRef `gone`"),
        ("plugins:\n- {type: token-load-scorer, parameters: {inFlightLoadProducerName: token-load-scorer}}".into(), 4, "does not produce tokens in flight"),
        ("plugins:\n- type: queue-scorer\ndataLayer: {injectDefaults: false}".into(), 4, "`queue-scorer` reads engines' metrics, but"),
        ("plugins:\n- {type: endpoint-attribute-scorer, parameters: {attributeKey: a, algorithm: {type: linear_lower_is_better}}}".into(), 4, "unknown `customMetrics` attribute `a`"),
        ("plugins:\n- {type: core-metrics-extractor, parameters: {defaultEngine: slang}}".into(), 4, "the nearest valid name is `sglang`"),
        ("plugins:\n- {type: core-metrics-extractor, parameters: {engineConfigs: [{name: a, kvUsageSpec: 'a{b'}]}}".into(), 4, "has `a{b`, which is not"),
        ("plugins:\n- {type: metrics-data-source, parameters: {interval: 5}}".into(), 4, "expected a duration with its unit"),
        ("plugins:\n- {type: token-producer, parameters: {vllm: {}}}".into(), 4, "needs `modelName`"),
        ("plugins:\n- type: disagg-profile-handler".into(), 4, "needs a profile named `decode`"),
        ("plugins:\n- {type: disagg-profile-handler, parameters: {deciderPluginName: a}}".into(), 4, "`deciders.prefill`"),
        ("plugins:\n- {type: session-affinity-scorer, parameters: {profileName: a}}".into(), 4, "unknown profile `a`"),
        ("plugins:\n  type: random-picker".into(), 4, "expected a list"),
        ("plugins:\n- type:\u{a0}random-picker".into(), 4, "expected `key: value` pairs (this line has a no-break space"),
        ("plugins:\n- {type: file-discovery, parameters: {path: }}".into(), 4, "`path` is empty"),
        ("plugins:\n- {type: file-discovery, parameters: {path: a, watchFile: maybe}}".into(), 4, "expected true or false"),
        (format!("{profile}  - {{pluginRef: inflight-requests-scorer, weight: heavy}}"), 7, "expected a number"),
        ("featureGates: [dataLayer]".into(), 3, "unknown feature gate `dataLayer`"),
        ("plugins: []\nplugins: []".into(), 4, "duplicate"),
        ("plugins:\n- type: \"a\\nb\"".into(), 4, "unknown plugin type `a\\nb`"),
    ];
    let mut wrong = Vec::new();
    for (body, line, cause) in cases {
        let body: String = body;
        let message = load(&body).err().unwrap().to_string();
        if !message.starts_with(&format!("c.yaml:{line}:")) || !message.contains(cause) {
            wrong.push(format!("wanted line {line}, {cause}; got {message}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn producers_are_made_on_demand_and_the_effective_config_says_the_same() {
    let body = "
plugins:
- {type: approx-prefix-cache-producer, name: other}
- {type: prefix-cache-scorer, parameters: {prefixMatchInfoProducerName: other}}
- type: prefix-cache-affinity-filter
- type: context-length-aware
requestHandler: {parsers: [{pluginRef: openai-parser}]}";
    let effective = load(body).unwrap().effective;
    let made =
        effective["plugins"].as_array().unwrap()[4..].iter().map(|it| it["type"].as_str().unwrap());
    assert_eq!(
        made.collect::<Vec<_>>().join(" "),
        "max-score-picker openai-parser metrics-data-source core-metrics-extractor \
         utilization-detector token-producer \
         approx-prefix-cache-producer inflight-load-producer"
    );
    assert_eq!(effective["plugins"][2]["parameters"]["maxTTFTPenaltyMs"], 18000.0);
    let again = load_bytes(serde_saphyr::to_string(&effective).unwrap()).unwrap();
    assert_eq!((again.effective, again.warnings), (effective, Vec::new()));
}

#[test]
fn the_schema_and_the_reference_are_up_to_date() {
    let is_current = include_str!("../../config/schema.json") == generate::json_schema(&builtin())
        && include_str!("../../docs/plugins.md") == generate::reference(&builtin());
    assert!(is_current, "run `make generate`");
}

/// A JSON pointer to each number in `value`.
fn numbers(value: &Value) -> Vec<String> {
    let within = |(key, value)| numbers(value).into_iter().map(move |rest| format!("/{key}{rest}"));
    match value {
        Value::Number(_) => vec![String::new()],
        Value::Object(fields) => fields.iter().flat_map(within).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn an_extreme_number_in_any_parameter_is_rejected_or_routes() {
    let extremes =
        [json!(0), json!(-1), json!(1e-300), json!(1e300), json!(u32::MAX), json!(u64::MAX)];
    let mut accepted = 0;
    for r#type in builtin() {
        let Some((defaults, _)) = r#type.with_defaults() else { continue };
        for (pointer, extreme) in
            numbers(&defaults).iter().flat_map(|it| extremes.iter().map(move |to| (it, to)))
        {
            let mut parameters = defaults.clone();
            *parameters.pointer_mut(pointer).unwrap() = extreme.clone();
            let plugin = json!({"type": r#type.name(), "parameters": parameters});
            let Ok(config) =
                load(&format!("plugins: [{plugin}, {{type: expected-latency-scorer, name: e}}]"))
            else {
                continue;
            };
            accepted += 1;
            // Names the culprit of a panic.
            println!("{plugin}");
            let scheduler = Scheduler {
                pool: measured(&[(1.0, 1.0, 0.1), (0.0, 2.0, 0.2)]),
                plan: config.plan,
            };
            let picks = ["abcdefghijk", "abcdefghijk", "x"].map(|it| {
                scheduler.try_pick(Request { prompt: &scheduler.prompt(it), ..Default::default() })
            });
            assert_eq!(
                counts(&scheduler.pool).iter().sum::<u32>() as usize,
                picks.iter().flatten().count()
            );
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn the_header_is_checked() {
    let message = |text: &str| load_bytes(text).err().unwrap().to_string();
    assert_eq!(message("# nothing\n"), "c.yaml: is empty");
    let latin1 = load_bytes(*b"# caf\xe9\nkind: x").err().unwrap();
    assert_eq!(latin1.to_string(), "c.yaml: is not valid text; save it as UTF-8");
    assert_eq!(
        message("apiVersion: llm-d.ai/v1\nkind: EndpointPickerConfig"),
        "c.yaml:1:13: unknown value `llm-d.ai/v1`; the nearest valid name is `llm-d.ai/v1alpha1`"
    );
}
