//! The benchmarks, and their targets.

mod churning;
mod indexing;
mod overloading;
mod picking;
mod prioritizing;
mod queueing;
mod reading;
mod recording;
mod scraping;
mod sharing;
mod soaking;
mod through_envoy;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use comfy_table::Table;

use super::load::quantile;

#[derive(clap::Args)]
pub(super) struct BenchFlags {
    /// Run only the cases whose name contains this, such as "short", "lean" or "scan"
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// How many turns each picker gets; CPU is the median of them
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The podpick to measure [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    picker: Option<PathBuf>,
}

impl BenchFlags {
    fn picker(&self) -> std::io::Result<PathBuf> {
        self.picker.clone().map_or_else(super::picker::sibling_binary, Ok)
    }
}

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// What has been measured so far.
struct Report {
    flags: BenchFlags,
    tables: Vec<Table>,
    missed: Vec<String>,
}

impl Report {
    fn wants(&self, case: &str) -> bool {
        let wanted = case.contains(&self.flags.only);
        if wanted {
            eprintln!("measuring {case}");
        }
        wanted
    }

    /// Notes a miss, and returns the target as a table shows it.
    fn judge(&mut self, case: &str, value: f64, target: Option<Target>) -> String {
        let (is_met, text) = match target {
            Some(Target::AtMost(limit)) => (value <= limit, format!("at most {limit}")),
            Some(Target::AtLeast(limit)) => (value >= limit, format!("at least {limit}")),
            None => (true, String::new()),
        };
        self.missed.extend((!is_met).then(|| case.to_owned()));
        text
    }
}

/// The median time of `work`, over half a second of it. What `prepare` takes is left out.
fn time<I, O>(mut prepare: impl FnMut() -> I, mut work: impl FnMut(I) -> O) -> Duration {
    let (begun, mut seconds) = (Instant::now(), Vec::new());
    while begun.elapsed() < Duration::from_millis(500) {
        let input = std::hint::black_box(prepare());
        let start = Instant::now();
        let output = std::hint::black_box(work(input));
        seconds.push(start.elapsed().as_secs_f64());
        drop(output);
    }
    Duration::from_secs_f64(quantile(seconds, 0.5))
}

pub(super) async fn run(envoy: &Path, flags: BenchFlags) -> anyhow::Result<()> {
    let mut report = Report { flags, tables: Vec::new(), missed: Vec::new() };
    reading::run(&mut report)?;
    picking::run(&mut report)?;
    recording::run(&mut report, envoy).await?;
    queueing::run(&mut report)?;
    indexing::run(&mut report)?;
    scraping::run(&mut report).await?;
    churning::run(&mut report, envoy).await?;
    prioritizing::run(&mut report, envoy).await?;
    overloading::run(&mut report, envoy).await?;
    sharing::run(&mut report, envoy).await?;
    soaking::run(&mut report, envoy).await?;
    through_envoy::run(&mut report, envoy).await?;
    report.tables.retain(|table| !table.is_empty());
    ensure!(!report.tables.is_empty(), "no case has `{}` in its name", report.flags.only);
    for table in &report.tables {
        println!("{table}\n");
    }
    ensure!(report.missed.is_empty(), "missed the target: {}", report.missed.join("; "));
    Ok(())
}
