//! One set-up under load, and what has been measured of it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use http::Uri;

use super::files::Files;
use crate::sim::envoy::{Envoy, EnvoyConfig, Mode};
use crate::sim::load::{Load, chat_url, millis, quantile};
use crate::sim::picker::{Addresses, endpoint_flags};
use crate::sim::process::{Process, free_address};
use crate::sim::prompt::next_prompt;

/// Other routers cost so much more that this part of the requests measures them as well.
const PEER_SHARE: usize = 4;

pub(super) struct Subject {
    pub(super) url: Uri,
    envoy: Option<Envoy>,
    /// The picker, or a proxy that needs no Envoy.
    router: Option<Process>,
    is_peer: bool,
    /// For each round, per request: the router's, and the same with Envoy's.
    cpu_ms: Vec<[f64; 2]>,
    latencies_ms: Vec<f64>,
}

/// What the subjects of one case have in common.
pub(super) struct Rig<'a> {
    pub(super) envoy: &'a Path,
    pub(super) pods: Vec<SocketAddr>,
}

impl Rig<'_> {
    pub(super) async fn behind(
        &self,
        config: EnvoyConfig,
        router: Option<Process>,
    ) -> anyhow::Result<Subject> {
        let envoy = config.start(self.envoy, 1).await?;
        Ok(Subject::new(envoy.chat_url()?, Some(envoy), router))
    }

    pub(super) fn config(&self, mode: Mode, picker: SocketAddr) -> anyhow::Result<EnvoyConfig> {
        EnvoyConfig::new(mode, free_address()?, picker, &self.pods)
    }

    pub(super) async fn no_picker(&self) -> anyhow::Result<Subject> {
        self.behind(EnvoyConfig::round_robin(free_address()?, &self.pods)?, None).await
    }

    pub(super) async fn floor(&self, mode: Mode) -> anyhow::Result<Subject> {
        let (mut echo, at) = (Command::new(std::env::current_exe()?), free_address()?);
        echo.args(["echo", "--listen", &at.to_string()]).args(endpoint_flags(&self.pods));
        self.behind(self.config(mode, at)?, Some(Process::start(&mut echo, at).await?)).await
    }

    pub(super) async fn podpick(
        &self,
        binary: &Path,
        mode: Mode,
        flags: impl IntoIterator<Item = String>,
    ) -> anyhow::Result<Subject> {
        let at = Addresses::free()?;
        self.behind(self.config(mode, at.grpc)?, Some(at.start(binary, flags).await?)).await
    }

    /// A picker that takes llm-d's flags, in the one mode that all of them have.
    pub(super) async fn other_picker(
        &self,
        binary: &Path,
        files: &Files,
    ) -> anyhow::Result<Subject> {
        let (mut command, at) = (Command::new(binary), Addresses::free()?);
        command.args(at.port_flags()).args(files.flags());
        command.args([
            "--secure-serving=false",
            "--metrics-endpoint-auth=false",
            "--tracing=false",
        ]);
        let picker = Process::start(&mut command, at.grpc).await?;
        // It may listen before it has scraped the pods.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        let subject = self.behind(self.config(Mode::FullDuplex, at.grpc)?, Some(picker)).await?;
        Ok(Subject { is_peer: true, ..subject })
    }

    pub(super) async fn vllm_router(&self, binary: &Path) -> anyhow::Result<Subject> {
        let (mut command, at, metrics) = (Command::new(binary), free_address()?, free_address()?);
        command.args([format!("--host={}", at.ip()), format!("--port={}", at.port())]);
        command.arg(format!("--prometheus-host={}", metrics.ip()));
        command.arg(format!("--prometheus-port={}", metrics.port()));
        command.args(["--policy=cache_aware", "--log-level=error", "--worker-urls"]);
        command.args(self.pods.iter().map(|it| format!("http://{it}")));
        let proxy = Process::start(&mut command, at).await?;
        Ok(Subject { is_peer: true, ..Subject::new(chat_url(at)?, None, Some(proxy)) })
    }
}

/// Warms each up, and then gives them turns, so that they meet the same noise.
pub(super) async fn take_turns(
    subjects: &mut [&mut Subject],
    load: &Load,
    rounds: u8,
) -> anyhow::Result<()> {
    for subject in subjects.iter() {
        Load { requests: load.requests.min(200), ..load.clone() }.run(&subject.url).await?;
    }
    for round in 0..usize::from(rounds) {
        for turn in 0..subjects.len() {
            subjects[(round + turn) % subjects.len()].run_round(load).await?;
        }
    }
    Ok(())
}

impl Subject {
    fn new(url: Uri, envoy: Option<Envoy>, router: Option<Process>) -> Self {
        Self { url, envoy, router, is_peer: false, cpu_ms: Vec::new(), latencies_ms: Vec::new() }
    }

    fn cpu_times(&self) -> anyhow::Result<[Duration; 2]> {
        let of = |it: Option<&Process>| it.map_or(Ok(Duration::ZERO), Process::cpu_time);
        let router = of(self.router.as_ref())?;
        Ok([router, router + of(self.envoy.as_ref().map(|it| &it.process))?])
    }

    async fn run_round(&mut self, load: &Load) -> anyhow::Result<()> {
        let share = if self.is_peer { PEER_SHARE } else { 1 };
        let load = Load { requests: (load.requests / share).max(load.concurrency), ..load.clone() };
        let before = self.cpu_times()?;
        let outcome = load.run_with(&self.url, next_prompt).await?;
        let after = self.cpu_times()?;
        self.cpu_ms.push([0, 1].map(|it| millis(after[it] - before[it]) / load.requests as f64));
        self.latencies_ms.extend(outcome.samples.iter().map(|sample| millis(sample.total)));
        // A fail-open Envoy would hide a picker that has died, and make it look very cheap.
        if let Some(router) = &mut self.router {
            ensure!(router.exit_status()?.is_none(), "the picker stopped:\n{}", router.log());
        }
        Ok(())
    }

    pub(super) fn cpu_ms(&self) -> f64 {
        quantile(self.cpu_ms.iter().map(|it| it[0]), 0.5)
    }

    pub(super) fn cpu_ms_with_envoy(&self) -> f64 {
        quantile(self.cpu_ms.iter().map(|it| it[1]), 0.5)
    }

    /// The latency that this adds to `baseline` at a quantile, in ms.
    pub(super) fn added_latency(&self, baseline: &Self, fraction: f64) -> f64 {
        let [own, base] =
            [self, baseline].map(|it| quantile(it.latencies_ms.iter().copied(), fraction));
        own - base
    }

    pub(super) fn peak_mib(&self) -> anyhow::Result<u64> {
        Ok(self.router.as_ref().map_or(Ok(0), Process::peak_memory)? >> 20)
    }
}
