//! The load driver: a fixed number of clients, each sending its next request when the last ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::body::Body;
use bytes::Bytes;
use comfy_table::Table;
use futures_util::future::{join_all, try_join_all};
use http::{Request, Uri};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::pod::POD_HEADER;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

pub type Client = hyper_util::client::legacy::Client<HttpConnector, Body>;

pub fn client(http2: bool) -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http2_only(http2)
        .build(connector)
}

pub(super) fn chat_url(address: SocketAddr) -> anyhow::Result<Uri> {
    Ok(format!("http://{address}/v1/chat/completions").parse()?)
}

pub(super) async fn get(address: SocketAddr, path: &str) -> anyhow::Result<String> {
    let fetch = async {
        let response = client(false).get(format!("http://{address}{path}").parse()?).await?;
        ensure!(response.status().is_success(), "{path}: {}", response.status());
        Ok(String::from_utf8(response.into_body().collect().await?.to_bytes().into())?)
    };
    tokio::time::timeout(REQUEST_TIMEOUT, fetch).await?
}

/// Requests to send.
#[derive(Clone)]
pub struct Load {
    pub body: Bytes,
    pub requests: usize,
    pub concurrency: usize,
    pub header: Option<(&'static str, &'static str)>,
}

/// One request that succeeded.
pub struct Sample {
    pub pod: String,
    pub first_chunk: Duration,
    pub total: Duration,
}

pub struct Outcome {
    pub samples: Vec<Sample>,
    pub elapsed: Duration,
}

impl Load {
    /// Stops at the first request that fails, since figures that include failures mean little.
    pub async fn run(&self, url: &Uri) -> anyhow::Result<Outcome> {
        self.run_with(url, Bytes::clone).await
    }

    /// `vary` makes each request's body from the load's.
    pub(super) async fn run_with(
        &self,
        url: &Uri,
        vary: fn(&Bytes) -> Bytes,
    ) -> anyhow::Result<Outcome> {
        let (client, started, start) = (client(false), AtomicUsize::new(0), Instant::now());
        let one_client = async || {
            let mut samples = Vec::new();
            while started.fetch_add(1, Relaxed) < self.requests {
                let load = Self { body: vary(&self.body), ..*self };
                samples
                    .push(tokio::time::timeout(REQUEST_TIMEOUT, load.send(&client, url)).await??);
            }
            anyhow::Ok(samples)
        };
        let samples =
            try_join_all((0..self.concurrency.min(self.requests)).map(|_| one_client())).await;
        let samples = samples.with_context(|| format!("a request to {url} failed"))?;
        Ok(Outcome { samples: samples.into_iter().flatten().collect(), elapsed: start.elapsed() })
    }

    /// Starts the requests evenly over `time`, whatever becomes of them. Returns those that succeed.
    pub async fn offer(&self, url: &Uri, time: Duration) -> Vec<Sample> {
        let client = client(false);
        let send = async |number: usize| {
            tokio::time::sleep(time.mul_f64(number as f64 / self.requests as f64)).await;
            tokio::time::timeout(REQUEST_TIMEOUT, self.send(&client, url)).await.ok()?.ok()
        };
        join_all((0..self.requests).map(send)).await.into_iter().flatten().collect()
    }

    pub(super) async fn send(&self, client: &Client, url: &Uri) -> anyhow::Result<Sample> {
        let mut request = Request::post(url).body(self.body.clone().into())?;
        for (name, value) in [("content-type", "application/json")].into_iter().chain(self.header) {
            request.headers_mut().insert(name, value.parse()?);
        }
        let start = Instant::now();
        let (head, mut body) = client.request(request).await?.into_parts();
        ensure!(
            head.status.is_success(),
            "{}: {:?}",
            head.status,
            body.collect().await?.to_bytes()
        );
        let mut first_chunk = None;
        while body.frame().await.transpose()?.is_some() {
            first_chunk.get_or_insert_with(|| start.elapsed());
        }
        let total = start.elapsed();
        let pod =
            head.headers.get(POD_HEADER).and_then(|name| name.to_str().ok()).unwrap_or("unnamed");
        Ok(Sample { pod: pod.to_owned(), first_chunk: first_chunk.unwrap_or(total), total })
    }
}

impl Outcome {
    /// Each pod's share and latency, then those of all together.
    pub fn table(&self) -> Table {
        let mut by_pod = BTreeMap::<&str, Vec<&Sample>>::new();
        for sample in &self.samples {
            by_pod.entry(&sample.pod).or_default().push(sample);
        }
        let mut table = super::table(&[
            "Pod",
            "Requests",
            "Share",
            "First token p50",
            "Latency mean",
            "Latency p95",
        ]);
        for (pod, samples) in by_pod.into_iter().chain([("all", self.samples.iter().collect())]) {
            let totals: Vec<_> = samples.iter().map(|it| millis(it.total)).collect();
            table.add_row([
                pod.to_owned(),
                samples.len().to_string(),
                format!("{:.0}%", 100.0 * samples.len() as f64 / self.samples.len() as f64),
                format!("{:.1} ms", quantile(samples.iter().map(|it| millis(it.first_chunk)), 0.5)),
                format!("{:.1} ms", totals.iter().sum::<f64>() / totals.len() as f64),
                format!("{:.1} ms", quantile(totals, 0.95)),
            ]);
        }
        table
    }

    /// Requests a second.
    pub fn rate(&self) -> f64 {
        self.samples.len() as f64 / self.elapsed.as_secs_f64()
    }
}

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// By nearest rank; NaN of nothing.
pub(super) fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let rank = (values.len() as f64 * fraction).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::quantile;

    #[test]
    fn quantiles_go_by_nearest_rank() {
        let of_twenty = |fraction| quantile((1..=20).rev().map(f64::from), fraction);
        assert_eq!([of_twenty(0.5), of_twenty(0.95), of_twenty(0.99)], [10.0, 19.0, 20.0]);
    }
}
