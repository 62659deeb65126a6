//! The programs that the rig starts, and the ports that it gives them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::NamedTempFile;

const START_TIMEOUT: Duration = Duration::from_secs(30);

pub const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

/// A loopback address that nothing listens on. Its port is below the range that the kernel gives
/// to outgoing connections, so it stays free until a program is ready to bind it.
pub fn free_address() -> anyhow::Result<SocketAddr> {
    const PORTS: u32 = 12_000;
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = |_| {
        let offset = std::process::id().wrapping_mul(997).wrapping_add(NEXT.fetch_add(1, Relaxed));
        loopback((20_000 + offset % PORTS) as u16)
    };
    (0..PORTS).map(next).find(|address| TcpListener::bind(address).is_ok()).context("no free port")
}

/// A child process, killed when this is dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command`, and returns once it listens on `address`.
    pub async fn start(command: &mut Command, address: SocketAddr) -> anyhow::Result<Self> {
        let program = command.get_program().display().to_string();
        let listening = async || tokio::net::TcpStream::connect(address).await.is_ok();
        ensure!(!listening().await, "cannot start {program}: {address} is in use");
        let log = NamedTempFile::new()?;
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen()?).spawn();
        let mut process =
            Self { child: child.with_context(|| format!("cannot run {program}"))?, log };
        let deadline = Instant::now() + START_TIMEOUT;
        while !listening().await {
            if process.exit_status()?.is_some() || Instant::now() > deadline {
                bail!("{program} did not start:\n{}", process.log());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(process)
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) -> nix::Result<()> {
        nix::sys::signal::kill(self.id(), signal)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> std::io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// User and system time, to the nanosecond.
    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(self.id())?.now()?.into())
    }

    /// The most memory that it has had resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> anyhow::Result<u64> {
        memory(self.child.id(), "VmHWM:")
    }

    /// What it has resident now.
    pub fn memory(&self) -> anyhow::Result<u64> {
        memory(self.child.id(), "VmRSS:")
    }
}

/// Of this process, in bytes.
pub(super) fn resident_memory() -> anyhow::Result<u64> {
    memory(std::process::id(), "VmRSS:")
}

fn memory(process: u32, field: &str) -> anyhow::Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.context("no memory in the process's status")?.trim().parse::<u64>()? * 1024)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
