//! Pods, a picker and Envoy, each on its own loopback port.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use podpick::sim::EngineOptions;
use podpick::sim::envoy::{Envoy, EnvoyConfig, Mode};
use podpick::sim::picker::Addresses;
use podpick::sim::pod::Pod;
use podpick::sim::process::{Process, Signal, free_address};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::requests::{Answer, Call};
use super::{CONFIG_HEADER, ENVOY, ENVOY_IS_1_36, PODPICK, eventually, within};

pub struct Picker {
    pub process: Process,
    pub at: Addresses,
}

impl Picker {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_at(Addresses::free().unwrap(), flags).await
    }

    pub async fn start_at(at: Addresses, flags: &[&str]) -> Self {
        Self { process: at.start(Path::new(PODPICK), flags).await.unwrap(), at }
    }

    /// Starts `command`, which runs podpick in a way of its own.
    pub async fn run(command: &mut Command, at: Addresses) -> Self {
        Self { process: Process::start(command.args(at.flags()), at.admin).await.unwrap(), at }
    }

    /// Sends SIGKILL, and waits until it has gone.
    pub async fn kill(&mut self) {
        self.process.signal(Signal::SIGKILL).unwrap();
        self.exit_code().await;
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually(true, async || self.process.exit_status().unwrap().is_some()).await;
        self.process.exit_status().unwrap().unwrap().code()
    }

    pub async fn report(&self) -> Value {
        Call::get("/api/endpoints").send(self.at.admin).await.json()
    }

    /// One field of each endpoint in the admin API.
    pub async fn column(&self, field: &str) -> Vec<Value> {
        self.report().await["endpoints"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[field].clone())
            .collect()
    }

    pub async fn counts(&self) -> Vec<Value> {
        self.column("inflight").await
    }

    pub async fn metrics_page(&self) -> String {
        Call::get("/metrics").send(self.at.metrics).await.text().to_owned()
    }

    /// The sum of the series of `name` that have all of `labels`, which must exist.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.metrics_page().await;
        let matches = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|it| line.contains(it))
        };
        let values = page
            .lines()
            .filter(matches)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} {labels:?} in\n{page}"))
    }

    /// Of the histogram `llm_d_epp_request_<figure>`.
    pub async fn sum_and_count(&self, figure: &str) -> (f64, f64) {
        let read =
            async |part| self.metric(&format!("llm_d_epp_request_{figure}_{part}"), &[]).await;
        (read("sum").await, read("count").await)
    }

    pub async fn open_streams(&self) -> f64 {
        self.metric("llm_d_epp_extproc_streams_inflight", &[]).await
    }

    /// Every count is 0 and every stream closed, within a second.
    pub async fn assert_idle(&self) {
        let load = async || {
            let gauges = self.metric("podpick_inflight_requests", &[]).await;
            (gauges, self.open_streams().await, self.report().await["models"].clone())
        };
        within(Duration::from_secs(1), (0.0, 0.0, json!({})), load).await;
    }
}

pub struct Setup {
    pub mode: Mode,
    /// Named `a`, `b` and so on.
    pub pods: usize,
    pub engine: EngineOptions,
    /// The one model of each pod, in the place of the engine's.
    pub serving: &'static [&'static str],
    /// Entries of the config's `plugins`, after file discovery.
    pub plugins: &'static str,
    pub flags: &'static [&'static str],
    /// Whether Envoy reaches the picker over TLS.
    pub over_tls: bool,
}

impl Setup {
    pub fn new(mode: Mode) -> Self {
        let engine =
            EngineOptions { models: vec!["small".into(), "large".into()], ..Default::default() };
        Self { mode, pods: 4, engine, serving: &[], plugins: "", flags: &[], over_tls: false }
    }

    pub async fn start(self) -> Stack {
        self.start_with(|_, _| {}).await
    }

    /// Lets `edit` change Envoy's config, given the pods' addresses.
    pub async fn start_with(self, edit: impl FnOnce(&mut EnvoyConfig, &[SocketAddr])) -> Stack {
        let mut pods = Vec::new();
        for (index, name) in ('a'..).take(self.pods).enumerate() {
            let mut engine = self.engine.clone();
            if let Some(&model) = self.serving.get(index) {
                engine.models = vec![model.into()];
            }
            pods.push(
                Pod::start(&name.to_string(), free_address().unwrap(), engine).await.unwrap(),
            );
        }
        let addresses: Vec<_> = pods.iter().map(|pod| pod.address).collect();
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("endpoints.yaml");
        fs::write(&file, endpoints_yaml(('a'..).zip(addresses.clone()), None)).unwrap();
        let config = folder.path().join("config.yaml");
        fs::write(&config, config_yaml(&file, self.plugins)).unwrap();
        let picker =
            Picker::start(&[&["--config-file", config.to_str().unwrap()], self.flags].concat())
                .await;
        let mut envoy =
            EnvoyConfig::new(self.mode, free_address().unwrap(), picker.at.grpc, &addresses)
                .unwrap();
        if self.over_tls {
            envoy.use_tls().unwrap();
        }
        if *ENVOY_IS_1_36 {
            envoy.suit_1_36();
        }
        edit(&mut envoy, &addresses);
        // Two workers, so that picks come over two connections at once.
        let envoy = envoy.start(&ENVOY, 2).await.unwrap();
        Stack { gateway: envoy.address, envoy, picker, pods, file, config, _folder: folder }
    }
}

