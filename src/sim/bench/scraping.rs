//! Measures what it costs to scrape a large pool.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{Report, Target};
use crate::sim::picker::{Addresses, endpoint_flags};
use crate::sim::pod::{MetricsPage, Pod};
use crate::sim::process::loopback;
use crate::sim::{EngineOptions, table};

const PODS: usize = 100;
const PAGE_BYTES: usize = 50_000;
const WINDOW: Duration = Duration::from_secs(10);

/// Mostly histograms, as vLLM's is, with the wanted series last.
fn page(running: u32) -> String {
    let labels = r#"engine="0",model_name="Qwen/Qwen3-32B""#;
    let mut page = String::new();
    while page.len() < PAGE_BYTES {
        page += &format!(
            "vllm:request_prefill_time_seconds_bucket{{{labels},le=\"{0}.0\"}} {0}.0\n",
            page.len()
        );
    }
    for (name, value) in
        [("num_requests_running", running), ("num_requests_waiting", 0), ("kv_cache_usage_perc", 0)]
    {
        page += &format!("# TYPE vllm:{name} gauge\nvllm:{name}{{{labels}}} {value}.0\n");
    }
    page
}

pub(super) async fn run(report: &mut Report) -> anyhow::Result<()> {
    let mut table = table(&[
        "50 KB pages",
        "Cores",
        "Target",
        "Scrapes a second",
        "Peak memory, MiB",
        "Target",
    ]);
    // Idle pods are scraped together each second, and the window may hold only nine of those.
    for (name, running, target, least_rate) in
        [("scrape of 100 idle pods", 0, 0.03, 85.0), ("scrape of 100 busy pods", 5, 0.25, 1800.0)]
    {
        if !report.wants(name) {
            continue;
        }
        let mut pods = Vec::new();
        for _ in 0..PODS {
            let pod = Pod::start("pod", loopback(0), EngineOptions::default()).await?;
            pod.set_metrics(MetricsPage::Fixed(page(running).into()));
            pods.push(pod);
        }
        let flags = endpoint_flags(&pods.iter().map(|pod| pod.address).collect::<Vec<_>>());
        let picker = Addresses::free()?.start(&report.flags.picker()?, flags).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let scrapes = || pods.iter().map(Pod::scrapes).sum::<usize>();
        let (start, cpu_before, scrapes_before) = (Instant::now(), picker.cpu_time()?, scrapes());
        tokio::time::sleep(WINDOW).await;
        let seconds = start.elapsed().as_secs_f64();
        let cores = (picker.cpu_time()? - cpu_before).as_secs_f64() / seconds;
        let rate = (scrapes() - scrapes_before) as f64 / seconds;
        ensure!(
            rate >= least_rate,
            "{name}: only {rate:.0} scrapes a second, so the cost means little"
        );
        let target = report.judge(name, cores, Some(Target::AtMost(target)));
        let mib = picker.peak_memory()? as f64 / f64::from(1 << 20);
        let most_mib = report.judge(name, mib, (running == 0).then_some(Target::AtMost(40.0)));
        table.add_row([
            name.into(),
            format!("{cores:.3}"),
            target,
            format!("{rate:.0}"),
            format!("{mib:.1}"),
            most_mib,
        ]);
    }
    report.tables.push(table);
    Ok(())
}
