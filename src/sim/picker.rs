//! Runs podpick on loopback.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::load::get;
use super::process::{Process, free_address};

/// Where a picker listens.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub grpc: SocketAddr,
    pub health: SocketAddr,
    pub metrics: SocketAddr,
    pub admin: SocketAddr,
}

impl Addresses {
    pub fn free() -> anyhow::Result<Self> {
        Ok(Self {
            grpc: free_address()?,
            health: free_address()?,
            metrics: free_address()?,
            admin: free_address()?,
        })
    }

    /// Those that llm-d's picker has too.
    pub(super) fn port_flags(&self) -> [String; 3] {
        [
            format!("--grpc-port={}", self.grpc.port()),
            format!("--grpc-health-port={}", self.health.port()),
            format!("--metrics-port={}", self.metrics.port()),
        ]
    }

    pub fn flags(&self) -> [String; 5] {
        let [grpc, health, metrics] = self.port_flags();
        let admin = format!("--admin-address={}", self.admin);
        [format!("--bind-address={}", self.grpc.ip()), grpc, health, metrics, admin]
    }

    /// The sum of the series that begin with `name`, which may go on into their labels.
    pub(super) async fn metric(&self, name: &str) -> anyhow::Result<f64> {
        let page = self.metrics_page().await?;
        let series = page
            .lines()
            .filter_map(|it| it.strip_prefix(name))
            .filter(|it| it.starts_with([' ', '{']));
        let values: Vec<_> =
            series.filter_map(|it| it.rsplit(' ').next()?.parse::<f64>().ok()).collect();
        anyhow::ensure!(!values.is_empty(), "the picker has no {name}");
        Ok(values.iter().sum())
    }

    pub(super) async fn metrics_page(&self) -> anyhow::Result<String> {
        get(self.metrics, "/metrics").await
    }

    /// Starts `binary` on these addresses, with `flags` besides.
    pub async fn start(
        &self,
        binary: &Path,
        flags: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> anyhow::Result<Process> {
        // The admin port is the last that podpick opens.
        Process::start(Command::new(binary).args(self.flags()).args(flags), self.admin).await
    }
}

pub fn endpoint_flags(pods: &[SocketAddr]) -> Vec<String> {
    pods.iter().map(|address| format!("--endpoint={address}")).collect()
}

/// The podpick that was built with this program.
pub(super) fn sibling_binary() -> std::io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("podpick"))
}
