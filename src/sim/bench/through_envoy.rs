//! Measures podpick through Envoy, beside the echo server, no picker at all, and other routers.

use std::path::Path;

use comfy_table::Table;
use futures_util::future::OptionFuture;
use serde_json::json;

use super::files::Files;
use super::subject::{Rig, Subject, take_turns};
use super::{BenchFlags, Report, Target, plot};
use crate::sim::envoy::Mode;
use crate::sim::load::Load;
use crate::sim::pod::Pod;
use crate::sim::{CHART_CONFIG, EngineOptions, chat_request, table};

const PODS: usize = 8;
/// Other routers are not given larger bodies than this.
const PEER_BYTES: usize = 1 << 20;

#[derive(Clone)]
struct Case {
    name: String,
    mode: Mode,
    load: Load,
    token_ms: u16,
    /// For podpick.
    flag: Option<&'static str>,
    /// The most CPU that podpick may use, as a multiple of the floor's.
    over_floor: Option<f64>,
    /// How many times less than the other picker's it must be.
    under_peer: Option<f64>,
    /// The most that it may add to the floor's 99th percentile, in ms.
    added_p99: Option<f64>,
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for mode in [Mode::Lean, Mode::FullDuplex] {
        let is_lean = mode == Mode::Lean;
        let lean = |target: f64| is_lean.then_some(target);
        let agent = if is_lean { [2.5, 30.0] } else { [1.2, 3.0] }.map(Some);
        for (workload, bytes, tokens, requests, concurrency, [over_floor, under_peer], added_p99) in [
            ("short", 1_000, 1, 3000, 1, [Some(1.5), lean(5.0)], Some(0.3)),
            ("short", 1_000, 1, 8000, 16, [Some(1.5), lean(5.0)], None),
            ("long prompt", 400_000, 1, 400, 1, [Some(2.0), lean(10.0)], Some(1.5)),
            ("long prompt", 400_000, 1, 600, 16, [Some(2.0), lean(10.0)], None),
            ("agent", 400_000, 1000, 50, 50, agent, None),
            ("huge prompt", 30_000_000, 1, 6, 1, [None; 2], None),
        ] {
            let body = chat_request("sim", bytes, tokens);
            let case = Case {
                name: format!("{workload}, {mode}, {concurrency} at once"),
                mode,
                load: Load { body, requests, concurrency, header: None },
                token_ms: if tokens > 1 { 4 } else { 0 },
                flag: None,
                over_floor,
                under_peer,
                added_p99,
            };
            let unsampled = (is_lean && tokens > 1).then(|| Case {
                name: format!("{}, no sample", case.name),
                flag: Some("--sample-one-in=0"),
                over_floor: None,
                under_peer: None,
                ..case.clone()
            });
            cases.extend([case].into_iter().chain(unsampled));
        }
    }
    cases
}

struct Measured {
    no_picker: Subject,
    floor: Subject,
    /// With the scorers of llm-d's chart, and with the default.
    podpick: [Subject; 2],
    picker: Option<Subject>,
    proxy: Option<Subject>,
}

async fn measure(case: &Case, envoy: &Path, flags: &BenchFlags) -> anyhow::Result<Measured> {
    let options = EngineOptions { token_ms: case.token_ms, ..Default::default() };
    let pods = Pod::start_many(PODS, &options).await?;
    let rig = Rig { envoy, pods: pods.iter().map(|pod| pod.address).collect() };
    let chart = Files::new(&serde_saphyr::from_str(CHART_CONFIG)?, &rig.pods)?;
    let (default, binary) = (Files::new(&json!({}), &rig.pods)?, flags.picker()?);
    let [picker, proxy] = [&flags.peer, &flags.vllm_router].map(|it| {
        it.as_deref().filter(|_| case.load.body.len() < PEER_BYTES && case.flag.is_none())
    });
    let own_flags = |files: &Files| files.flags().into_iter().chain(case.flag.map(String::from));
    let mut it = Measured {
        no_picker: rig.no_picker().await?,
        floor: rig.floor(case.mode).await?,
        podpick: [
            rig.podpick(&binary, case.mode, own_flags(&chart)).await?,
            rig.podpick(&binary, case.mode, own_flags(&default)).await?,
        ],
        picker: OptionFuture::from(picker.map(|it| rig.other_picker(it, &chart)))
            .await
            .transpose()?,
        proxy: OptionFuture::from(proxy.map(|it| rig.vllm_router(it))).await.transpose()?,
    };
    let ours = [&mut it.no_picker, &mut it.floor].into_iter().chain(&mut it.podpick);
    let mut subjects: Vec<_> = ours.chain(&mut it.picker).chain(&mut it.proxy).collect();
    take_turns(&mut subjects, &case.load, flags.rounds).await?;
    Ok(it)
}

