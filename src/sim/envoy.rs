//! Runs Envoy on the configs in `config/envoy`, with only their addresses changed.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use http::Uri;
use serde_json::{Value, json};

use super::process::Process;

/// One of the shipped configs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    Lean,
    FullDuplex,
}

impl Mode {
    fn file(self) -> &'static str {
        match self {
            Self::Lean => include_str!("../../config/envoy/lean.yaml"),
            Self::FullDuplex => include_str!("../../config/envoy/full-duplex.yaml"),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Lean { "lean" } else { "full duplex" })
    }
}

const EXT_PROC: &str = "envoy.filters.http.ext_proc";

/// An Envoy config that has yet to run.
pub struct EnvoyConfig {
    bootstrap: Value,
    listener: SocketAddr,
}

impl EnvoyConfig {
    pub fn new(
        mode: Mode,
        listener: SocketAddr,
        picker: SocketAddr,
        pods: &[SocketAddr],
    ) -> anyhow::Result<Self> {
        let mut config = Self::from_yaml(mode.file(), listener)?;
        config.bootstrap["static_resources"]["listeners"][0]["address"] = address(listener);
        config.set_members("picker", &[picker])?;
        config.set_members("pods", pods)?;
        Ok(config)
    }

    /// `listener` is where `text` says to listen.
    pub fn from_yaml(text: &str, listener: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self { bootstrap: serde_saphyr::from_str(text)?, listener })
    }

    pub fn set_members(&mut self, cluster: &str, members: &[SocketAddr]) -> anyhow::Result<()> {
        if let Some(list) =
            self.cluster(cluster)?.pointer_mut("/load_assignment/endpoints/0/lb_endpoints")
        {
            *list =
                members.iter().map(|&it| json!({"endpoint": {"address": address(it)}})).collect();
        }
        Ok(())
    }

    /// Uses those of `pickers` that say they are ready, as a Service does, or any if none does.
    pub fn balance(&mut self, pickers: &[SocketAddr]) -> anyhow::Result<()> {
        let cluster = self.cluster("picker")?;
        cluster["common_lb_config"] = json!({"healthy_panic_threshold": {"value": 1}});
        cluster["health_checks"] = json!([{
            "timeout": "2s", "interval": "0.1s", "no_traffic_interval": "0.1s",
            "unhealthy_threshold": 1, "healthy_threshold": 1, "grpc_health_check": {"service_name": "readiness"},
        }]);
        self.set_members("picker", pickers)
    }

    /// The lean config with no picker in it.
    pub fn round_robin(listener: SocketAddr, pods: &[SocketAddr]) -> anyhow::Result<Self> {
        let mut config = Self::new(Mode::Lean, listener, listener, pods)?;
        config.http_filters()?.retain(|filter| filter["name"] != EXT_PROC);
        Ok(config)
    }

    /// Reaches the picker over TLS, without checking its certificate, as gateways do.
    pub fn use_tls(&mut self) -> anyhow::Result<()> {
        let context =
            "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
        self.cluster("picker")?["transport_socket"] =
            json!({"name": "tls", "typed_config": {"@type": context}});
        Ok(())
    }

    /// Adds what `docs/envoy.md` says that Envoy 1.36 needs.
    pub fn suit_1_36(&mut self) {
        const BODY_BYTES: u32 = 64 << 20;
        let listener = &mut self.bootstrap["static_resources"]["listeners"][0];
        listener["per_connection_buffer_limit_bytes"] = BODY_BYTES.into();
        listener["filter_chains"][0]["filters"][0]["typed_config"]["http2_protocol_options"] =
            json!({"initial_stream_window_size": BODY_BYTES});
        let flags = json!({"envoy.reloadable_features.skip_ext_proc_on_local_reply": false});
        self.bootstrap["layered_runtime"] =
            json!({"layers": [{"name": "static", "static_layer": flags}]});
    }

    pub fn cluster(&mut self, name: &str) -> anyhow::Result<&mut Value> {
        named(self.list("/static_resources/clusters")?, name)
    }

    pub fn http_filters(&mut self) -> anyhow::Result<&mut Vec<Value>> {
        self.list(
            "/static_resources/listeners/0/filter_chains/0/filters/0/typed_config/http_filters",
        )
    }

    /// The settings of the ext_proc filter.
    pub fn ext_proc(&mut self) -> anyhow::Result<&mut Value> {
        Ok(&mut named(self.http_filters()?, EXT_PROC)?["typed_config"])
    }

    fn list(&mut self, pointer: &str) -> anyhow::Result<&mut Vec<Value>> {
        let list = self.bootstrap.pointer_mut(pointer).and_then(Value::as_array_mut);
        list.with_context(|| format!("the Envoy config has no list at {pointer}"))
    }

    pub async fn start(self, binary: &Path, workers: u8) -> anyhow::Result<Envoy> {
        let mut command = Command::new(binary);
        command.args([
            "--disable-hot-restart",
            "--log-level",
            "warn",
            "--concurrency",
            &workers.to_string(),
        ]);
        command.args(["--config-yaml", &self.bootstrap.to_string()]);
        Ok(Envoy {
            process: Process::start(&mut command, self.listener).await?,
            address: self.listener,
        })
    }
}

fn address(it: SocketAddr) -> Value {
    json!({"socket_address": {"address": it.ip(), "port_value": it.port()}})
}

fn named<'a>(list: &'a mut [Value], name: &str) -> anyhow::Result<&'a mut Value> {
    list.iter_mut()
        .find(|it| it["name"] == name)
        .with_context(|| format!("the Envoy config has no `{name}`"))
}

/// A running Envoy.
pub struct Envoy {
    pub process: Process,
    pub address: SocketAddr,
}

impl Envoy {
    pub fn chat_url(&self) -> anyhow::Result<Uri> {
        super::load::chat_url(self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::process::loopback;

    #[test]
    fn with_their_own_addresses_the_configs_run_exactly_as_shipped() {
        for mode in [Mode::Lean, Mode::FullDuplex] {
            let pods = [8001, 8002, 8003, 8004].map(loopback);
            let config = EnvoyConfig::new(mode, loopback(8080), loopback(9002), &pods).unwrap();
            assert_eq!(config.bootstrap, serde_saphyr::from_str::<Value>(mode.file()).unwrap());
        }
    }
}
