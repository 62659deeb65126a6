//! Times the scheduler by itself.

use std::sync::Arc;

use super::{Report, Target, time};
use crate::config::Config;
use crate::plugins::builtin;
use crate::pool::{EndpointSpec, Pool, Reading, Snapshot};
use crate::prefix::{MediaEstimate, Tokens};
use crate::request::{Body, Headers};
use crate::schedule::{Request, Scheduler, Trace};
use crate::sim::process::loopback;
use crate::sim::{CHART_CONFIG, chat_request, table};
use crate::yaml::Source;

/// Pods with unlike loads, none of which is called.
pub(super) fn scheduler(pods: u16, config: &str) -> anyhow::Result<Scheduler> {
    let pool = Arc::new(Pool::default());
    let spec = |port: u16| EndpointSpec {
        models: Some(["sim".into()].into()),
        labels: [
            ("zone", ["a", "b"]),
            ("llm-d.ai/role", ["prefill", "decode"]),
            ("llm-d.ai/context-length-range", ["0-8000", "2000-200000"]),
        ]
        .map(|(key, values)| (key.into(), values[usize::from(port % 2)].into()))
        .into(),
        ..EndpointSpec::at(loopback(port))
    };
    pool.replace((1..=pods).map(spec).collect());
    for endpoint in pool.members().endpoints() {
        let (waiting, running) = (fastrand::u8(..4).into(), fastrand::u8(..64).into());
        let load = Snapshot { waiting, running, cache_use: Some(fastrand::f64()), ours: 0.0 };
        endpoint.record(Reading { load, ..Reading::default() });
    }
    Ok(Scheduler { pool, plan: Config::load(&Source::new("bench", config), &builtin())?.plan })
}

pub(super) fn run(report: &mut Report) -> anyhow::Result<()> {
    let mut table =
        table(&["Scheduling, µs", "Pick", "Target", "Hashing and look-up, 1 KB", "400 KB"]);
    let default = String::from_utf8(Config::empty_source().bytes().into())?;
    let sizes = [(8, None), (100, Some(10.0)), (1000, Some(100.0))];
    let chart = sizes.map(|(pods, target)| ("chart's scorers", CHART_CONFIG, pods, target));
    for (policy, config, pods, target) in
        chart.into_iter().chain(sizes.map(|(pods, _)| ("default", &*default, pods, None)))
    {
        let name = format!("pick among {pods} pods, {policy}");
        if !report.wants(&name) {
            continue;
        }
        let scheduler = scheduler(pods, config)?;
        let request = Request { model: "sim", ..Request::default() };
        let read =
            |size| Body::read(chat_request("sim", size, 1).into(), Headers::NONE, usize::MAX);
        let prepare = |body: &Body| {
            let tokens = Tokens::estimate(
                body,
                Headers::NONE,
                &MediaEstimate::default(),
                scheduler.plan.tokens_to_keep(),
            );
            scheduler.prepare(&request, &tokens, b"")
        };
        let (short, long) = (read(1000)?, read(400_000)?);
        // The worst case for matching: every pod has the prompt.
        for endpoint in scheduler.pool.members().endpoints() {
            let subset = crate::schedule::Subset::of(endpoint.address());
            for body in [&short, &long] {
                scheduler.pick(
                    Request { subset: Some(&subset), prompt: &prepare(body), ..request },
                    &mut Trace::default(),
                )?;
            }
        }
        let prompt = prepare(&long);
        let pick = time(Trace::default, |mut trace| {
            scheduler.pick(Request { prompt: &prompt, ..request }, &mut trace)
        });
        let [pick, short, long] = [pick, time(|| &short, prepare), time(|| &long, prepare)]
            .map(|it| it.as_secs_f64() * 1e6);
        let target = report.judge(&name, pick, target.map(Target::AtMost));
        table.add_row([
            name,
            format!("{pick:.1}"),
            target,
            format!("{short:.1}"),
            format!("{long:.1}"),
        ]);
    }
    report.tables.push(table);
    Ok(())
}