struct Tables {
    cpu: Table,
    picker: Table,
    proxy: Table,
    latency: Table,
    memory: Table,
}

impl Tables {
    fn new() -> Self {
        Self {
            cpu: table(&[
                "CPU per request, ms",
                "Floor",
                "Chart's scorers",
                "Default",
                "Ratios",
                "Target",
            ]),
            picker: table(&[
                "Against the other picker",
                "Its CPU, ms",
                "Times podpick's",
                "Target",
                "Times the floor's",
                "Its peak MiB",
            ]),
            proxy: table(&["CPU per request, ms", "vllm-router", "Envoy and podpick", "Ratio"]),
            latency: table(&[
                "Added latency, ms, p50 / p99",
                "Floor",
                "podpick",
                "p99 over the floor",
                "Target",
            ]),
            memory: table(&["Peak memory, MiB", "Floor", "podpick"]),
        }
    }

    fn add(&mut self, case: &Case, measured: &Measured, report: &mut Report) -> anyhow::Result<()> {
        let Measured { no_picker, floor, podpick, picker, proxy } = measured;
        let (name, default) = (|| case.name.clone(), &podpick[1]);
        let [chart_ms, default_ms] = podpick.each_ref().map(Subject::cpu_ms);
        let (floor_ms, worst_ms) = (floor.cpu_ms(), chart_ms.max(default_ms));
        let times = [floor_ms, chart_ms, default_ms].map(|it| format!("{it:.3}"));
        let ratios = format!("{:.2} / {:.2}", chart_ms / floor_ms, default_ms / floor_ms);
        let target =
            report.judge(&case.name, worst_ms / floor_ms, case.over_floor.map(Target::AtMost));
        self.cpu.add_row([name()].into_iter().chain(times).chain([ratios, target]));
        if let Some(picker) = picker {
            let its = picker.cpu_ms();
            let title = format!("{}, against the other picker", case.name);
            self.picker.add_row([
                name(),
                format!("{its:.3}"),
                format!("{:.1} / {:.1}", its / chart_ms, its / default_ms),
                report.judge(&title, its / worst_ms, case.under_peer.map(Target::AtLeast)),
                format!("{:.1}", its / floor_ms),
                picker.peak_mib()?.to_string(),
            ]);
        }
        if let Some(proxy) = proxy {
            let (its, ours) = (proxy.cpu_ms(), default.cpu_ms_with_envoy());
            self.proxy.add_row([
                name(),
                format!("{its:.3}"),
                format!("{ours:.3}"),
                format!("{:.1}", its / ours),
            ]);
        }
        let added = |it: &Subject| {
            [0.5, 0.99].map(|at| format!("{:.2}", it.added_latency(no_picker, at))).join(" / ")
        };
        let p99 = default.added_latency(floor, 0.99);
        let target =
            report.judge(&format!("{}, p99", case.name), p99, case.added_p99.map(Target::AtMost));
        self.latency.add_row([name(), added(floor), added(default), format!("{p99:.2}"), target]);
        self.memory.add_row([
            name(),
            floor.peak_mib()?.to_string(),
            default.peak_mib()?.to_string(),
        ]);
        Ok(())
    }
}

pub(super) async fn run(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    let (mut tables, mut groups) = (Tables::new(), Vec::new());
    for case in &cases() {
        if !report.wants(&case.name) {
            continue;
        }
        let measured = measure(case, envoy, &report.flags).await?;
        tables.add(case, &measured, report)?;
        if case.under_peer.is_some() && case.load.concurrency > 1 {
            let ours = [("echo floor", &measured.floor), ("podpick", &measured.podpick[1])];
            let all = ours
                .into_iter()
                .chain(measured.picker.iter().map(|it| (&*report.flags.peer_name, it)));
            groups.push((
                case.name.clone(),
                all.map(|(name, it)| (name.to_owned(), it.cpu_ms())).collect(),
            ));
        }
    }
    if let Some(path) = &report.flags.svg {
        svg::save(path, &plot::draw(&groups))?;
    }
    let Tables { cpu, picker, proxy, latency, memory } = tables;
    report.tables.extend([cpu, picker, proxy, latency, memory]);
    Ok(())
}
