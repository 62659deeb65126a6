//! `podpick-sim replay`: compares configs on traces, in virtual time.

mod baselines;
mod outcome;
mod plot;
mod real_time;
mod report;
mod search;
mod traces;
mod virtual_time;
mod workload;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, bail, ensure};
use outcome::{ATTAINMENT, Summary};
use report::{Cell, Ratios, Row};
use search::Highest;
use workload::{Call, Part, Workload};

use super::batching::{BLOCK_TOKENS, Hardware};
use super::envoy::Mode;
use super::positive;
use super::realtime::BYTES_PER_TOKEN;
use crate::config::Config;
use crate::yaml::Source;

#[derive(clap::Args)]
pub(super) struct ReplayFlags {
    /// A config to compare; repeat for more [default: podpick's default, and late binding]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Which settings of other routers to compare with
    #[arg(long, default_value = "defaults")]
    baselines: Baselines,
    /// `chat`, `hot`, a Mooncake .jsonl file or a folder of WEKA conversations; repeat for more
    #[arg(long, value_name = "SOURCE", default_value = "chat")]
    workload: Vec<String>,
    /// Which half of each workload to use
    #[arg(long, default_value = "whole")]
    part: Part,
    /// How many pods; repeat for more sizes
    #[arg(long, value_name = "N", default_value = "8")]
    pods: Vec<NonZeroU16>,
    /// Report at this percentage of the best config's highest rate; repeat for more
    #[arg(long, value_name = "PERCENT", default_value = "75", value_parser = positive)]
    load: Vec<f64>,
    /// Report at this many requests a second instead, and look for no highest rate
    #[arg(long, value_name = "N", conflicts_with = "load", value_parser = positive)]
    rate: Option<f64>,
    /// Use only the first requests, with no warm-up
    #[arg(long, value_name = "N")]
    requests: Option<std::num::NonZeroUsize>,
    /// In lean mode, your configs see no first tokens. The baselines always do
    #[arg(long, default_value = "lean")]
    mode: Mode,
    /// Seeds the start times, and the breaking of ties; repeat for more
    #[arg(long, value_name = "N", default_value = "1")]
    seed: Vec<u64>,
    #[command(flatten)]
    fleet: Fleet,
    /// Also run the first config in real time through this Envoy program
    #[arg(long, value_name = "FILE", requires = "rate", conflicts_with = "estimate")]
    through_envoy: Option<PathBuf>,
    /// Write every figure here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Plot the summary here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Baselines {
    None,
    Defaults,
    All,
}

#[derive(clap::Args)]
struct Fleet {
    #[command(flatten)]
    hardware: Hardware,
    /// Make one pod in this many half as fast
    #[arg(long, value_name = "N")]
    slow_one_in: Option<NonZeroU16>,
    /// The router's count of tokens, as a percentage of the engine's
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u16).range(10..=400))]
    estimate: u16,
}

impl Fleet {
    fn hardware_of(&self, pod: usize) -> Hardware {
        let is_slow = self.slow_one_in.is_some_and(|every| pod.is_multiple_of(every.get().into()));
        Hardware { speed: self.hardware.speed * if is_slow { 0.5 } else { 1.0 }, ..self.hardware }
    }

    /// The text that the router sees for one of the engine's blocks.
    fn block_bytes(&self) -> usize {
        BLOCK_TOKENS as usize * BYTES_PER_TOKEN * usize::from(self.estimate) / 100
    }
}

struct Policy {
    name: String,
    source: Source,
    sees_first_tokens: bool,
}

/// What the policies are compared on.
#[derive(Clone, Copy)]
struct Trial<'a> {
    workload: &'a Workload,
    pods: usize,
    seed: u64,
}

/// `work` for each policy, on every core.
fn for_each<T: Send>(
    policies: &[Policy],
    title: &str,
    work: impl Fn(&Policy) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let (next, results) =
        (AtomicUsize::new(0), parking_lot::Mutex::new(std::collections::BTreeMap::new()));
    let worker = || {
        while let index = next.fetch_add(1, Relaxed)
            && let Some(policy) = policies.get(index)
        {
            eprintln!("{title}: {} of {}, {}", index + 1, policies.len(), policy.name);
            let result = work(policy);
            results.lock().insert(index, result);
        }
    };
    let threads = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(worker))));
    results.into_inner().into_values().collect()
}

impl ReplayFlags {
    fn policies(&self) -> anyhow::Result<Vec<Policy>> {
        let (sees_first_tokens, mut policies) = (self.mode == Mode::FullDuplex, Vec::new());
        for path in &self.config {
            let source = Source::read(path)?;
            Config::load(&source, &baselines::plugin_types())?;
            policies.push(Policy {
                name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
                source,
                sees_first_tokens,
            });
        }
        if policies.is_empty() {
            policies.extend(baselines::ours(sees_first_tokens));
        }
        if self.baselines != Baselines::None {
            policies.extend(baselines::peers(self.baselines == Baselines::All));
        }
        Ok(policies)
    }

    fn calls(&self, trial: Trial<'_>, rate: f64) -> anyhow::Result<Vec<Call>> {
        let mut calls = trial.workload.calls(trial.pods, rate, trial.seed)?;
        if let Some(requests) = self.requests {
            calls.truncate(requests.get());
            calls.iter_mut().for_each(|it| it.is_measured = true);
        }
        ensure!(
            calls.iter().any(|it| it.is_measured),
            "no request starts in the time that this rate gives"
        );
        Ok(calls)
    }

