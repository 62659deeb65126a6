//! Three pickers with a Valkey between them, beside three without and one alone.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Report, Target};
use crate::sim::fleet::{Fleet, config_flag, valkey};
use crate::sim::load::{Load, client, millis, quantile};
use crate::sim::pod::Pod;
use crate::sim::process::{Process, free_address};
use crate::sim::prompt::next_prompt;
use crate::sim::{EngineOptions, chat_request, table};

const CAP: usize = 8;
/// To the first token, and for each later one.
const WORKING_MS: [u16; 2] = [100, 10];

struct Rig {
    fleet: Fleet,
    _pods: Vec<Pod>,
    _store: Option<Process>,
}

async fn rig(
    report: &Report,
    envoy: &Path,
    (pickers, shares): (usize, bool),
    config: Value,
    [first_token_ms, token_ms]: [u16; 2],
) -> anyhow::Result<Rig> {
    let options = EngineOptions { first_token_ms, token_ms, ..Default::default() };
    let pods = Pod::start_many(8, &options).await?;
    let (addresses, at): (Vec<SocketAddr>, _) =
        (pods.iter().map(|it| it.address).collect(), free_address()?);
    let store =
        if shares { Some(valkey(Path::new("valkey-server"), at, &[]).await?) } else { None };
    let flags = [config_flag(config, shares.then_some(at)), "--refresh-metrics-interval=1s".into()];
    let fleet = Fleet::start((envoy, &report.flags.picker()?), pickers, &addresses, &flags).await?;
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(Rig { fleet, _pods: pods, _store: store })
}

async fn bytes_sent(fleet: &Fleet) -> anyhow::Result<f64> {
    let mut total = 0.0;
    for (_, at) in &fleet.pickers {
        total += at.metric(r#"podpick_store_bytes_total{direction="sent"}"#).await?;
    }
    Ok(total)
}

async fn cost(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    let mut table = table(&[
        "CPU per request of three pickers, ms",
        "Apart",
        "Sharing",
        "Ratio",
        "Target",
        "Bytes to the store",
    ]);
    for (name, bytes, requests) in
        [("sharing, short", 1000, 12_000), ("sharing, long prompt", 400_000, 1500)]
    {
        if !report.wants(name) {
            continue;
        }
        let start = async |shares| rig(report, envoy, (3, shares), json!({}), [0, 0]).await;
        let (rigs, mut costs) =
            ([start(false).await?, start(true).await?], [Vec::new(), Vec::new()]);
        let load =
            Load { body: chat_request("sim", bytes, 1), requests, concurrency: 16, header: None };
        for _ in 0..report.flags.rounds {
            for (Rig { fleet, .. }, costs) in rigs.iter().zip(&mut costs) {
                let before = fleet.cpu_time()?;
                load.run_with(&fleet.envoy.chat_url()?, next_prompt).await?;
                costs.push(millis(fleet.cpu_time()? - before) / requests as f64);
            }
        }
        let [apart, sharing] = costs.map(|it| quantile(it, 0.5));
        let traffic = bytes_sent(&rigs[1].fleet).await?
            / (requests * usize::from(report.flags.rounds)) as f64;
        let target = report.judge(name, sharing / apart, Some(Target::AtMost(1.15)));
        let ratio = format!("{:.2}", sharing / apart);
        table.add_row([
            name.into(),
            format!("{apart:.3}"),
            format!("{sharing:.3}"),
            ratio,
            target,
            format!("{traffic:.0}"),
        ]);
    }
    report.tables.push(table);
    Ok(())
}

/// The requests on all pods over their caps: at the peak of a first burst, and later on average.
async fn overshoot(fleet: &Fleet) -> anyhow::Result<[f64; 2]> {
    let (client, url) = (client(false), fleet.envoy.chat_url()?);
    let send_for_ever = async |_| -> anyhow::Result<()> {
        loop {
            let body = chat_request("sim", 1000, fastrand::u32(1..100));
            Load { body, requests: 1, concurrency: 1, header: None }.send(&client, &url).await?;
        }
    };
    let watch = async {
        let mut samples = Vec::new();
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let own = fleet.pickers.iter().map(|(_, at)| at.metric("podpick_inflight_requests"));
            samples.push(try_join_all(own).await?.iter().sum::<f64>() / (8 * CAP) as f64);
        }
        Ok([quantile(samples[..10].to_vec(), 1.0), samples[50..].iter().sum::<f64>() / 50.0])
    };
    tokio::select! {
        Err(error) = try_join_all((0..4 * 8 * CAP).map(send_for_ever)) => Err(error),
        figures = watch => figures,
    }
}

pub(super) async fn run(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    cost(report, envoy).await?;
    if !report.wants("sharing, routing") {
        return Ok(());
    }
    let mut table = table(&[
        "Pickers",
        "Cache hits, %",
        "Busiest pod's requests",
        "Over the cap, burst",
        "Steady",
    ]);
    let capped = json!({
        "featureGates": ["flowControl"],
        "plugins": [{"type": "concurrency-detector", "parameters": {"maxConcurrency": CAP}}],
        "flowControl": {"saturationDetector": {"pluginRef": "concurrency-detector"}},
    });
    for (name, fleet) in
        [("one", (1, false)), ("three, sharing", (3, true)), ("three, apart", (3, false))]
    {
        let placing =
            rig(report, envoy, fleet, json!({}), WORKING_MS).await?.fleet.converse().await?;
        let over =
            overshoot(&rig(report, envoy, fleet, capped.clone(), WORKING_MS).await?.fleet).await?;
        let [burst, steady] = over.map(|it| format!("{it:.2}"));
        table.add_row([
            name.into(),
            format!("{:.1}", 100.0 * placing.hit_rate),
            placing.busiest.to_string(),
            burst,
            steady,
        ]);
    }
    report.tables.push(table);
    Ok(())
}
