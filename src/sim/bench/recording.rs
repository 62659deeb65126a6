//! Measures the CPU that decision records add to the short workload, through Envoy.
//!
//! The difference is far smaller than a machine's noise. So a picker with records and one without
//! take many brief turns, and each turn is compared only with its neighbour.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::ensure;

use super::{Report, Target};
use crate::observe::KEPT;
use crate::sim::fleet::Fleet;
use crate::sim::load::{Load, quantile};
use crate::sim::pod::Pod;
use crate::sim::prompt::next_prompt;
use crate::sim::{EngineOptions, chat_request, table};

const PODS: usize = 8;
const TURNS: usize = 20;
const MOST_PERCENT: f64 = 3.0;

/// The picker's CPU for each request, in microseconds.
async fn take_turn(fleet: &mut Fleet, load: &Load) -> anyhow::Result<f64> {
    let before = fleet.cpu_time()?;
    load.run_with(&fleet.envoy.chat_url()?, next_prompt).await?;
    let used = fleet.cpu_time()?.saturating_sub(before);
    // A fail-open Envoy would hide a picker that has died, and make it look very cheap.
    for (picker, _) in &mut fleet.pickers {
        ensure!(picker.exit_status()?.is_none(), "the picker stopped:\n{}", picker.log());
    }
    Ok(used.as_secs_f64() * 1e6 / load.requests as f64)
}

/// Each turn's CPU without records and with them. The processes are new, as each has its own luck.
async fn run_round(
    programs: (&Path, &Path),
    pods: &[SocketAddr],
    load: &Load,
) -> anyhow::Result<Vec<[f64; 2]>> {
    let mut fleets = Vec::new();
    for switch in [Some("--bench-without-records"), None] {
        let flags = switch.into_iter().chain(["--refresh-metrics-interval=1s"]).map(String::from);
        let mut fleet = Fleet::start(programs, 1, pods, &flags.collect::<Vec<_>>()).await?;
        // Fills the ring, so that each request also pays for dropping an old record.
        take_turn(&mut fleet, &Load { requests: KEPT, ..load.clone() }).await?;
        fleets.push(fleet);
    }
    let mut turns = vec![[0.0; 2]; TURNS];
    for (turn, cpu) in turns.iter_mut().enumerate() {
        for side in [turn % 2, 1 - turn % 2] {
            cpu[side] = take_turn(&mut fleets[side], load).await?;
        }
    }
    Ok(turns)
}

fn added_percent(turns: &[[f64; 2]]) -> f64 {
    quantile(turns.iter().map(|[without, with]| (with / without - 1.0) * 100.0), 0.5)
}

pub(super) async fn run(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    let mut table =
        table(&["CPU per request, µs", "Without", "With", "Added, %", "By round", "Target"]);
    for (concurrency, requests) in [(1, 400), (16, 1000)] {
        let name = format!("decision records, {concurrency} at once");
        if !report.wants(&name) {
            continue;
        }
        let running = Pod::start_many(PODS, &EngineOptions::default()).await?;
        let pods: Vec<_> = running.iter().map(|pod| pod.address).collect();
        let load = Load { body: chat_request("sim", 1000, 1), requests, concurrency, header: None };
        let (picker, mut rounds) = (report.flags.picker()?, Vec::new());
        for _ in 0..report.flags.rounds {
            rounds.push(run_round((envoy, &picker), &pods, &load).await?);
        }
        let turns = rounds.concat();
        let [without, with] = [0, 1].map(|side| quantile(turns.iter().map(|it| it[side]), 0.5));
        let [least, most] =
            [0.0, 1.0].map(|end| quantile(rounds.iter().map(|it| added_percent(it)), end));
        let added = added_percent(&turns);
        let target = report.judge(&name, added, Some(Target::AtMost(MOST_PERCENT)));
        let figures = [without, with, added].map(|it| format!("{it:.1}"));
        let spread = format!("{least:.1} to {most:.1}");
        table.add_row([name].into_iter().chain(figures).chain([spread, target]));
    }
    report.tables.push(table);
    Ok(())
}
