//! What the tests share.

pub mod requests;
mod stack;

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use podpick::sim::pod::Pod;
use podpick::sim::process::{free_address, loopback};
pub use stack::{Picker, Setup, Stack};

pub const PODPICK: &str = env!("CARGO_BIN_EXE_podpick");
pub const CONFIG_HEADER: &str = "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig\n";
/// For what has no promised time. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub static ENVOY: LazyLock<PathBuf> = LazyLock::new(|| {
    // Tests through Envoy open more sockets than the usual soft limit allows.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    tool(&["envoy.sh"])
});

pub static ENVOY_IS_1_36: LazyLock<bool> = LazyLock::new(|| {
    let version = Command::new(&*ENVOY).arg("--version").output().unwrap().stdout;
    String::from_utf8(version).unwrap().contains("/1.36.")
});

/// The path that a script in `hack` prints, once it has fetched what is missing.
pub fn tool(command: &[&str]) -> PathBuf {
    let script = command[0];
    let path = format!("{}/hack/{script}", env!("CARGO_MANIFEST_DIR"));
    let output = Command::new(path).args(&command[1..]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "this test needs what hack/{script} provides");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A pod that serves `sim`, outside any stack.
pub async fn pod(name: &str) -> Pod {
    Pod::start(name, loopback(0), Default::default()).await.unwrap()
}

/// What llm-d's chart configures by default, to follow a config's `plugins:`.
pub const CHART: &str = r#"
- type: queue-scorer
- type: kv-cache-utilization-scorer
- type: prefix-cache-scorer
- {type: metrics-data-source, parameters: {scheme: "http", path: "/metrics", insecureSkipVerify: true}}
- type: core-metrics-extractor
schedulingProfiles:
- name: default
  plugins:
  - {pluginRef: queue-scorer, weight: 2}
  - {pluginRef: kv-cache-utilization-scorer, weight: 2}
  - {pluginRef: prefix-cache-scorer, weight: 3}
"#;

/// The flag for one endpoint, where nothing listens.
pub static NO_POD: LazyLock<String> =
    LazyLock::new(|| format!("--endpoint={}", free_address().unwrap()));

/// Waits for `read` to give `expected`.
pub async fn within<T: Debug + PartialEq<E>, E: Debug>(
    limit: Duration,
    expected: E,
    mut read: impl AsyncFnMut() -> T,
) {
    let deadline = Instant::now() + limit;
    loop {
        let seen = read().await;
        if seen == expected {
            return;
        }
        assert!(Instant::now() < deadline, "after {limit:?}: {seen:?}, not {expected:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn eventually<T: Debug + PartialEq<E>, E: Debug>(
    expected: E,
    read: impl AsyncFnMut() -> T,
) {
    within(PATIENCE, expected, read).await;
}
