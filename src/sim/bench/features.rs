//! What each body shape, body mode and option costs through Envoy, at two sizes.

use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use serde_json::{Value, json};

use super::files::Files;
use super::subject::{Rig, take_turns};
use super::{Report, reading};
use crate::sim::envoy::{EnvoyConfig, Mode};
use crate::sim::load::Load;
use crate::sim::picker::Addresses;
use crate::sim::pod::Pod;
use crate::sim::{EngineOptions, chat_request, table};

const SIZES: [usize; 2] = [70_000, 700_000];

struct Feature {
    name: &'static str,
    body: fn(usize) -> std::io::Result<Bytes>,
    header: Option<(&'static str, &'static str)>,
    config: Value,
    envoy: fn(&mut EnvoyConfig) -> anyhow::Result<()>,
}

fn chat(size: usize) -> Bytes {
    chat_request("sim", size, 1)
}

fn gzip(size: usize) -> std::io::Result<Bytes> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(&chat(size))?;
    Ok(encoder.finish()?.into())
}

fn multipart(size: usize) -> std::io::Result<Bytes> {
    let part =
        |name| format!("\r\n--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
    let audio: Vec<_> = (0..size).map(|_| fastrand::u8(..)).collect();
    Ok([part("file").as_bytes(), &audio, part("model").as_bytes(), b"sim\r\n--cut--\r\n"]
        .concat()
        .into())
}

fn request_mode(config: &mut EnvoyConfig, mode: &str) -> anyhow::Result<()> {
    config.ext_proc()?["processing_mode"]["request_body_mode"] = mode.into();
    Ok(())
}

fn features() -> Vec<Feature> {
    let plain = |name| Feature {
        name,
        body: |it| Ok(chat(it)),
        header: None,
        config: json!({}),
        envoy: |_| Ok(()),
    };
    let alias = json!({"aliases": [{"name": "chat", "targets": [{"model": "sim"}]}]});
    let alias = json!({"plugins": [{"type": "model-selector", "parameters": alias}]});
    let rewritten = |name| Feature {
        body: |it| Ok(chat_request("chat", it, 1)),
        config: alias.clone(),
        ..plain(name)
    };
    vec![
        plain("chat"),
        Feature { body: |it| Ok(reading::short_turns(it).into()), ..plain("short turns") },
        Feature { body: |it| Ok(reading::token_ids(it).into()), ..plain("token ids") },
        Feature { body: |it| Ok(reading::image(it).into()), ..plain("an image") },
        Feature { body: gzip, header: Some(("content-encoding", "gzip")), ..plain("gzip") },
        Feature {
            body: |it| Ok(zstd::encode_all(&*chat(it), 0)?.into()),
            header: Some(("content-encoding", "zstd")),
            ..plain("zstd")
        },
        Feature {
            body: multipart,
            header: Some(("content-type", "multipart/form-data; boundary=cut")),
            ..plain("multipart")
        },
        rewritten("an alias"),
        Feature { envoy: |it| request_mode(it, "STREAMED"), ..rewritten("an alias, streamed") },
        Feature { envoy: |it| request_mode(it, "STREAMED"), ..plain("streamed") },
        Feature { envoy: |it| request_mode(it, "NONE"), ..plain("headers only") },
        Feature { envoy: EnvoyConfig::use_tls, ..plain("TLS") },
        Feature { config: json!({"featureGates": ["flowControl"]}), ..plain("flow control") },
    ]
}

pub(super) async fn run(report: &mut Report, envoy: &Path) -> anyhow::Result<()> {
    let mut table =
        table(&["CPU per request, ms, 8 at once", "70 KB", "700 KB", "Ratio", "Target"]);
    for feature in features() {
        let name = format!("feature: {}", feature.name);
        if !report.wants(&name) {
            continue;
        }
        let pods = Pod::start_many(8, &EngineOptions::default()).await?;
        // The pods need not understand every shape, but must take it whole.
        pods.iter().for_each(|it| it.set_status(Some(http::StatusCode::OK)));
        let rig = Rig { envoy, pods: pods.iter().map(|it| it.address).collect() };
        let (files, mut costs) = (Files::new(&feature.config, &rig.pods)?, [0.0; 2]);
        for (size, cost) in SIZES.into_iter().zip(&mut costs) {
            let at = Addresses::free()?;
            let mut config = rig.config(Mode::Lean, at.grpc)?;
            (feature.envoy)(&mut config)?;
            let picker = at.start(&report.flags.picker()?, files.flags()).await?;
            let mut subject = rig.behind(config, Some(picker)).await?;
            let load = Load {
                body: (feature.body)(size)?,
                requests: 200,
                concurrency: 8,
                header: feature.header,
            };
            take_turns(&mut [&mut subject], &load, report.flags.rounds).await?;
            *cost = subject.cpu_ms();
        }
        report.add_growth(&mut table, name, costs);
    }
    report.tables.push(table);
    Ok(())
}
