//! The benchmarks, and their targets.

mod churning;
mod features;
mod files;
mod indexing;
mod operating;
mod overloading;
mod picking;
mod plot;
mod plugins;
mod prioritizing;
mod queueing;
mod reading;
mod recording;
mod saturating;
mod scraping;
mod script;
mod sharing;
mod soaking;
mod streaming;
mod subject;
mod through_envoy;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use comfy_table::Table;

use super::load::quantile;

#[derive(clap::Args)]
pub(super) struct BenchFlags {
    /// Run only the cases whose name contains this, such as "short", "lean" or "scan"; repeat for more
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: Vec<String>,
    /// How many turns each picker gets; CPU is the median of them
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The podpick to measure [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    picker: Option<PathBuf>,
    /// Another picker to measure, with the same config. It must take llm-d's flags
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// What the plot calls it
    #[arg(long, value_name = "NAME", default_value = "other picker")]
    peer_name: String,
    /// A vllm-router, to measure against Envoy and podpick together
    #[arg(long, value_name = "FILE")]
    vllm_router: Option<PathBuf>,
    /// Plot the pickers' CPU here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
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
        let wanted = self.flags.only.iter().any(|it| case.contains(it));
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

    /// Adds a row of the costs of an input and of ten times as much. Quadratic growth gives 100.
    fn add_growth(&mut self, table: &mut Table, case: String, [small, large]: [f64; 2]) {
        let target = self.judge(&case, large / small, Some(Target::AtMost(20.0)));
        let ratio = format!("{:.1}", large / small);
        table.add_row([case, format!("{small:.2}"), format!("{large:.2}"), ratio, target]);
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
    // Our allocator has turned huge pages off, and other routers would inherit that.
    nix::sys::prctl::set_thp_disable(false)?;
    let mut report = Report { flags, tables: Vec::new(), missed: Vec::new() };
    reading::run(&mut report)?;
    picking::run(&mut report)?;
    plugins::run(&mut report)?;
    queueing::run(&mut report)?;
    indexing::run(&mut report)?;
    scraping::run(&mut report).await?;
    churning::run(&mut report, envoy).await?;
    prioritizing::run(&mut report, envoy).await?;
    overloading::run(&mut report, envoy).await?;
    sharing::run(&mut report, envoy).await?;
    soaking::run(&mut report, envoy).await?;
    operating::run(&mut report, envoy).await?;
    recording::run(&mut report, envoy).await?;
    features::run(&mut report, envoy).await?;
    streaming::run(&mut report).await?;
    saturating::run(&mut report).await?;
    through_envoy::run(&mut report, envoy).await?;
    report.tables.retain(|table| !table.is_empty());
    ensure!(
        !report.tables.is_empty(),
        "no case has `{}` in its name",
        report.flags.only.join("` or `")
    );
    for table in &report.tables {
        println!("{table}\n");
    }
    ensure!(report.missed.is_empty(), "missed the target: {}", report.missed.join("; "));
    Ok(())
}
