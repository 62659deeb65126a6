//! Times the readers of requests and responses by themselves.

use serde_json::json;

use super::{Report, Target, time};
use crate::request::{Body, Headers, UsageReader};
use crate::sim::api::{Api, Progress};
use crate::sim::{chat_request, table};

const SIZE: usize = 400_000;

fn chat(size: usize) -> Vec<u8> {
    chat_request("sim", size, 1).into()
}

pub(super) fn short_turns(size: usize) -> Vec<u8> {
    let turn = json!({"role": "user", "content": [{"type": "text", "text": "Yes, please go on with that."}]});
    json!({"messages": vec![&turn; size / turn.to_string().len()], "model": "sim"})
        .to_string()
        .into()
}

pub(super) fn token_ids(size: usize) -> Vec<u8> {
    let ids: Vec<_> = (0..size / 6).map(|_| fastrand::u32(..100_000)).collect();
    json!({"prompt": ids, "model": "sim"}).to_string().into()
}

pub(super) fn image(size: usize) -> Vec<u8> {
    let data: String = (0..size).map(|_| fastrand::alphanumeric()).collect();
    let part =
        json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}});
    json!({"messages": [{"role": "user", "content": [part]}], "model": "sim"}).to_string().into()
}

fn gigabytes_a_second(body: &[u8]) -> anyhow::Result<f64> {
    let read = |bytes| Body::read(bytes, &Headers::default(), usize::MAX);
    anyhow::ensure!(read(body.to_vec())?.model() == "sim", "the scan missed the model");
    Ok(body.len() as f64 / time(|| body.to_vec(), read).as_secs_f64() / 1e9)
}

pub(super) fn run(report: &mut Report) -> anyhow::Result<()> {
    let mut scan = table(&[
        "Body scan, GB/s",
        "400 KB",
        "Target",
        "4 MB",
        "Time per byte, 4 MB to 400 KB",
        "Target",
    ]);
    for (name, make, target) in [
        ("scan of chat", chat as fn(_) -> _, Some(Target::AtLeast(2.0))),
        ("scan of short turns", short_turns, None),
        ("scan of token ids", token_ids, None),
        ("scan of a base64 image", image, None),
    ] {
        if report.wants(name) {
            let (small, large) =
                (gigabytes_a_second(&make(SIZE))?, gigabytes_a_second(&make(10 * SIZE))?);
            // Larger bodies leave the processor's cache. Anything quadratic would give 10.
            let linear = report.judge(name, small / large, Some(Target::AtMost(3.0)));
            let target = report.judge(name, small, target);
            scan.add_row([
                name.into(),
                format!("{small:.1}"),
                target,
                format!("{large:.1}"),
                format!("{:.2}", small / large),
                linear,
            ]);
        }
    }
    let mut usage = table(&["Reading usage", "ms"]);
    let name = "usage in the agent's 1,000 chunks";
    if report.wants(name) {
        let chunk = |done| {
            Api::Chat.events(&Progress {
                model: "sim".into(),
                prompt_tokens: 9,
                done,
                tokens: 1000,
            })
        };
        let chunks: Vec<_> = (1..=1000).map(chunk).collect();
        let read = |mut reader: UsageReader| {
            chunks.iter().for_each(|chunk| reader.feed(chunk.as_bytes()));
            reader.usage()
        };
        anyhow::ensure!(read(UsageReader::new(true)).output == 1000, "the reader missed the usage");
        usage.add_row([
            name.into(),
            format!("{:.3}", time(|| UsageReader::new(true), read).as_secs_f64() * 1e3),
        ]);
    }
    report.tables.extend([scan, usage]);
    Ok(())
}