    /// `may_be_late` is the share of requests past which the run is given up.
    fn replay(
        &self,
        policy: &Policy,
        Trial { pods, seed, .. }: Trial<'_>,
        calls: &[Call],
        may_be_late: f64,
    ) -> anyhow::Result<Summary> {
        fastrand::seed(seed);
        Ok(virtual_time::run(policy, &self.fleet, pods, calls, may_be_late)?.summary())
    }

    /// The rate that the pods could compute with nothing cached.
    fn cold_rate(&self, workload: &Workload, pods: usize) -> f64 {
        let cold: f64 = workload
            .turns()
            .map(|it| self.fleet.hardware.cold_prefill(it.input + it.output.max(1)))
            .sum();
        (pods * workload.turns().count()) as f64 / cold
    }

    /// `None` if the policy misses the SLO at any rate.
    fn highest_rate(&self, policy: &Policy, trial: Trial<'_>) -> anyhow::Result<Option<f64>> {
        let meets_slo = |rate| {
            let calls = self.calls(trial, rate)?;
            Ok(self.replay(policy, trial, &calls, 1.0 - ATTAINMENT)?.within_slo >= ATTAINMENT)
        };
        let name = format!("{} on {}", policy.name, trial.workload.name);
        match search::highest(self.cold_rate(trial.workload, trial.pods), meets_slo)? {
            Highest::At(rate) => Ok(Some(rate)),
            Highest::Below(rate) => {
                eprintln!(
                    "{name} has no highest rate: it misses the SLO even at {rate:.3} a second"
                );
                Ok(None)
            }
            Highest::Above(rate) => bail!(
                "{name} meets the SLO even at {rate:.0} a second, so there are too few requests to load the pods; give more, or a --rate"
            ),
        }
    }

    fn compare(&self, policies: &[Policy], trial: Trial<'_>) -> anyhow::Result<Cell> {
        let Trial { workload, pods, seed } = trial;
        let title = format!("{}, {pods} pods, seed {seed}", workload.name);
        let highest = match self.rate {
            Some(_) => vec![None; policies.len()],
            None => for_each(policies, &format!("{title}, highest rate"), |it| {
                self.highest_rate(it, trial)
            })?,
        };
        let best = highest.iter().flatten().copied().fold(0.0, f64::max);
        ensure!(
            best > 0.0 || self.rate.is_some(),
            "{title}: no config meets the SLO; give a --rate"
        );
        let rates = self
            .rate
            .map_or_else(|| self.load.iter().map(|it| best * it / 100.0).collect(), |it| vec![it]);
        let calls =
            rates.iter().map(|&rate| self.calls(trial, rate)).collect::<Result<Vec<_>, _>>()?;
        let runs = for_each(policies, &title, |it| {
            calls.iter().map(|calls| self.replay(it, trial, calls, 1.0)).collect()
        })?;
        let row = |((policy, highest_rate), runs): ((&Policy, _), _)| Row {
            policy: policy.name.clone(),
            highest_rate,
            runs,
        };
        Ok(Cell {
            workload: workload.name.clone(),
            pods,
            seed,
            rates,
            rows: policies.iter().zip(highest).zip(runs).map(row).collect(),
        })
    }
}

pub(super) async fn run(flags: ReplayFlags) -> anyhow::Result<()> {
    let (policies, mut cells) = (Arc::new(flags.policies()?), Vec::new());
    let workloads = flags
        .workload
        .iter()
        .map(|it| Workload::load(it, flags.part).map(Arc::new))
        .collect::<Result<Vec<_>, _>>()?;
    let flags = Arc::new(flags);
    let sizes = flags.pods.iter().map(|it| usize::from(it.get()));
    let layouts: Vec<_> =
        sizes.flat_map(|pods| flags.seed.iter().map(move |&seed| (pods, seed))).collect();
    for (workload, &(pods, seed)) in
        workloads.iter().flat_map(|it| std::iter::repeat(it).zip(&layouts))
    {
        // On a thread of its own, so that a signal can end the program meanwhile.
        let ((sender, compared), inputs) =
            (tokio::sync::oneshot::channel(), (flags.clone(), policies.clone(), workload.clone()));
        std::thread::spawn(move || {
            let (flags, policies, workload) = &inputs;
            drop(sender.send(flags.compare(policies, Trial { workload, pods, seed })));
        });
        let mut cell = compared.await??;
        if let Some((envoy, rate)) = flags.through_envoy.as_ref().zip(flags.rate) {
            let calls = flags.calls(Trial { workload, pods, seed }, rate)?;
            eprintln!(
                "through Envoy, for about {:.0} s",
                calls.last().map_or(0.0, |it| it.at.as_secs_f64())
            );
            let outcome = real_time::run(&policies[0], &flags.fleet, pods, &calls, envoy).await?;
            let policy = format!("{}, in real time", policies[0].name);
            cell.rows.push(Row {
                policy,
                highest_rate: None,
                runs: vec![Summary { cache_hits: f64::NAN, ..outcome.summary() }],
            });
        }
        println!("{}\n", cell.table());
        cells.push(cell);
    }
    let labels: Vec<_> = match flags.rate {
        Some(rate) => vec![format!("{rate} a second")],
        None => flags.load.iter().map(|it| format!("{it}% load")).collect(),
    };
    let ratios = Ratios::new(&cells, &labels);
    println!("{}", ratios.table());
    for (path, text) in [
        (&flags.json, serde_json::to_string_pretty(&cells)?),
        (&flags.svg, plot::draw(&ratios).to_string()),
    ] {
        if let Some(path) = path {
            std::fs::write(path, text)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
