//! The custom plugin that `docs/extending.md` shows.

use std::path::Path;
use std::process::Command;

use podpick::sim::envoy::{EnvoyConfig, Mode};
use podpick::sim::picker::Addresses;
use podpick::sim::process::free_address;
use serde_json::json;

use crate::support::requests::Call;
use crate::support::{ENVOY, PODPICK, Picker, eventually, pod};

const PAGE: &str = include_str!("../../docs/extending.md");

fn block(language: &str) -> &str {
    PAGE.split("```").find_map(|it| it.strip_prefix(language)?.strip_prefix('\n')).unwrap()
}

#[tokio::test]
async fn the_page_s_plugin_routes_by_zone() {
    assert_eq!(block("rust"), include_str!("../../docs/examples/zone_picker.rs"));
    let example = Path::new(PODPICK).with_file_name("examples/zone-picker");
    assert!(example.exists(), "`make test` builds the example, as does `cargo build --examples`");

    let (pods, folder) = ([pod("east").await, pod("west").await], tempfile::tempdir().unwrap());
    let addresses = pods.each_ref().map(|it| it.address);
    let entry = |index: usize, zone| json!({"address": "127.0.0.1", "port": addresses[index].port(), "labels": {"zone": zone}});
    let endpoints = json!({"endpoints": [entry(0, "east"), entry(1, "west")]});
    std::fs::write(folder.path().join("endpoints.yaml"), endpoints.to_string()).unwrap();
    let mut command = Command::new(example);
    command.current_dir(&folder).args(["--config-text", block("yaml")]);
    let picker = Picker::run(&mut command, Addresses::free().unwrap()).await;
    eventually(vec![json!(["sim"]); 2], async || picker.column("serves").await).await;
    let envoy = EnvoyConfig::new(Mode::Lean, free_address().unwrap(), picker.at.grpc, &addresses);
    let envoy = envoy.unwrap().start(&ENVOY, 1).await.unwrap();
    for zone in ["west", "west", "east", "east", "east", "west"] {
        assert_eq!(Call::chat("sim").header("x-zone", zone).send(envoy.address).await.pod(), zone);
    }
}
