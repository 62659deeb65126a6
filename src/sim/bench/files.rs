//! A config and an endpoints file that any picker with llm-d's format reads.

use std::net::SocketAddr;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::sim::fleet::whole_config;

pub(super) struct Files(TempDir);

impl Files {
    pub(super) fn new(config: &Value, pods: &[SocketAddr]) -> anyhow::Result<Self> {
        let files = Self(tempfile::tempdir()?);
        files.set_config(config.clone())?;
        files.set_pods("pod", pods)?;
        Ok(files)
    }

    pub(super) fn config_path(&self) -> String {
        self.0.path().join("config").display().to_string()
    }

    /// Scraping has figures of its own, so it is slowed.
    pub(super) fn flags(&self) -> [String; 3] {
        let config = format!("--config-file={}", self.config_path());
        [config, "--pool-name=bench".into(), "--refresh-metrics-interval=1s".into()]
    }

    /// Adds the header and the discovery.
    pub(super) fn set_config(&self, config: Value) -> anyhow::Result<()> {
        let path = self.0.path().join("endpoints");
        let discovery = json!({"type": "file-discovery", "parameters": {"path": path}});
        let mut config = whole_config(config, Some(discovery));
        config["dataLayer"]["discovery"] = json!({"pluginRef": "file-discovery"});
        self.replace("config", &config)
    }

    /// The first pod gets `first_name`, so that a new name makes it a new pod.
    pub(super) fn set_pods(&self, first_name: &str, pods: &[SocketAddr]) -> anyhow::Result<()> {
        let entry = |(number, pod): (usize, &SocketAddr)| {
            let name = if number == 0 { first_name.into() } else { format!("pod-{number}") };
            json!({"name": name, "address": pod.ip(), "port": pod.port().to_string()})
        };
        self.replace(
            "endpoints",
            &json!({"endpoints": Value::from_iter(pods.iter().enumerate().map(entry))}),
        )
    }

    fn replace(&self, name: &str, content: &Value) -> anyhow::Result<()> {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, content.to_string())?;
        Ok(std::fs::rename(draft, self.0.path().join(name))?)
    }
}
