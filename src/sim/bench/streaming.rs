//! Streams driven over gRPC directly: many that stay open, and small ones beside huge ones.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::script::{PATH, Step, script};
use super::{Report, Target, reading};
use crate::sim::envoy::Mode;
use crate::sim::load::{Client, client, millis, quantile};
use crate::sim::picker::{Addresses, endpoint_flags};
use crate::sim::pod::Pod;
use crate::sim::process::Process;
use crate::sim::prompt::next_prompt;
use crate::sim::{EngineOptions, chat_request, table};

const STREAMS: usize = 10_000;

struct Picker {
    process: Process,
    at: Addresses,
    /// One connection, as from one of Envoy's workers.
    client: Client,
    _pods: Vec<Pod>,
}

impl Picker {
    async fn start(report: &Report) -> anyhow::Result<Self> {
        let (pods, at) = (Pod::start_many(8, &EngineOptions::default()).await?, Addresses::free()?);
        let flags = endpoint_flags(&pods.iter().map(|it| it.address).collect::<Vec<_>>());
        let process = at.start(&report.flags.picker()?, flags).await?;
        Ok(Self { process, at, client: client(true), _pods: pods })
    }

    /// The stream stays open until what this returns is dropped.
    async fn open(&self, steps: &[Step]) -> anyhow::Result<impl Sized + use<>> {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Result<Bytes, Infallible>>();
        let body = Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)));
        let request = Request::post(format!("http://{}{PATH}", self.at.grpc));
        let request = request.header("content-type", "application/grpc").body(body)?;
        let mut replies = self.client.request(request).await?.into_body();
        for (message, reply_bytes) in steps {
            sender.send(Ok(message.clone()))?;
            let mut received = 0;
            while received < *reply_bytes {
                let frame = replies.frame().await.transpose()?;
                received += frame
                    .and_then(|it| it.into_data().ok())
                    .context("the picker closed a stream")?
                    .len();
            }
        }
        Ok((sender, replies))
    }
}

async fn open_streams(report: &mut Report) -> anyhow::Result<()> {
    let mut table = table(&["10,000 open streams", "Peak MiB", "Target"]);
    for mode in [Mode::Lean, Mode::FullDuplex] {
        for bytes in [1000, 400_000] {
            let name = format!("open streams, {mode}, {} KB each way", bytes / 1000);
            if !report.wants(&name) {
                continue;
            }
            let (picker, body) = (Picker::start(report).await?, chat_request("sim", bytes, 1));
            let event = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";
            let output = event.repeat(bytes / event.len());
            let open =
                async |_| picker.open(&script(mode, &next_prompt(&body), output.as_bytes())).await;
            let _open: Vec<_> =
                stream::iter(0..STREAMS).map(open).buffer_unordered(16).try_collect().await?;
            let count = picker.at.metric("podpick_inflight_requests").await?;
            ensure!(count == STREAMS as f64, "{name}: {count} are counted");
            let mib = (picker.process.peak_memory()? >> 20) as f64;
            let target = report.judge(&name, mib, Some(Target::AtMost(200.0)));
            table.add_row([name, mib.to_string(), target]);
        }
    }
    report.tables.push(table);
    Ok(())
}

/// The time of each request in ms, sent one after another for three seconds.
async fn repeat(picker: &Picker, steps: &[Step]) -> anyhow::Result<Vec<f64>> {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while begun.elapsed() < Duration::from_secs(3) {
        let start = Instant::now();
        picker.open(steps).await?;
        times.push(millis(start.elapsed()));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(times)
}

async fn beside_huge(report: &mut Report) -> anyhow::Result<()> {
    let mut table = table(&[
        "On one connection, ms",
        "30 MB, p50",
        "1 KB, p50",
        "1 KB, p99",
        "p99 over 30 MB's",
        "Target",
    ]);
    for mode in [Mode::Lean, Mode::FullDuplex] {
        let name = format!("small beside huge, {mode}");
        if !report.wants(&name) {
            continue;
        }
        let picker = Picker::start(report).await?;
        // The slowest shape to read.
        let [small, huge] =
            [1000, 30_000_000].map(|size| script(mode, &reading::short_turns(size), b"\n"));
        let (small, huge) = tokio::try_join!(repeat(&picker, &small), repeat(&picker, &huge))?;
        let [median, p99] = [0.5, 0.99].map(|it| quantile(small.iter().copied(), it));
        let huge = quantile(huge, 0.5);
        let target = report.judge(&name, p99 / huge, Some(Target::AtMost(0.2)));
        let figures = [huge, median, p99, p99 / huge].map(|it| format!("{it:.2}"));
        table.add_row([name].into_iter().chain(figures).chain([target]));
    }
    report.tables.push(table);
    Ok(())
}

pub(super) async fn run(report: &mut Report) -> anyhow::Result<()> {
    open_streams(report).await?;
    beside_huge(report).await
}
