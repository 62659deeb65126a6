//! What `make run` starts. It has fixed ports, so your own must not be up.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use podpick::sim::process::{Process, Signal, loopback};
use tokio::sync::{Mutex, MutexGuard};

use crate::support::ENVOY;

pub(super) const GATEWAY: SocketAddr = loopback(8080);
pub(super) const METRICS: SocketAddr = loopback(9090);
pub(super) const ADMIN: SocketAddr = loopback(9091);

pub(super) struct Demo {
    process: Process,
    _turn: MutexGuard<'static, ()>,
}

impl Demo {
    pub(super) async fn start(flags: &[&str]) -> Self {
        static PORTS: Mutex<()> = Mutex::const_new(());
        let _turn = PORTS.lock().await;
        let mut command = Command::new(env!("CARGO_BIN_EXE_podpick-sim"));
        command.arg("run").args(flags).env("ENVOY", &*ENVOY);
        Self { process: Process::start(&mut command, GATEWAY).await.unwrap(), _turn }
    }
}

/// Stops it in the way that also stops what it started.
impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.process.signal(Signal::SIGTERM);
        for _ in 0..500 {
            if let Ok(None) = self.process.exit_status() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