fn config_yaml(file: &Path, plugins: &str) -> String {
    format!(
        "{CONFIG_HEADER}plugins:\n- {{type: file-discovery, parameters: {{path: {file:?}}}}}\n{plugins}"
    )
}

/// Each pod has the labels `letter`, with its name, and `number`, from 1.
fn endpoints_yaml(
    pods: impl IntoIterator<Item = (char, SocketAddr)>,
    models: Option<&[&str]>,
) -> String {
    let entry = |(name, address): (char, SocketAddr)| json!({"name": name, "address": address.ip(), "port": address.port(), "labels": {"letter": name, "number": name as u8 - b'a' + 1}, "models": models});
    json!({"endpoints": pods.into_iter().map(entry).collect::<Vec<_>>()}).to_string()
}

pub struct Stack {
    pub gateway: SocketAddr,
    pub envoy: Envoy,
    pub picker: Picker,
    pub pods: Vec<Pod>,
    /// The endpoints file.
    pub file: PathBuf,
    pub config: PathBuf,
    _folder: TempDir,
}

impl Stack {
    pub async fn start(mode: Mode) -> Self {
        Setup::new(mode).start().await
    }

    /// Its config, with other `plugins`.
    pub fn config_with(&self, plugins: &str) -> String {
        config_yaml(&self.file, plugins)
    }

    pub async fn send(&self, call: Call) -> Answer {
        call.send(self.gateway).await
    }

    /// Waits until neither the picker nor any engine, as last scraped, has a request.
    pub async fn settle(&self) {
        let is_idle = |row: &Value| {
            row["inflight"] == 0
                && row["engine"]["running"] == 0.0
                && row["engine"]["waiting"] == 0.0
        };
        eventually(true, async || {
            self.picker.report().await["endpoints"].as_array().unwrap().iter().all(is_idle)
        })
        .await;
    }

    /// How many requests each pod is holding.
    pub fn held(&self) -> Vec<usize> {
        self.pods.iter().map(Pod::held).collect()
    }

    /// Sends `count` calls that pods will hold, and waits until they do.
    pub async fn hold(&self, count: usize, call: Call) -> JoinSet<Answer> {
        let total = || self.held().iter().sum::<usize>();
        let expected = total() + count;
        let running = call.spawn(count, self.gateway);
        eventually(expected, async || total()).await;
        running
    }

    /// Releases held chats, and checks that each ran to its end.
    pub async fn finish(&self, running: JoinSet<Answer>) {
        self.pods.iter().for_each(Pod::release);
        running.join_all().await.iter().for_each(|answer| answer.assert_whole_stream(3));
    }

    /// Rewrites the endpoints file, and waits until the picker serves exactly these. The file
    /// states their models, so that one which is new, or dead, is a candidate at once.
    pub async fn set_endpoints(&self, pods: &[(char, SocketAddr)]) {
        fs::write(&self.file, endpoints_yaml(pods.iter().copied(), Some(&["small", "large"])))
            .unwrap();
        let serving = async || {
            let rows = self.picker.report().await["endpoints"].as_array().unwrap().clone();
            rows.iter()
                .filter(|it| it["state"] == "serving")
                .map(|it| it["address"].clone())
                .collect::<Vec<_>>()
        };
        eventually(
            pods.iter().map(|(_, address)| address.to_string()).collect::<Vec<_>>(),
            serving,
        )
        .await;
    }

    /// What has to hold after any scenario: no count is left, and an ordinary request is picked.
    pub async fn assert_healthy(&self) {
        self.picker.assert_idle().await;
        let picks = async || {
            self.picker.metric("llm_d_epp_scheduler_e2e_duration_seconds_count", &[]).await
        };
        let before = picks().await;
        self.send(Call::chat("small")).await.assert_whole_stream(3);
        assert_eq!(picks().await, before + 1.0);
    }
}
